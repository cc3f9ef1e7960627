"""Running a frozen model over images straight from their files, holding only a block of them at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from contrastive.data.decode import decode_many, sampled_bounds
from contrastive.data.rgbd import read_depth
from contrastive.data.source import Source
from contrastive.evaluation.features import frozen_copy, in_batches, inference_batch
from contrastive.models.classifier import Classifier
from contrastive.models.interface import ImageEncoder


class Stream:
    """A model's outputs for a source's images, in order, in every process.

    Attributes:
        unreadable: Why an entry was left out, by its number, for as far as the stream has been read.
    """

    def __init__(self, model: ImageEncoder | Classifier, source: Source, accelerator: Accelerator) -> None:
        self.model = frozen_copy(model, accelerator.device)
        self.source, self.accelerator = source, accelerator
        encoder = model.encoder if isinstance(model, Classifier) else model
        self.scaling = encoder.architecture.scaling.completed(sampled_bounds(source))
        self.unreadable: dict[int, str] = {}

    def blocks(self, progress: Callable[[float], None]) -> Iterator[tuple[list[str], np.ndarray]]:
        """The names of some images, and their outputs (n, D) in float32."""
        count, batch_size = len(self.source.entries), inference_batch(self.model.image_size, self.accelerator.device)
        block_size = batch_size * self.accelerator.num_processes
        for first in range(0, count, block_size):
            last = min(first + block_size, count)
            results = in_batches(partial(self._run, first), last - first, batch_size, self.accelerator)
            for numbers, outputs, faults in results:
                self.unreadable |= faults
                readable = [number not in faults for number in numbers]
                yield [self.source.entries[n].name for n in numbers if n not in faults], outputs[readable].numpy()
            progress(last / count)

    def _run(self, first: int, positions: np.ndarray) -> tuple[list[int], Tensor, dict[int, str]]:
        numbers = (first + positions).tolist()
        block = decode_many(self.source, numbers, self.model.image_size, self.scaling)
        inputs = torch.from_numpy(block.pixels), *read_depth(self.source, numbers, self.model.image_size)
        images, *depth = (each.to(self.accelerator.device) for each in inputs)
        with torch.no_grad(), self.accelerator.autocast():
            outputs = self.model(images / 255, *depth)
        causes = {n: self.scaling.mismatch(*bounds) for n, bounds in zip(numbers, block.bounds.tolist(), strict=True)}
        return numbers, outputs.float().cpu(), block.faults | {n: cause for n, cause in causes.items() if cause}
