"""Attention-guided erasure."""

from collections.abc import Callable

import torch
from kornia.geometry.transform import resize
from torch import Tensor, nn
from torch.nn import functional as F


class Erasure(nn.Module):
    """Hide some cells of a grid over each image. Subclasses choose which."""

    def __init__(self, p: float, share: tuple[float, float], cells: int) -> None:
        super().__init__()
        if not 0 <= share[0] < share[1] <= 1:
            raise ValueError(f"share must be two rising numbers between 0 and 1, not {share}")
        self.p = p
        self.share = share
        self.cells = cells

    def forward(self, images: Tensor, maps: Tensor | None = None) -> Tensor:
        """Erase part of float images (N, C, H, W) in [0, 1], given their attention `maps` (N, h, w) or not."""
        return self.cover(images, self.choose(images.new_ones(len(images), 1, 1) if maps is None else maps))

    def choose(self, maps: Tensor) -> Tensor:
        """Draw the cells to erase: maps (N, h, w) to a boolean mask (N, cells, cells)."""
        raise NotImplementedError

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
    """Hide a compact region that holds a bounded share of the attention.

    The image is divided into cells, each scored by its share of the attention. Two thresholds sort them:
    a cell below `background` times the mean score is background, and is erased only when nothing else is
    left; a cell above ``share[1] - share[0]`` could break the bounds by itself, and is never erased.
    Erasure starts at a cell drawn in proportion to its score and grows until it holds a share drawn from
    `share`. An image for which no such region exists is left whole.

    Args:
        attention: Gives non-negative maps (N, h, w) for images, such as an encoder's ``attention_map``.
            It is called when `forward` gets no maps. With neither, all cells count alike: random erasing.
        p: Probability of erasing.
        share: Bounds of the share of attention that is erased.
        background: The lower threshold, as a multiple of the mean score.
        cells: Cells along each side.
    """

    def __init__(
        self,
        attention: Callable[[Tensor], Tensor] | None = None,
        p: float = 0.5,
        share: tuple[float, float] = (0.1, 0.4),
        background: float = 0.5,
        cells: int = 8,
    ) -> None:
        super().__init__(p, share, cells)
        self.attention = attention
        self.background = background

    def forward(self, images: Tensor, maps: Tensor | None = None) -> Tensor:
        if maps is None and self.attention:
            with torch.no_grad():
                maps = self.attention(images)
        return super().forward(images, maps)

    def scores(self, maps: Tensor) -> Tensor:
        """Each cell's share of the attention: (N, h, w) to (N, cells, cells)."""
        cells = resize(maps[:, None].float(), (self.cells, self.cells), antialias=True)[:, 0].clamp(min=1e-12)
        return cells / cells.sum(dim=(1, 2), keepdim=True)

    def choose(self, maps: Tensor) -> Tensor:
        scores = self.scores(maps).flatten(1)
        low, high = self.share
        erasable = scores <= high - low
        background = scores < self.background / self.cells**2
        scores = scores * erasable

        chosen, amount, aspect = torch.rand(3, len(scores), 1, device=scores.device)
        race, ties = torch.rand(2, *scores.shape, device=scores.device)
        start = (scores * ~background / -race.log()).argmax(dim=1, keepdim=True)
        cell = torch.arange(self.cells**2, device=scores.device)
        across, down = cell % self.cells - start % self.cells, cell // self.cells - start // self.cells
        stretch = 2 ** (aspect - 0.5)
        distance = torch.maximum(across.abs() * stretch, down.abs() / stretch) + 0.01 * ties
        order = (distance + 2 * self.cells * background).argsort(dim=1)

        ordered = scores.gather(1, order)
        total = ordered.cumsum(dim=1)
        taken = (total - ordered < low + amount * (high - low)) & (total <= high)
        mask = torch.zeros_like(taken).scatter(1, order, taken) & erasable
        return (mask & (chosen < self.p) & (total[:, -1:] >= low)).view(-1, self.cells, self.cells)
