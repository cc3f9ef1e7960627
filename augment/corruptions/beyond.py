"""Test perturbations beyond the standard corruptions: occlusion, colour loss, rotation, scale and lighting.

`perturb` takes and gives uint8 RGB (N, 3, H, W); the functions behind it work on floats in [0, 1]. An image's random
draws depend on nothing but itself and the seed.
"""

import math
from collections.abc import Callable

import torch
from kornia.color import linear_rgb_to_rgb, rgb_to_grayscale, rgb_to_linear_rgb
from kornia.geometry.transform import get_rotation_matrix2d, warp_affine
from torch import Tensor
from torch.nn import functional as F

from augment.corruptions.draws import Draws

OCCLUDED_SIDE = (0.2, 0.3, 0.4, 0.5, 0.6)
"""The occluder's sides as a share of the image's. Severity 4 is the usual 16 px square in 32."""
_FULL_WELL, _READ_NOISE = 2000, 2
"""In electrons: what a small sensor's pixel counts at white in good light, and the deviation of reading it."""


def perturb(images: Tensor, name: str, severity: int, seed: int = 0) -> Tensor:
    """Apply the perturbation `name`, one of `BEYOND`, at a severity from 1 to 5."""
    return _quantised(_FUNCTIONS[name](images / 255, severity - 1, Draws(images, name, seed)))


def occlude_attended(images: Tensor, maps: Tensor, severity: int, seed: int = 0) -> Tensor:
    """Like `occlusion`, with the same occluder, but placed where it hides the most of the attention maps (N, h, w)."""
    height, width = _occluder_size(images, severity - 1)
    attention = F.interpolate(maps[:, None].float(), images.shape[-2:], mode="bilinear")[:, 0]
    table = F.pad(attention.cpu().double().cumsum(1).cumsum(2), (1, 0, 1, 0))  # Apple's GPUs lack float64.
    hidden = table[:, height:, width:] - table[:, :-height, width:] - table[:, height:, :-width]
    hidden += table[:, :-height, :-width]
    top, left = torch.stack(torch.unravel_index(hidden.flatten(1).argmax(dim=1), hidden.shape[1:])).to(images.device)
    fill = _fill(images, Draws(images, "occlusion", seed))
    return _quantised(_cover(images / 255, fill, top, left, severity - 1))


def _occlusion(images: Tensor, level: int, draws: Draws) -> Tensor:
    height, width = _occluder_size(images, level)
    fill = _fill(images, draws)
    down, across = draws.uniform(2).T
    top, left = (down * (images.shape[2] - height + 1)).long(), (across * (images.shape[3] - width + 1)).long()
    return _cover(images, fill, top, left, level)


def _occluder_size(images: Tensor, level: int) -> tuple[int, int]:
    return max(1, round(OCCLUDED_SIDE[level] * images.shape[2])), max(1, round(OCCLUDED_SIDE[level] * images.shape[3]))


def _fill(images: Tensor, draws: Draws) -> Tensor:
    """Black, grey or noise, at equal odds."""
    kind = (3 * draws.uniform(1, 1, 1)).floor()
    return torch.where(kind == 2, draws.uniform(*images.shape[1:]), kind / 2)


def _cover(images: Tensor, fill: Tensor, top: Tensor, left: Tensor, level: int) -> Tensor:
    height, width = _occluder_size(images, level)
    rows = torch.arange(images.shape[2], device=images.device) - top[:, None]
    columns = torch.arange(images.shape[3], device=images.device) - left[:, None]
    hidden = ((rows >= 0) & (rows < height))[:, None, :, None] & ((columns >= 0) & (columns < width))[:, None, None, :]
    return torch.where(hidden, fill, images)


def _color_loss(images: Tensor, level: int, draws: Draws) -> Tensor:
    """Fade towards grey, which severity 5 reaches."""
    return images.lerp(rgb_to_grayscale(images), (0.3, 0.5, 0.7, 0.85, 1.0)[level])


def _rotation(images: Tensor, level: int, draws: Draws) -> Tensor:
    return _warp(images, _signs(draws) * (5, 10, 20, 30, 45)[level], torch.ones(len(images), device=images.device))


def _scale(images: Tensor, level: int, draws: Draws) -> Tensor:
    """Zoom in or out about the centre."""
    return _warp(
        images, torch.zeros(len(images), device=images.device), (1.1, 1.25, 1.4, 1.6, 2.0)[level] ** _signs(draws)
    )


def _illumination(images: Tensor, level: int, draws: Draws) -> Tensor:
    """Relight in linear RGB: dimmer, warmer or cooler, and falling off to one side."""
    stops = (0.5, 1.0, 1.5, 2.0, 3.0)[level]
    warmth = _signs(draws)[:, None, None, None] * images.new_tensor([0.3, 0, -0.3])[:, None, None]
    angle = 2 * math.pi * draws.uniform(1, 1, 1)
    down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    exposure = stops * (warmth + angle.cos() * across + angle.sin() * down[:, None] - 0.5)
    return linear_rgb_to_rgb((rgb_to_linear_rgb(images) * exposure.exp2()).clamp(0, 1))


def _low_light(images: Tensor, level: int, draws: Draws) -> Tensor:
    """Less exposure, with the shot and read noise of a sensor. The camera's gain wins back half of the lost stops."""
    stops = (2, 3, 4, 5, 6)[level]
    electrons = rgb_to_linear_rgb(images) * (_FULL_WELL * 2.0**-stops)
    counted = electrons + (electrons + _READ_NOISE**2).sqrt() * draws.normal(*images.shape[1:])
    return linear_rgb_to_rgb((counted * (2 ** (stops / 2) / _FULL_WELL)).clamp(0, 1))


def _signs(draws: Draws) -> Tensor:
    return torch.where(draws.uniform(1)[:, 0] < 0.5, -1.0, 1.0)


def _warp(images: Tensor, degrees: Tensor, zoom: Tensor) -> Tensor:
    height, width = images.shape[2:]
    centre = images.new_tensor([(width - 1) / 2, (height - 1) / 2]).expand(len(images), 2)
    matrix = get_rotation_matrix2d(centre, degrees, zoom[:, None].expand(-1, 2))
    return warp_affine(images, matrix, (height, width), padding_mode="reflection")


def _quantised(images: Tensor) -> Tensor:
    return (images * 255).round_().clamp_(0, 255).to(torch.uint8)


_FUNCTIONS: dict[str, Callable[[Tensor, int, Draws], Tensor]] = {
    "occlusion": _occlusion,
    "color_loss": _color_loss,
    "rotation": _rotation,
    "scale": _scale,
    "illumination": _illumination,
    "low_light": _low_light,
}
BEYOND = tuple(_FUNCTIONS)
