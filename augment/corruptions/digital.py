"""Warping, pixelation and compression. All corruptions map uint8 `(N, 3, H, W)` to the same."""

import io
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from augment.corruptions.draws import Draws
from augment.corruptions.filters import Taps, gaussian_taps, separable, stretch, truncate
from augment.corruptions.levels import corruption, nearest_side

_LARGEST_JPEG_SIDE = 65_500


@corruption(
    {
        32: [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
        64: [(0, 0, 0.08), (0.05, 0.3, 0.06), (0.1, 0.08, 0.06), (0.1, 0.03, 0.03), (0.16, 0.03, 0.02)],
        224: [
            tuple(fraction * 244 / 224 for fraction in row)  # ImageNet-C takes its fractions of 244.
            for row in [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
        ],
    },
    random=True,
)
def elastic_transform(images: Tensor, draws: Draws, amplitude: float, sigma: float, jitter: float) -> Tensor:
    """A random affine warp, then a smooth random displacement. The constants are fractions of each side."""
    (height, width), device = images.shape[2:], images.device
    warped = _affine_warp(images.float(), (draws.uniform(3, 2) * 2 - 1) * jitter)
    if amplitude:
        side = nearest_side(height, width)  # Smoothed noise is fainter on a finer grid, so the grid is fixed.
        smooth = gaussian_taps(side, sigma * side, device, 3, "symmetric")
        field = separable(draws.uniform(2, side, side).mul_(2).sub_(1), [(smooth, smooth)])
        grid = stretch(field, height, width).mul_(2 * amplitude)  # `grid_sample` spans a side with -1 .. 1.
        grid[:, 0] += (_positions(width, device) * 2 + 1) / width - 1
        grid[:, 1] += (_positions(height, device)[:, None] * 2 + 1) / height - 1
        warped = F.grid_sample(warped, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)
    return truncate(warped)


def _positions(size: int, device: torch.device) -> Tensor:
    return torch.arange(size, dtype=torch.float32, device=device)


def _affine_warp(pixels: Tensor, moves: Tensor) -> Tensor:
    """Warps `(N, C, H, W)` so that three anchors shift by `moves`: `(N, 3, 2)` fractions of width and height."""
    (height, width), device = pixels.shape[2:], pixels.device
    size = np.array([width, height])
    anchors = size // 2 + np.maximum(size // 3, 1) * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = np.pad(anchors + moves.cpu().numpy() * size, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    inverse = torch.from_numpy(np.linalg.solve(moved, anchors[None]) * 32).float().to(device)  # In 1/32 pixel.
    per_column, per_row, origin = inverse[..., None, None].unbind(1)
    grid = (per_column * _positions(width, device) + origin) + per_row * _positions(height, device)[:, None]
    to_unit = pixels.new_tensor(1 / 16 / np.maximum(size - 1, 1)).view(2, 1, 1)
    grid = grid.round_().mul_(to_unit).sub_(1)
    return F.grid_sample(pixels, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=True)


@corruption({32: [0.95, 0.9, 0.85, 0.75, 0.65], 64: [0.9, 0.8, 0.7, 0.6, 0.5], 224: [0.6, 0.5, 0.4, 0.3, 0.25]})
def pixelate(images: Tensor, scale: float) -> Tensor:
    """Shrinks by `scale` and enlarges again, exactly as Pillow's box filter does."""
    values = images.float()
    for size in reversed(images.shape[2:]):  # Each turn filters the last axis and brings it to the front.
        small = max(int(size * scale), 1)
        shrunk = _box_taps(size, small, images.device)(values.reshape(-1, size).T)
        values = _box_taps(small, size, images.device)(truncate(shrunk.add_(0.5)).float())
    count, _, height, width = images.shape
    return truncate(values).view(height * width, count * 3).T.reshape(images.shape)


@lru_cache(maxsize=16)
def _box_taps(inputs: int, outputs: int, device: torch.device) -> Taps:
    """Each output is the mean of the inputs whose centres lie in its footprint, which is at least one pixel wide."""
    footprint = max(inputs / outputs, 1)
    centre = (np.arange(outputs)[:, None] + 0.5) * (inputs / outputs)
    index = np.floor(centre - footprint / 2 + 0.5) + np.arange(int(footprint) + 1)
    distance = (index - centre + 0.5) * (1 / footprint)
    inside = (distance > -0.5) & (distance <= 0.5) & (index < np.floor(centre + footprint / 2 + 0.5))
    return Taps.of(index.clip(0, inputs - 1), inside / inside.sum(axis=1, keepdims=True), device)


@corruption({32: [80, 65, 58, 50, 40], 64: [65, 58, 50, 40, 25], 224: [25, 18, 15, 10, 7]})
def jpeg_compression(images: Tensor, quality: int) -> Tensor:
    """A round trip through Pillow's JPEG codec, on the CPU."""
    if max(images.shape[2:]) > _LARGEST_JPEG_SIDE:
        raise ValueError(f"JPEG holds at most {_LARGEST_JPEG_SIDE} pixels a side, got shape {tuple(images.shape)}")
    pixels = torch.stack(images.unbind(1), dim=-1).cpu().numpy()
    for image in pixels:
        picture, file = Image.fromarray(image), io.BytesIO()
        picture.save(file, "JPEG", quality=quality)
        picture.frombytes(file.getvalue(), "jpeg", "RGB", "")  # Skips parsing the header in Python.
        image[:] = np.asarray(picture)
    return torch.from_numpy(pixels).to(images.device).permute(0, 3, 1, 2)
