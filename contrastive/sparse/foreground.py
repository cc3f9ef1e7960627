"""Preparing an image: a median filter, and a guess at its foreground."""

import torch
from kornia.color import rgb_to_ycbcr
from kornia.filters import gaussian_blur2d, median_blur, sobel
from kornia.geometry import create_meshgrid
from kornia.morphology import closing
from torch import Tensor

_DEVIATIONS, _LEAST_GAP = 1.0, 0.02


def find_foreground(images: Tensor) -> tuple[Tensor, Tensor]:
    """Float RGB (N, 3, H, W) without its specks, and a 0/1 mask (N, 1, H, W) of what stands out in it.

    A pixel stands out where its brightness, colour or contrast differs from the local mean by more than a threshold
    that follows the local deviation. Both are taken over wide surroundings, in which the image's rim counts most:
    otherwise a large object would be its own background.
    """
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1), "replicate")  # Kornia would pad with black.
    smooth, side = median_blur(padded, 3)[..., 1:-1, 1:-1], min(images.shape[-2:])
    tones = rgb_to_ycbcr(smooth)
    cues = torch.cat([tones, sobel(tones[:, :1])], dim=1)
    rim = create_meshgrid(images.shape[2], images.shape[3], device=images.device).abs().amax(dim=3)[:, None] ** 16
    weight, *sums = (
        gaussian_blur2d(rim * each, side | 1, (side / 5,) * 2, "constant") for each in (1, cues, cues.square())
    )
    mean, square = (each / weight for each in sums)
    gaps = torch.cat([(cues - mean)[:, :3].abs(), (cues - mean)[:, 3:]], dim=1)  # Flatness does not stand out.
    above = gaps > _DEVIATIONS * (square - mean.square()).clamp(min=0).sqrt() + _LEAST_GAP
    return smooth, closing(above.any(dim=1, keepdim=True).float(), images.new_ones(3, 3))
