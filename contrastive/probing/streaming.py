"""Running a frozen model over images straight from their files, holding only a block of them at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from contrastive.console import progress_bar
from contrastive.data.decode import decode_many, sampled_bounds
from contrastive.data.input_spec import join_channels
from contrastive.data.readers.rgbd import read_extra_channels
from contrastive.data.readers.source import Source
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder
from contrastive.probing.features import frozen_copy, in_batches, inference_batch


class Stream:
    """A model's outputs for a source's images, in order, in every process.

    Attributes:
        unreadable: Why an entry was left out, by its index, for as far as the stream has been read.
    """

    def __init__(self, model: Encoder | Classifier, source: Source, accelerator: Accelerator) -> None:
        self.model = frozen_copy(model, accelerator.device)
        self.source, self.accelerator = source, accelerator
        self.scaling = model.input.scaling.completed(sampled_bounds(source))
        self.unreadable: dict[int, str] = {}

    def blocks(self, title: str) -> Iterator[tuple[list[str], Tensor]]:
        """The names of some images, and their outputs (n, D) in float32."""
        count, batch_size = len(self.source.entries), inference_batch(self.model.image_size, self.accelerator.device)
        with progress_bar(title) as advance:
            for block in batched(range(count), batch_size * self.accelerator.num_processes, strict=False):
                for indices, outputs, faults in in_batches(partial(self._run, block[0]), len(block), batch_size):
                    self.unreadable |= faults
                    readable = [index not in faults for index in indices]
                    yield [self.source.entries[n].name for n in indices if n not in faults], outputs[readable]
                advance((block[-1] + 1) / count)

    def _run(self, first: int, positions: np.ndarray) -> tuple[list[int], Tensor, dict[int, str]]:
        indices = (first + positions).tolist()
        block = decode_many(self.source, indices, self.model.image_size, self.scaling)
        color = torch.from_numpy(block.pixels).to(self.accelerator.device) / 255
        images = join_channels(color, read_extra_channels(self.source, indices, self.model.image_size))
        with torch.no_grad(), self.accelerator.autocast():
            outputs = self.model(images)
        causes = {n: self.scaling.mismatch(*bounds) for n, bounds in zip(indices, block.bounds.tolist(), strict=True)}
        return indices, outputs.float().cpu(), block.faults | {n: cause for n, cause in causes.items() if cause}
