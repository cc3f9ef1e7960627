"""Attention-guided erasure."""

from collections.abc import Callable

import torch
from kornia.geometry.transform import resize
from torch import Tensor, nn
from torch.nn import functional as F

from augment.unit_range import UnitRangeCheck

AREA, SHARE = (0.05, 0.4), (0.2, 0.4)
"""The usual bounds of the share of the image, and of the attention, that is erased."""
CELLS = 32
_CANDIDATES = 32
_MOST_STRETCH = 3.3


class Erasure(nn.Module):
    """Hide some cells of a grid over each image. Subclasses choose which.

    Args:
        p: Probability of erasing.
        area: Bounds of the share of the image that is erased.
    """

    def __init__(self, p: float = 0.5, area: tuple[float, float] = AREA) -> None:
        super().__init__()
        self.check_range = UnitRangeCheck()
        self.p = p
        self.area = _bounds("area", area)

    def forward(self, images: Tensor, maps: Tensor | None = None) -> Tensor:
        """Erase part of float images (N, C, H, W) in [0, 1], given their attention `maps` (N, h, w) or not."""
        self.check_range(images)
        return self.cover(images, self.choose(images.new_ones(len(images), 1, 1) if maps is None else maps))

    def choose(self, maps: Tensor) -> Tensor:
        """Draw the cells to erase: maps (N, h, w) to a boolean mask (N, CELLS, CELLS)."""
        rows, columns = self.region(maps)
        return rows[:, :, None] & columns[:, None, :] & (torch.rand(len(maps), 1, 1, device=maps.device) < self.p)

    def region(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and the columns (N, CELLS) of a rectangle for each image."""
        raise NotImplementedError

    def rectangles(self, *shape: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """The rows and the columns (*shape, CELLS) of random rectangles that lie within the image."""
        amount, aspect, x, y = torch.rand(4, *shape, 1, device=device)
        area = self.area[0] + amount * (self.area[1] - self.area[0])
        width = (area * _MOST_STRETCH ** (2 * aspect - 1)).sqrt().clamp(max=1).maximum(area)
        height = area / width
        return span(y * (1 - height), height), span(x * (1 - width), width)

    def cover(self, images: Tensor, mask: Tensor) -> Tensor:
        """Fill the masked cells."""
        pixels = F.interpolate(mask[:, None].to(images.dtype), images.shape[-2:], mode="nearest-exact")
        return images.lerp(self.fill(images), pixels)

    def fill(self, images: Tensor) -> Tensor:
        """For each image, a flat colour or the batch's previous image, at even odds.

        One fixed fill would teach the encoder nothing about other occluders.
        """
        count, channels = images.shape[:2]
        flat, level = torch.rand(2, count, 1, 1, 1, device=images.device, dtype=images.dtype)
        tint = torch.rand(count, channels, 1, 1, device=images.device, dtype=images.dtype) - 0.5
        color = (1.4 * level - 0.2 + 0.5 * tint).clamp(0, 1)
        return images.roll(1, dims=0).lerp_(color, ((flat < 0.5) | (count == 1)).to(images.dtype))


class AttentionErasure(Erasure):
    """Hide a rectangle that holds a bounded share of the attention.

    Random candidates are each scored by their share of the attention. One below the lower threshold would touch
    little but background, and one above the upper would wipe out the object. The first that is neither is erased.
    An image with no such candidate is left whole.

    Args:
        attention: Gives non-negative maps (N, h, w) for images, such as an encoder's ``attention_map``.
            It is called when `forward` gets no maps. With neither, all places count alike: random erasing.
        p: Probability of erasing.
        share: The two thresholds.
        area: Bounds of the share of the image that a candidate covers.
    """

    def __init__(
        self,
        attention: Callable[[Tensor], Tensor] | None = None,
        p: float = 0.5,
        share: tuple[float, float] = SHARE,
        area: tuple[float, float] = AREA,
    ) -> None:
        super().__init__(p, area)
        self.attention = attention
        self.share = _bounds("share", share)

    def forward(self, images: Tensor, maps: Tensor | None = None) -> Tensor:
        if maps is None and self.attention:
            with torch.no_grad():
                maps = self.attention(images)
        return super().forward(images, maps)

    def scores(self, maps: Tensor) -> Tensor:
        """Each cell's share of the attention: (N, h, w) to (N, CELLS, CELLS)."""
        cells = resize(maps[:, None].float(), (CELLS, CELLS), antialias=True)[:, 0].clamp(min=1e-12)
        return cells / cells.sum(dim=(1, 2), keepdim=True)

    def region(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = self.rectangles(len(maps), _CANDIDATES, device=maps.device)
        with torch.autocast(maps.device.type, enabled=False):
            shares = (rows.float() @ self.scores(maps) * columns).sum(dim=2, keepdim=True)
        fitting = (shares >= self.share[0]) & (shares <= self.share[1])
        first = fitting & (fitting.cumsum(dim=1) == 1)
        return (rows & first).any(dim=1), (columns & first).any(dim=1)


def span(start: Tensor, length: Tensor | float) -> Tensor:
    """The cells (..., CELLS) whose centres lie in intervals (..., 1) of a side that runs from 0 to 1."""
    centres = (torch.arange(CELLS, device=start.device) + 0.5) / CELLS
    return (centres >= start) & (centres < start + length)


def _bounds(name: str, bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= bounds[0] < bounds[1] <= 1:
        raise ValueError(f"{name} must be two rising numbers between 0 and 1, not {bounds}")
    return bounds
