"""The usual ways to erase, which do not look at the image: baselines for attention-guided erasure."""

import torch
from torch import Tensor

from augment.erasure import Erasure

_CELLS = 32


class RandomErasing(Erasure):
    """Hide a random rectangle that lies within the image (Zhong et al.), with the fills of guided erasure.

    Args:
        p: Probability of erasing.
        share: Bounds of the share of the image that is erased.
    """

    def __init__(self, p: float = 0.5, share: tuple[float, float] = (0.1, 0.4)) -> None:
        super().__init__(p, share, _CELLS)

    def choose(self, maps: Tensor) -> Tensor:
        chosen, amount, aspect, x, y = torch.rand(5, len(maps), 1, 1, device=maps.device)
        area = self.share[0] + amount * (self.share[1] - self.share[0])
        width = (area * 3.3 ** (2 * aspect - 1)).sqrt().clamp(max=1).maximum(area)
        height = area / width
        return _rectangles(x * (1 - width), y * (1 - height), width, height) & (chosen < self.p)


class Cutout(Erasure):
    """Grey out a square of fixed size, centred anywhere, so that it may overhang the image (DeVries and Taylor).

    Args:
        p: Probability of erasing.
        share: The square's area, as a share of the image's, is midway between these.
    """

    def __init__(self, p: float = 0.5, share: tuple[float, float] = (0.1, 0.4)) -> None:
        super().__init__(p, share, _CELLS)

    def choose(self, maps: Tensor) -> Tensor:
        chosen, x, y = torch.rand(3, len(maps), 1, 1, device=maps.device)
        side = (sum(self.share) / 2) ** 0.5
        return _rectangles(x - side / 2, y - side / 2, side, side) & (chosen < self.p)

    def fill(self, images: Tensor) -> Tensor:
        return torch.full_like(images, 0.5)


def _rectangles(left: Tensor, top: Tensor, width: Tensor | float, height: Tensor | float) -> Tensor:
    """The cells (N, cells, cells) whose centres lie in rectangles (N, 1, 1) of an image that spans 0 to 1."""
    across = (torch.arange(_CELLS, device=left.device) + 0.5) / _CELLS
    down = across[:, None]
    return (across >= left) & (across < left + width) & (down >= top) & (down < top + height)
