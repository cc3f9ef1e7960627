"""Resized crops and flips, described by boxes so that a map of one view can be carried into another.

A box is ``(centre x, centre y, half width, half height)`` in a frame where the image spans -1 to 1.
A negative half width mirrors the view.
"""

import math

import torch
from kornia.filters import filter2d_separable
from kornia.geometry.transform import remap
from torch import Tensor, nn


class RandomCrop(nn.Module):
    """A resized crop and a horizontal flip, drawn for each image.

    Args:
        area: Bounds of the share of the image that a crop covers.
        max_aspect: Largest ratio between a crop's sides.
        flip: Probability of mirroring.
    """

    def __init__(self, area: tuple[float, float] = (0.3, 1.0), max_aspect: float = 4 / 3, flip: float = 0.5) -> None:
        super().__init__()
        self.area = area
        self.max_aspect = max_aspect
        self.flip = flip

    def forward(self, images: Tensor, size: int, within: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Crop float images (N, C, H, W), or their boxes `within`. Returns views (N, C, size, size), boxes (N, 4)."""
        area, aspect, x, y, flip = torch.rand(5, len(images), device=images.device)
        side = (self.area[0] + area * (self.area[1] - self.area[0])).sqrt()
        stretch = self.max_aspect ** (aspect - 0.5)
        width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
        centre = (2 * x - 1) * (1 - width), (2 * y - 1) * (1 - height)
        boxes = torch.stack([*centre, torch.where(flip < self.flip, -width, width), height], dim=1)
        if within is not None:
            boxes = boxes * within[:, 2:].repeat(1, 2) + within * (torch.arange(4, device=images.device) < 2)
        return resample(antialias(images, boxes, size), boxes, size), boxes


def antialias(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Low-pass each image (N, C, H, W) along the axes on which its box shrinks to `size` pixels."""
    height, width = images.shape[-2:]
    radius = math.ceil(max(height, width) / size) - 1
    if radius == 0:
        return images
    taps = torch.arange(-radius, radius + 1, device=images.device).abs()

    def triangle(shrink: Tensor) -> Tensor:
        weights = (1 - taps / shrink.clamp(min=1)[:, None]).clamp(min=0)
        return weights / weights.sum(dim=1, keepdim=True)

    across, down = triangle(boxes[:, 2].abs() * width / size), triangle(boxes[:, 3] * height / size)
    return filter2d_separable(images, across, down, border_type="replicate")


def resample(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Read each image's box bilinearly: (N, C, H, W) to (N, C, size, size)."""
    steps = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x = (boxes[:, 0, None] + boxes[:, 2, None] * steps)[:, None, :].expand(-1, size, -1)
    y = (boxes[:, 1, None] + boxes[:, 3, None] * steps)[:, :, None].expand(-1, -1, size)
    return remap(images, x, y, padding_mode="border", align_corners=False, normalized_coordinates=True)


def carry_map(maps: Tensor, source: Tensor, target: Tensor, size: int) -> Tensor:
    """Redraw maps (N, h, w) of the `source` boxes as maps (N, size, size) of the `target` boxes.

    What the source did not see gets the value of the nearest place that it saw.
    """
    boxes = torch.cat([target[:, :2] - source[:, :2], target[:, 2:]], dim=1) / source[:, 2:].repeat(1, 2)
    return resample(maps[:, None], boxes, size)[:, 0]
