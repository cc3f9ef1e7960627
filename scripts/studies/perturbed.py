"""Accuracy on perturbed CIFAR-10 test images, for several heads in one pass of their encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from augment.corruptions import corrupt
from contrastive.data.images import ImageSet
from contrastive.data.splits import stratified_sample
from contrastive.probing.features import frozen_copy
from contrastive.robustness_eval.suites import SEVERITIES

SIZE, _HIDDEN_SIDE = 32, 16
_CORRUPTED_IMAGES, _OCCLUDED_IMAGES = 500, 3000


class Perturbed:
    """Each method gives an accuracy for each head."""

    def __init__(
        self,
        encoder: nn.Module,
        heads: Sequence[nn.Module],
        images: ImageSet,
        test: np.ndarray,
        accelerator: Accelerator,
    ) -> None:
        self.encoder, self.heads = frozen_copy(encoder, accelerator.device), heads
        self.images, self.test, self.accelerator = images, test, accelerator

    def corrupted(self, name: str) -> np.ndarray:
        """The mean over a corruption's severities."""
        indices = stratified_sample(self.images, self.test, _CORRUPTED_IMAGES)
        return self._mean([corrupt(self.images.read(indices), name, severity) for severity in SEVERITIES], indices)

    def occluded(self) -> np.ndarray:
        """The mean with a square at a random place turned to black, to noise, and to a part of another image."""
        indices, random = stratified_sample(self.images, self.test, _OCCLUDED_IMAGES), torch.Generator().manual_seed(0)
        pixels = self.images.read(indices)
        offsets = torch.arange(SIZE) - torch.randint(SIZE - _HIDDEN_SIDE + 1, (2, len(pixels), 1), generator=random)
        rows, columns = (offsets >= 0) & (offsets < _HIDDEN_SIDE)
        hidden = rows[:, None, :, None] & columns[:, None, None]
        noise = torch.randint(256, pixels.shape, generator=random, dtype=torch.uint8)
        fills = torch.zeros_like(pixels), noise, pixels[torch.randperm(len(pixels), generator=random)]
        return self._mean([torch.where(hidden, fill, pixels) for fill in fills], indices)

    @torch.no_grad()
    def _mean(self, versions: list[Tensor], indices: np.ndarray) -> np.ndarray:
        with self.accelerator.autocast():
            parts = [self.encoder(part.to(self.accelerator.device) / 255) for part in torch.cat(versions).split(250)]
        features, labels = torch.cat(parts).float().cpu(), np.tile(self.images.labels[indices], len(versions))
        return np.array([(head(features).argmax(dim=1).numpy() == labels).mean() for head in self.heads])
