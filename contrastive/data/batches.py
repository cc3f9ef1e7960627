"""Feeding training batches to the device."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from contrastive.data.images import ImageSet
from contrastive.hardware import free_memory

_AHEAD = 3

Feed = Iterator[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Batches:
    """Equal batches in a seeded order that depends on the step alone, so a run can resume anywhere.

    Each epoch leaves out the images that do not fill a last batch.

    Attributes:
        indices: The images to train on, with their `targets`; by default, their positions.
        size: Images in a step over all processes; this process gets every `processes`-th from `rank` on.
    """

    images: ImageSet
    indices: np.ndarray
    size: int
    seed: int
    rank: int = 0
    processes: int = 1
    targets: np.ndarray | None = None

    @property
    def per_epoch(self) -> int:
        return len(self.indices) // self.size

    def from_step(self, step: int, device: torch.device) -> Feed:
        """Endless uint8 batches (size / processes, 3, H, W), and their targets, on `device`."""
        fits = len(self.indices) * 3 * self.images.size**2 < free_memory(device) / 3
        targets = torch.as_tensor(np.arange(len(self.indices)) if self.targets is None else self.targets)
        return (self._resident if device.type == "cuda" and fits else self._streamed)(step, targets, device)

    def _epochs(self, step: int) -> Iterator[np.ndarray]:
        """For each epoch, the positions in `indices` (steps, images) that are still to come."""
        first, done = divmod(step, self.per_epoch)
        for epoch in count(first):
            order = np.random.default_rng([self.seed, epoch]).permutation(len(self.indices))
            batches = order[: self.per_epoch * self.size].reshape(self.per_epoch, self.size)
            yield batches[done if epoch == first else 0 :, self.rank :: self.processes]

    def _resident(self, step: int, targets: Tensor, device: torch.device) -> Feed:
        size, targets = self.images.size, targets.to(device)
        pixels = torch.empty(len(self.indices), 3, size, size, dtype=torch.uint8, device=device)
        for first in range(0, len(self.indices), 4096):
            pixels[first : first + 4096] = self.images.read(self.indices[first : first + 4096])
        for epoch in self._epochs(step):
            for positions in torch.tensor(epoch).to(device, non_blocking=True):
                yield pixels[positions], targets[positions]

    def _streamed(self, step: int, targets: Tensor, device: torch.device) -> Feed:
        def read(positions: np.ndarray) -> tuple[Tensor, Tensor]:
            pixels, labels = self.images.read(self.indices[positions]), targets[positions]
            if device.type != "cuda":
                return pixels, labels
            with torch.cuda.device(device):  # A new thread starts on the first GPU.
                return pixels.pin_memory(), labels.pin_memory()

        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(read, positions) for epoch in self._epochs(step) for positions in epoch)
            ahead = deque(islice(reads, _AHEAD))
            for later in reads:
                ahead.append(later)
                pixels, labels = ahead.popleft().result()
                yield pixels.to(device, non_blocking=True), labels.to(device, non_blocking=True)
