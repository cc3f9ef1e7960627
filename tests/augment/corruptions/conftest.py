from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from augment.corruptions import corrupt
from augment.corruptions.catalogue import CORRUPTIONS
from augment.corruptions.draws import Draws


def _pictures(count, height, width):
    random = np.random.default_rng([count, height, width])
    patches = random.integers(0, 256, (count, 5, 5, 3), dtype=np.uint8)
    smooth = np.stack([Image.fromarray(patch).resize((width, height), Image.Resampling.BICUBIC) for patch in patches])
    pixels = (smooth + random.normal(0, 12, smooth.shape)).clip(0, 255).astype(np.uint8)
    pixels[:, : height // 4, : width // 4] = random.integers(0, 256, (count, 1, 1, 1))
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()


@pytest.fixture(scope="session")
def pictures():
    """Makes uint8 `(count, 3, height, width)`: grainy colour gradients with a flat grey corner."""
    return _pictures


@pytest.fixture(params=[(32, 32), (64, 64), (224, 224), (37, 50)], ids=str)
def size(request):
    return request.param


@pytest.fixture(params=range(1, 6))
def case(request, size):
    """Corrupts one picture by name, and gives a plain reference the same picture, constants and random draws."""

    def run(name):
        severity, images = request.param, _pictures(1, *size)
        result = corrupt(images, name, severity)[0].numpy()

        def check(expected, differing=0.01, worst=1):
            """`expected` is on the 0-255 scale, and is clipped and truncated here."""
            error = np.abs(np.floor(np.clip(expected, 0, 255) + 1e-6) - result)
            assert error.max() <= worst
            assert (error > 0).mean() <= differing

        return SimpleNamespace(
            image=images[0].numpy().astype(np.float64),
            picture=Image.fromarray(images[0].permute(1, 2, 0).numpy()),
            result=result,
            constants=CORRUPTIONS[name].constants(*size, severity),
            draws=Draws(images, name, severity, 0),
            check=check,
        )

    return run


def _blur(planes, sigma, cut=4, border="edge"):
    radius = int(cut * sigma + 0.5)
    kernel = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    for axis in (-2, -1):
        planes = np.apply_along_axis(
            lambda line: np.convolve(np.pad(line, radius, border), kernel / kernel.sum(), "valid"), axis, planes
        )
    return planes


def _zoom(planes, factor):
    kept = [int(np.ceil(side / factor)) for side in planes.shape[1:]]
    large = [round(side * factor) for side in kept]

    def centre(array, height, width):
        top, left = (array.shape[1] - height) // 2, (array.shape[2] - width) // 2
        return array[:, top : top + height, left : left + width]

    crop = torch.from_numpy(centre(planes, *kept))[None]
    enlarged = torch.nn.functional.interpolate(crop, large, mode="bilinear", align_corners=True)
    return centre(enlarged[0].numpy(), *planes.shape[1:])


def _streak(planes, radius, sigma, degrees):
    _, height, width = planes.shape
    weights = np.exp(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma**2))
    total = 0
    for k, weight in enumerate(weights / weights.sum()):
        rows = np.arange(height) + int(np.ceil(k * np.sin(np.radians(degrees)) - 0.5))
        columns = np.arange(width) + int(np.ceil(k * np.cos(np.radians(degrees)) - 0.5))
        total += weight * planes.take(rows, 1, mode="clip").take(columns, 2, mode="clip")
    return np.round(257 * total) // 257


@pytest.fixture(scope="session")
def plain():
    """Slow float64 filters of one `(C, H, W)` array, which share no code with the package."""
    return SimpleNamespace(blur=_blur, zoom=_zoom, streak=_streak)
