"""The small backbone, shaped for what a CPU can train in minutes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SmallBackbone(nn.Module):
    """Float RGB (N, 3, H, W) to its last map (N, channels, H / 8, W / 8) and a middle one of twice that side.

    Both are halved again for each doubling of the image size past 64 px.
    """

    channels = 384
    middle_channels = 192

    def __init__(self, image_size: int) -> None:
        super().__init__()
        extra = max(0, math.ceil(math.log2(image_size / 64)))
        self.stem = WhiteningStem()
        self.early = nn.Sequential(
            _layer(self.stem.channels, 64, pool=True),
            *(_layer(64, 64, pool=True) for _ in range(extra)),
            _layer(64, self.middle_channels),
        )
        self.residual = _layer(self.middle_channels, self.middle_channels)
        self.late = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), _layer(self.middle_channels, self.channels))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        early = self.early(self.stem(images))
        middle = early + self.residual(early)
        return self.late(middle), middle


class WhiteningStem(nn.Module):
    """Standardise each image, then describe its 4×4 patches by whitened cosine coefficients, in both signs.

    Cosines in opponent colours nearly decorrelate natural patches, so scaling each to unit variance whitens
    them with nothing to learn. Within each image, most of the differences in strength between the coefficients,
    and then between the positions, are divided out: noise and blur change the first, fog and occluders the second.
    """

    channels = 48
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        steps = torch.arange(4.0)
        waves = F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / 4), dim=1)
        frequencies = sorted(((u, v) for u in range(4) for v in range(4)), key=lambda pair: math.hypot(*pair))
        colors = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
        filters = [
            color[:, None, None] * waves[u][:, None] * waves[v]
            for color, count in zip(colors, (15, 6, 3), strict=True)
            for u, v in frequencies[:count]
        ]
        self.register_buffer("filters", torch.stack(filters))
        self.scale = nn.BatchNorm2d(len(filters), affine=False, eps=0.01)

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean(dim=(1, 2, 3), keepdim=True)
        standard = centred * (centred.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-3).rsqrt()
        patches = self.scale(F.conv2d(standard, self.filters, stride=2, padding=1))
        patches = patches * (patches.square().mean(dim=(2, 3), keepdim=True) + 0.05) ** -0.4
        patches = patches * (patches.square().mean(dim=1, keepdim=True) + 0.1) ** -0.35
        return torch.cat([patches, -patches], dim=1).relu_()


def _layer(inputs: int, outputs: int, pool: bool = False) -> nn.Sequential:
    """A convolution that starts by passing its input through. Pooling comes first, leaving less to normalise."""
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:inputs])
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
