"""Linear filters and resampling whose result for one image is the same, bit for bit, in any batch.

Convolutions, matrix products and FFTs pick their summation order by batch size and thread count, and truncating to
8 bits turns such a last-place difference into a grey level. Here a filter along an axis is a short weighted sum of
whole rows, which `embedding_bag` adds up in a fixed order, and on one core faster than a convolution.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Border = Literal["edge", "symmetric", "reflect"]
"""NumPy's names for `a a | a b c`, `b a | a b c` and `c b | a b c`."""

_ROUNDING_SLACK = 2e-4  # Above float32's error in a filter, so that a whole number is not truncated to the one below.


class Taps(NamedTuple):
    """A linear map along one axis: output `i` is the sum over `k` of `weight[i, k] * input[source[i, k]]`."""

    source: Tensor
    weight: Tensor

    @classmethod
    def of(cls, index: np.ndarray, weight: np.ndarray, device: torch.device) -> Taps:
        """From an `(outputs, K)` index and weights that broadcast to it."""
        weights = np.broadcast_to(weight, index.shape).astype(np.float32, order="C")
        return cls(torch.from_numpy(index.astype(np.int32, order="C")).to(device), torch.from_numpy(weights).to(device))

    def __call__(self, rows: Tensor) -> Tensor:
        """Float32 `(inputs, M)` -> `(outputs, M)`."""
        return F.embedding_bag(self.source, rows.contiguous(), mode="sum", per_sample_weights=self.weight)


def truncate(values: Tensor) -> Tensor:
    """Clips floats on the 0-255 scale and truncates them to uint8. Overwrites `values`."""
    return values.add_(_ROUNDING_SLACK).clamp_(0, 255).to(torch.int16).to(torch.uint8)


def separable(planes: Tensor, terms: Iterable[tuple[Taps, Taps]]) -> Tensor:
    """The sum of `planes` filtered by each (vertical, horizontal) pair: `(..., H, W)` -> float32 `(..., H', W')`."""
    height, width = planes.shape[-2:]
    rows = planes.movedim(-2, 0).reshape(height, -1).float()
    parts = (horizontal(vertical(rows).view(-1, width).T) for vertical, horizontal in terms)
    total = next(parts)
    for part in parts:
        total += part
    return total.T.contiguous().view(-1, *planes.shape[:-2], len(total)).movedim(0, -2)


def kernel_taps(size: int, kernel: np.ndarray, border: Border, device: torch.device) -> Taps:
    """Correlation of an axis of `size` pixels with a centred 1-D kernel of odd length."""
    pixels = np.arange(size)
    (used,) = kernel.nonzero()
    index = np.pad(pixels, len(kernel) // 2, border)[pixels[:, None] + used]
    if len(used) <= size:
        return Taps.of(index, kernel[used], device)
    folded = np.stack([np.bincount(row, kernel[used], size) for row in index])
    return Taps.of(np.broadcast_to(pixels, folded.shape), folded, device)


def gaussian_kernel(sigma: float, radius: int) -> np.ndarray:
    """`(2 * radius + 1,)` samples that sum to 1."""
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    return kernel / kernel.sum()


@lru_cache(maxsize=16)
def gaussian_taps(size: int, sigma: float, device: torch.device, cut: float = 4, border: Border = "edge") -> Taps:
    """A Gaussian that ends `cut` deviations from its centre."""
    return kernel_taps(size, gaussian_kernel(sigma, int(cut * sigma + 0.5)), border, device)


def gaussian(planes: Tensor, sigma: float) -> Tensor:
    """Gaussian blur with a replicated border: `(..., H, W)` -> float32 of the same shape."""
    vertical, horizontal = (gaussian_taps(size, sigma, planes.device) for size in planes.shape[-2:])
    return separable(planes, [(vertical, horizontal)])


def _linear_taps(position: np.ndarray, size: int, device: torch.device) -> Taps:
    below, fraction = np.divmod(position, 1)
    index = np.stack([below, np.minimum(below + 1, size - 1)], axis=1)
    return Taps.of(index, np.stack([1 - fraction, fraction], axis=1), device)


def stretch(planes: Tensor, height: int, width: int) -> Tensor:
    """Bilinear resizing with the corners aligned: float32 `(..., H, W)` -> `(..., height, width)`."""
    if planes.shape[-2:] == (height, width):
        return planes
    sizes = zip(planes.shape[-2:], (height, width), strict=True)
    vertical, horizontal = (_linear_taps(np.linspace(0, old - 1, new), old, planes.device) for old, new in sizes)
    return separable(planes, [(vertical, horizontal)])


@lru_cache(maxsize=128)
def _zoom_taps(size: int, factor: float, device: torch.device) -> Taps:
    kept = math.ceil(size / factor)
    enlarged = round(kept * factor)
    position = (np.arange(size) + (enlarged - size) // 2) * (kept - 1) / max(enlarged - 1, 1) + (size - kept) // 2
    return _linear_taps(position, size, device)


def zoom_sum(planes: Tensor, factors: Iterable[float]) -> Tensor:
    """The sum of bilinear zooms into the centre: `(..., H, W)` -> float32 of the same shape."""
    (height, width), device = planes.shape[-2:], planes.device
    return separable(planes, [(_zoom_taps(height, z, device), _zoom_taps(width, z, device)) for z in factors])


def streak(images: Tensor, radius: int, sigma: float, degrees: Tensor) -> Tensor:
    """ImageMagick's one-sided motion blur of uint8 `(N, C, H, W)`, each image at its own angle in `(N,)` `degrees`."""
    count, channels, height, width = images.shape
    # Whole weights that sum to 2**16 keep every partial sum exact in float32.
    cumulative = gaussian_kernel(sigma, 2 * radius)[2 * radius :].cumsum()
    weights = np.diff(np.round(cumulative / cumulative[-1] * 2**16), prepend=0)
    (steps,) = weights.nonzero()
    angles = np.radians(degrees.cpu().numpy().astype(np.float64))
    down, right = (np.ceil(steps[:, None] * along(angles) - 0.5).astype(np.int64) for along in (np.sin, np.cos))

    # In the flattened padded batch, a shifted plane is one contiguous window. The spare row ends the last one.
    top, left = -int(down.min()), -int(right.min())
    padded = F.pad(images.float(), (left, int(right.max()), top, int(down.max()) + 1), mode="replicate")
    pitch = padded.shape[3]
    windows = padded.flatten().unfold(0, height * pitch, 1)
    planes = np.arange(count * channels).reshape(count, channels) * padded[0, 0].numel()
    starts = torch.from_numpy(planes + ((down + top) * pitch + right + left)[..., None]).to(images.device)

    total = padded.new_full((count * channels, height * pitch), 2**16 // (2 * 257))  # It rounds to 16 bits first.
    for start, weight in zip(starts.flatten(1), weights[steps].tolist(), strict=True):
        total.add_(windows.index_select(0, start), alpha=weight)
    return truncate(total.view(count, channels, height, pitch)[..., :width] * 2.0**-16)
