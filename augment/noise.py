"""Gaussian noise."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from augment.unit_range import UnitRangeCheck


class GaussianNoise(nn.Module):
    """Gaussian noise whose strength is drawn for each image.

    Args:
        p: Probability of adding noise.
        std: Bounds of its standard deviation, on the 0 to 1 scale.
        grain: The side of its cells in pixels. In an enlarged image, a camera's noise is enlarged too.
    """

    def __init__(self, p: float = 0.5, std: tuple[float, float] = (0.0, 0.1), grain: float = 1) -> None:
        super().__init__()
        self.check_range = UnitRangeCheck()
        self.p = p
        self.std = std
        self.grain = grain

    def forward(self, images: Tensor) -> Tensor:
        """Add noise to float images (N, C, H, W) in [0, 1]."""
        self.check_range(images)
        chosen, strength = torch.rand(2, len(images), 1, 1, 1, device=images.device, dtype=images.dtype)
        std = (self.std[0] + strength * (self.std[1] - self.std[0])) * (chosen < self.p)
        return torch.addcmul(images, std, self._field(images)).clamp_(0, 1)

    def _field(self, images: Tensor) -> Tensor:
        if self.grain == 1:
            return torch.randn_like(images)
        cells = images.new_empty(*images.shape[:2], *(ceil(side / self.grain) for side in images.shape[2:])).normal_()
        return F.interpolate(cells, images.shape[2:], mode="bicubic")
