"""The corruptions by name, and the one function that checks a request and works through a batch."""

from numbers import Integral

import torch
from torch import Tensor

from augment.corruptions import blur, colour, digital, noise, weather
from augment.corruptions.levels import nearest_side

_STANDARD = (
    *(noise.gaussian_noise, noise.shot_noise, noise.impulse_noise),
    *(blur.defocus_blur, blur.glass_blur, blur.motion_blur, blur.zoom_blur),
    *(weather.snow, weather.frost, weather.fog),
    *(colour.brightness, colour.contrast),
    *(digital.elastic_transform, digital.pixelate, digital.jpeg_compression),
)
_EXTRA = (noise.speckle_noise, blur.gaussian_blur, weather.spatter, colour.saturate)

STANDARD = tuple(corruption.name for corruption in _STANDARD)
EXTRA = tuple(corruption.name for corruption in _EXTRA)
CORRUPTIONS = {corruption.name: corruption for corruption in (*_STANDARD, *_EXTRA)}

# Pixels worked on at once: few enough for a CPU's cache, many enough to keep an accelerator busy.
_CPU_CHUNK = 1 << 17
_ACCELERATOR_CHUNK = 1 << 22


def corrupt(images: Tensor, name: str, severity: int, seed: int = 0) -> Tensor:
    """Applies one of the corruptions in `STANDARD` or `EXTRA` at a severity from 1 to 5.

    Takes uint8 RGB `(N, 3, H, W)` and returns a new contiguous tensor of that shape and type on the same device.
    An image's result depends only on its pixels, `name`, `severity` and `seed`, never on the rest of the batch.
    """
    _check(images, name, severity, seed)
    budget = _CPU_CHUNK if images.device.type == "cpu" else _ACCELERATOR_CHUNK
    height, width = images.shape[2:]
    step = max(1, budget // max(height * width, nearest_side(height, width) ** 2))
    result = images.new_empty(images.shape)
    with torch.autocast(images.device.type, enabled=False):
        for start in range(0, len(images), step):
            chunk = images[start : start + step].contiguous()
            result[start : start + step] = CORRUPTIONS[name](chunk, int(severity), int(seed))
    return result


def _check(images: object, name: object, severity: object, seed: object) -> None:
    if not isinstance(name, str) or name not in CORRUPTIONS:
        raise ValueError(f"unknown corruption {name!r}; choose from {', '.join(CORRUPTIONS)}")
    if isinstance(severity, bool) or not isinstance(severity, Integral) or not 1 <= int(severity) <= 5:
        raise ValueError(f"severity must be an integer from 1 to 5, got {severity!r}")
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be an integer, got {seed!r}")
    if not isinstance(images, Tensor):
        raise ValueError(f"images must be a uint8 torch.Tensor, got {type(images).__name__}")
    if images.dtype != torch.uint8:
        raise ValueError(f"images must be uint8 (0 to 255), got {images.dtype}")
    if images.ndim != 4 or images.shape[1] != 3 or 0 in images.shape[2:]:
        raise ValueError(f"images must have shape (N, 3, H, W) with H, W >= 1, got {tuple(images.shape)}")
