"""The pictures that patches are cut from: grey, colour and, with depth, the depth and its surface normals."""

import torch
from kornia.color import rgb_to_grayscale
from kornia.filters import box_blur, spatial_gradient
from torch import Tensor
from torch.nn import functional as F

from contrastive.data.readers.rgbd import DEPTH_RANGE

PLANES = {"grey": 1, "colour": 3, "depth": 1, "normals": 3}
_VIEW = 0.25
"""The angle in radians that an image is taken to span, which sets the steepness of normals: an object's crop."""


def channels(images: Tensor, depth: Tensor) -> dict[str, Tensor]:
    """Each channel (N, planes, H, W) of float RGB, and of depth (N, 0 or 1, H, W), where 0 is missing."""
    found = {"grey": rgb_to_grayscale(images), "colour": images}
    if not depth.shape[1]:
        return found
    relief = _filled((depth * DEPTH_RANGE).clamp(min=1e-9).log(), (depth > 0).float()) / _VIEW
    slopes = spatial_gradient(relief)[:, 0] * depth.shape[-1]
    return found | {"depth": relief, "normals": F.normalize(torch.cat([slopes, torch.ones_like(depth)], dim=1), dim=1)}


def _filled(values: Tensor, known: Tensor) -> Tensor:
    """Values less their mean, with each hole given the mean of the smallest surroundings that know any."""
    values = (values - (values * known).sum((2, 3), True) / known.sum((2, 3), True).clamp(min=1)) * known
    for side in (3, 7, 15):
        support = box_blur(known, side, "constant", separable=True)
        around = box_blur(values, side, "constant", separable=True) / support.clamp(min=1e-6)
        values, known = values.where(known > 0, around), (support > 0).float()
    return values
