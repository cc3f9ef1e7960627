"""Preparing an image: a median filter, and a guess at its foreground."""

import torch
from kornia.color import rgb_to_ycbcr
from kornia.filters import box_blur, median_blur, sobel
from kornia.morphology import closing
from torch import Tensor

_DEVIATIONS, _LEAST_GAP = 0.8, 0.02


def prepare(images: Tensor) -> tuple[Tensor, Tensor]:
    """Float RGB (N, 3, H, W) without its specks, and a 0/1 mask (N, 1, H, W) of what stands out in it.

    A pixel stands out where its brightness, colour or contrast differs from the local mean by more than a threshold
    that follows the local deviation. The surroundings are as wide as the image.
    """
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1), "replicate")  # Kornia would pad with black.
    smooth, side = median_blur(padded, 3)[..., 1:-1, 1:-1], min(images.shape[-2:])
    tones = rgb_to_ycbcr(smooth)
    cues = torch.cat([tones, sobel(tones[:, :1])], dim=1)
    mean, square = (box_blur(each, side - 1 | 1, separable=True) for each in (cues, cues.square()))
    gaps = torch.cat([(cues - mean)[:, :3].abs(), (cues - mean)[:, 3:]], dim=1)  # Flatness does not stand out.
    above = gaps > _DEVIATIONS * (square - mean.square()).clamp(min=0).sqrt() + _LEAST_GAP
    return smooth, closing(above.any(dim=1, keepdim=True).float(), images.new_ones(3, 3))
