"""Blurs. All corruptions map uint8 `(N, 3, H, W)` to the same; lengths are in pixels."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augment.corruptions.draws import Draws, look_up
from augment.corruptions.filters import (
    Taps,
    gaussian,
    gaussian_kernel,
    kernel_taps,
    separable,
    streak,
    truncate,
    zoom_sum,
)
from augment.corruptions.levels import corruption


@corruption({32: [0.4, 0.6, 0.7, 0.8, 1], 64: [0.5, 0.75, 1, 1.25, 1.5], 224: [1, 2, 3, 4, 6]})
def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Filters with a Gaussian."""
    return truncate(gaussian(images, sigma))


@corruption(
    {
        32: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        64: [(0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)],
        224: [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    }
)
def defocus_blur(images: Tensor, radius: float, softness: float) -> Tensor:
    """Filters with a soft-edged disk."""
    return truncate(separable(images, _disk_terms(*images.shape[2:], radius, softness, images.device)))


@lru_cache(maxsize=8)
def _disk_terms(height: int, width: int, radius: float, sigma: float, device: torch.device) -> list[tuple[Taps, Taps]]:
    """The disk as a sum of separable filters, one for each distinct column."""
    grid = np.arange(-max(8, int(radius)), max(8, int(radius)) + 1)
    disk = grid[:, None] ** 2 + grid**2 <= radius**2
    soften = gaussian_kernel(sigma, 1 if radius <= 8 else 2)
    soften[soften < 1e-12] = 0  # Such weights change nothing, and as denormal floats they are slow.

    def taps(size: int, profile: np.ndarray) -> Taps:
        # As in the originals, a disk that touches the edge of its grid gains about 1% here.
        kernel = np.convolve(np.pad(profile, len(soften) // 2, "reflect"), soften, "valid")
        return kernel_taps(size, kernel, "reflect", device)

    return [
        (taps(height, column / disk.sum()), taps(width, (column == disk).all(axis=1)))
        for column in np.unique(disk, axis=0)
        if column.any()
    ]


@corruption(
    {
        32: [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
        64: [(0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)],
        224: [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    },
    random=True,
)
def glass_blur(images: Tensor, draws: Draws, sigma: float, reach: int, passes: int) -> Tensor:
    """Blurs, lets each pixel take the colour of a random neighbour, and blurs again."""
    count, _, height, width = images.shape
    planes = truncate(gaussian(images, sigma)).transpose(0, 1)
    if min(height, width) > 2 * reach:
        colours = list(planes.flatten(1))
        for _ in range(passes):
            moves = draws.bits(16, 2, height - 2 * reach, width - 2 * reach).mul_(2 * reach) >> 16
            offsets = (moves[:, 0] - reach) * width + (moves[:, 1] - reach)
            sources = _copy_sources(F.pad(offsets, (reach + 1, reach - 1) * 2).flatten())
            colours = [look_up(channel, sources) for channel in colours]
        planes = torch.stack(colours).view(3, count, height, width)
    return truncate(gaussian(planes, sigma)).transpose(0, 1)


def _copy_sources(offsets: Tensor) -> Tensor:
    """Where each value comes from after `x[i] = x[i + offsets[i]]` has run in place from the last `i` to the first.

    A positive offset reads a value that has already been replaced. Pointer doubling follows all such chains at once,
    each to the first element that reads an original value. Int32 `(M,)` in and out.
    """
    own = torch.arange(len(offsets), dtype=offsets.dtype, device=offsets.device)
    end = own + offsets.clamp(min=0)
    while not torch.equal(further := look_up(end, end), end):
        end = further
    return look_up(own + offsets, end)


@corruption(
    {
        32: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        64: [(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)],
        224: [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    },
    random=True,
)
def motion_blur(images: Tensor, draws: Draws, radius: int, sigma: float) -> Tensor:
    """Smears along a line within 45 degrees of the horizontal."""
    return streak(images, radius, sigma, draws.uniform() * 90 - 45)


_SMALL_ZOOMS = [(0.01, 7), (0.01, 12), (0.01, 16), (0.01, 21), (0.01, 26)]


@corruption({32: _SMALL_ZOOMS, 64: _SMALL_ZOOMS, 224: [(0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)]})
def zoom_blur(images: Tensor, step: float, zooms: int) -> Tensor:
    """Averages the image with its zooms by 1, 1 + `step`, and so on."""
    # The originals' factors carry the rounding error of `arange`, which decides a tie in the zoomed size.
    factors = np.arange(1, 2, step)[1:zooms].tolist()
    return truncate(zoom_sum(images, factors).add_(images, alpha=2).div_(zooms + 1))
