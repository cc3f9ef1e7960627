"""Running a frozen model over many images, from the cache or straight from their files, shared among processes."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import batched, pairwise

import numpy as np
import torch
import xxhash
from accelerate import Accelerator, PartialState
from accelerate.utils import gather_object
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from contrastive.console import progress_bar
from contrastive.data.decode import decode_many, sampled_bounds
from contrastive.data.images import Augment, ImageSet
from contrastive.data.input_spec import join_channels
from contrastive.data.readers.rgbd import read_extra_channels
from contrastive.data.readers.source import Source
from contrastive.hardware import seeded
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder


def frozen_copy[M: nn.Module](model: M, device: torch.device) -> M:
    """A copy for inference, so that `model` cannot change. Batch norms are folded into the layers before them."""
    frozen = copy.deepcopy(model).eval().requires_grad_(False).to(device)
    for block in [module for module in frozen.modules() if type(module) is nn.Sequential]:
        for (name, layer), (next_name, norm) in pairwise(list(block.named_children())):
            fuse = _FUSIONS.get((type(layer), type(norm)))
            if fuse and norm.running_mean is not None:
                setattr(block, name, fuse(layer, norm))
                setattr(block, next_name, nn.Identity())
    return frozen


_FUSIONS: dict[tuple[type, type], Callable] = {
    (nn.Conv2d, nn.BatchNorm2d): fuse_conv_bn_eval,
    (nn.Linear, nn.BatchNorm1d): fuse_linear_bn_eval,
}


def weights_digest(model: nn.Module) -> str:
    digest = xxhash.xxh64()
    for value in model.state_dict().values():
        if isinstance(value, Tensor):
            digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def inference_batch(image_size: int, device: torch.device) -> int:
    """Images to process at once: enough to fill a GPU, or few enough to stay in a CPU's cache."""
    return max(8, (2**18 if device.type == "cpu" else 2**22) // image_size**2)


def in_batches[T](work: Callable[[np.ndarray], T], count: int, batch_size: int, title: str = "") -> list[T]:
    """The results of `work` on consecutive batches of the positions below `count`, in order, in every process.

    Processes take whole batches in turn, so each position is done once, in the batch that one process would make.
    """
    firsts = range(0, count, batch_size)[PartialState().process_index :: PartialState().num_processes]
    results = []
    with progress_bar(title) as advance:
        for done, first in enumerate(firsts, 1):
            results.append((first, work(np.arange(first, min(first + batch_size, count)))))
            advance(done / len(firsts))
    return [result for _, result in sorted(gather_object(results), key=lambda pair: pair[0])]


def extract_features(
    encoder: nn.Module,
    images: ImageSet,
    indices: np.ndarray,
    accelerator: Accelerator,
    title: str = "",
    augment: Augment | None = None,
) -> Tensor:
    """The features (len(indices), width) of some images, on the CPU, in the number format that the encoder ran in.

    With `augment`, they are those of a view of each image, drawn alike however many processes share the work.
    """
    device = accelerator.device
    frozen = frozen_copy(encoder, device)

    def encode(positions: np.ndarray) -> Tensor:
        with seeded(int(positions[0])) if augment else nullcontext(), torch.autocast(device.type, enabled=False):
            batch = images.inputs(indices[positions], device, augment)
        return frozen(batch).cpu()

    with torch.no_grad(), accelerator.autocast():
        return torch.cat(in_batches(encode, len(indices), inference_batch(images.size, device), title))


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
