"""The two views of an image that the twin encoders compare."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from augment.color import ColorLoss
from augment.crop import RandomCrop, carry_map
from augment.erasure import CELLS, Erasure
from augment.noise import GaussianNoise


class Anchor(NamedTuple):
    """First views (N, 3, size, size) and their boxes (N, 4)."""

    images: Tensor
    boxes: Tensor


class Partner(NamedTuple):
    """Second views and their boxes, with the attention and the erased cells in their frame (N, CELLS, CELLS)."""

    images: Tensor
    boxes: Tensor
    attention: Tensor
    erased: Tensor


class TwinViews(nn.Module):
    """Make an *anchor* view (crop, colour loss) and a *partner* view (crop, colour loss, erasure, noise).

    The anchor goes through the encoder first, and the attention map of that pass guides the partner's
    erasure, so the maps are always current and cost no pass of their own.
    """

    def __init__(self, crop: RandomCrop, color: ColorLoss, erasure: Erasure, noise: GaussianNoise) -> None:
        super().__init__()
        self.crop = crop
        self.color = color
        self.erasure = erasure
        self.noise = noise

    def anchor(self, images: Tensor, size: int, within: Tensor | None = None) -> Anchor:
        """First views of float RGB images (N, 3, H, W) in [0, 1], or of the boxes (N, 4) `within` them."""
        with torch.autocast(images.device.type, enabled=False):
            views, boxes = self.crop(images, size, within)
            return Anchor(self.color(views), boxes)

    def partner(self, images: Tensor, anchor: Anchor, maps: Tensor, erase: bool = True, noise: bool = True) -> Partner:
        """Second views of the same images, given the anchors' attention maps (N, h, w).

        Pass ``erase=False`` while the maps mean nothing yet, and ``noise=False`` until noise is wanted.
        """
        return self.disturb(self.anchor(images, anchor.images.shape[-1]), maps, anchor.boxes, erase, noise)

    def disturb(
        self, crops: Anchor, maps: Tensor, map_boxes: Tensor, erase: bool = True, noise: bool = True
    ) -> Partner:
        """Erase from `crops` and add noise, given attention maps (N, h, w) of other boxes of the same images."""
        views, boxes = crops
        with torch.autocast(views.device.type, enabled=False):
            attention = carry_map(maps.float(), map_boxes, boxes, CELLS)
            erased = torch.zeros_like(attention, dtype=torch.bool)
            if erase and self.erasure.p > 0:
                erased = self.erasure.choose(attention)
                views = self.erasure.cover(views, erased)
            return Partner(self.noise(views) if noise else views, boxes, attention, erased)
