"""Sensor noise, independent in every channel of every pixel. All functions map uint8 `(N, 3, H, W)` to the same."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from augment.corruptions.draws import Draws, look_up
from augment.corruptions.filters import truncate
from augment.corruptions.levels import corruption

_QUANTILE_BITS = 12


@corruption(
    {32: [0.04, 0.06, 0.08, 0.09, 0.1], 64: [0.04, 0.08, 0.12, 0.15, 0.18], 224: [0.08, 0.12, 0.18, 0.26, 0.38]},
    random=True,
)
def gaussian_noise(images: Tensor, draws: Draws, deviation: float) -> Tensor:
    """Adds normal noise."""
    return truncate(draws.normal(*images.shape[1:]).mul_(255 * deviation).add_(images))


@corruption({32: [500, 250, 100, 75, 50], 64: [250, 100, 50, 30, 15], 224: [60, 25, 12, 5, 3]}, random=True)
def shot_noise(images: Tensor, draws: Draws, photons: int) -> Tensor:
    """Counts photons, of which white sends `photons` on average."""
    index = draws.bits(_QUANTILE_BITS, *images.shape[1:]).add_(images, alpha=1 << _QUANTILE_BITS)
    return look_up(_poisson_quantiles(photons, images.device), index)


@lru_cache(maxsize=8)
def _poisson_quantiles(photons: int, device: torch.device) -> Tensor:
    """Uint8 `(256 * 4096,)`: for each grey level, 4,096 equally likely noisy levels."""
    rate = np.arange(256)[:, None] / 255 * photons
    ratios = np.concatenate([np.exp(-rate), rate / np.arange(1, photons)], axis=1)  # P(0), then P(k) / P(k - 1).
    ends = np.round(ratios.cumprod(1).cumsum(1) * (1 << _QUANTILE_BITS)).astype(np.int64)
    repeats = np.diff(ends, prepend=0, append=1 << _QUANTILE_BITS)  # Counts from `photons` up are all white.
    levels = (np.arange(photons + 1) / photons * 255).astype(np.uint8)
    return torch.from_numpy(np.tile(levels, 256).repeat(repeats.ravel())).to(device)


@corruption(
    {32: [0.01, 0.02, 0.03, 0.05, 0.07], 64: [0.01, 0.02, 0.05, 0.08, 0.14], 224: [0.03, 0.06, 0.09, 0.17, 0.27]},
    random=True,
)
def impulse_noise(images: Tensor, draws: Draws, probability: float) -> Tensor:
    """Sets values to 0 or 255."""
    each = round(probability / 2 * 2**16)
    push = images.new_zeros(2**16, dtype=torch.int16)
    push[:each], push[-each:] = -255, 255
    return look_up(push, draws.bits(16, *images.shape[1:])).add_(images).clamp_(0, 255).to(torch.uint8)


@corruption(
    {32: [0.06, 0.1, 0.12, 0.16, 0.2], 64: [0.15, 0.2, 0.25, 0.3, 0.35], 224: [0.15, 0.2, 0.35, 0.45, 0.6]},
    random=True,
)
def speckle_noise(images: Tensor, draws: Draws, deviation: float) -> Tensor:
    """Multiplies by normal noise around 1."""
    return truncate(draws.normal(*images.shape[1:]).mul_(deviation).add_(1).mul_(images))
