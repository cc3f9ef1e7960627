"""Colour loss."""

import math

import torch
from kornia.color import rgb_to_yuv, yuv_to_rgb
from torch import Tensor, nn

from augment.unit_range import UnitRangeCheck


class ColorLoss(nn.Module):
    """Colour jitter, partial or full loss of saturation, and loss of a channel, drawn for each image.

    All of these are linear in RGB, so they are applied to the three primaries, and the image is then
    multiplied once by the resulting matrix.

    Args:
        p: Probability of jitter.
        brightness: Jitter multiplies brightness by a factor within 1 ± this.
        contrast: Likewise for contrast.
        saturation: Likewise for saturation.
        hue: Jitter turns the hue by at most this share of a full circle.
        fade: Probability of losing a uniformly random part of the saturation.
        gray: Probability of losing all of it.
        drop_channel: Probability that red, green or blue becomes zero.
    """

    to_yuv: Tensor
    to_rgb: Tensor

    def __init__(
        self,
        p: float = 0.8,
        brightness: float = 0.5,
        contrast: float = 0.5,
        saturation: float = 0.5,
        hue: float = 0.1,
        fade: float = 0.1,
        gray: float = 0.15,
        drop_channel: float = 0.02,
    ) -> None:
        super().__init__()
        self.check_range = UnitRangeCheck()
        self.p = p
        self.brightness = brightness
        self.contrast = contrast
        self.saturation = saturation
        self.hue = hue
        self.fade = fade
        self.gray = gray
        self.drop_channel = drop_channel
        # Kornia's conversions upload their constants on each call, which makes the host wait for a GPU.
        for name, convert in {"to_yuv": rgb_to_yuv, "to_rgb": yuv_to_rgb}.items():
            self.register_buffer(name, convert(torch.eye(3)[:, :, None])[..., 0], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Recolour float RGB images (N, 3, H, W) in [0, 1]."""
        self.check_range(images)
        count, device = len(images), images.device
        jitter, fade, remains, gray, drop, channel = torch.rand(6, count, 1, 1, device=device)
        brighten, contrast, saturate, turn = (2 * torch.rand(4, count, 1, 1, device=device) - 1) * (jitter < self.p)
        chroma = (1 + self.saturation * saturate) * torch.where(fade < self.fade, remains, 1) * (gray >= self.gray)
        angle = 2 * math.pi * self.hue * turn
        cos, sin = chroma * angle.cos(), chroma * angle.sin()

        y, u, v = self.to_yuv.to(device, torch.float32)
        turned = torch.cat([y.expand(count, 1, 3), cos * u - sin * v, sin * u + cos * v], dim=1)
        primaries = (self.to_rgb.to(device, torch.float32)[:, :, None] * turned[:, None]).sum(dim=2)
        kept = (drop >= self.drop_channel) | (torch.arange(3, device=device)[:, None] != (3 * channel).long())
        gain = kept * (1 + self.brightness * brighten)
        contrast = 1 + self.contrast * contrast

        pixels = images.flatten(2)
        mean_luma = (pixels.mean(dim=2, keepdim=True) * y[:, None]).sum(dim=1, keepdim=True)
        offset, matrix = gain * (1 - contrast) * mean_luma, gain * contrast * primaries
        recolored = torch.baddbmm(offset.to(images.dtype), matrix.to(images.dtype), pixels)
        return recolored.clamp_(0, 1).view(images.shape).to(images.dtype)
