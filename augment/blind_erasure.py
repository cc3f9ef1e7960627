"""The usual ways to erase, which do not look at the image: baselines for attention-guided erasure."""

import torch
from torch import Tensor

from augment.erasure import Erasure, span


class RandomErasing(Erasure):
    """Hide a random rectangle that lies within the image (Zhong et al.): guided erasure without its thresholds."""

    def region(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        return self.rectangles(len(maps), device=maps.device)


class Cutout(Erasure):
    """Grey out a square, centred anywhere, so that it may overhang the image (DeVries and Taylor).

    Its area is fixed, midway between the bounds.
    """

    def region(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        side = (sum(self.area) / 2) ** 0.5
        rows, columns = span(torch.rand(2, len(maps), 1, device=maps.device) - side / 2, side)
        return rows, columns

    def fill(self, images: Tensor) -> Tensor:
        return torch.full_like(images, 0.5)
