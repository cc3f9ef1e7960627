"""The encoder: a backbone, self-attention over its feature map, and pooling."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.models.attention import AttentionPooling, AveragePooling, SelfAttention
from contrastive.models.small import SmallBackbone
from contrastive.settings import settings

SMALL = "small"
_SMALL_MAP_WIDTH = 1024
_GRID = 3

Pooling = Literal["average", "attention"]


@settings
class Architecture:
    """All that is needed to rebuild an encoder before loading its weights."""

    backbone: str
    image_size: int
    built_for: int
    """The image size that the layers were laid out for; `image_size` may change later, this may not."""
    attention: bool = True
    pooling: Pooling = "average"
    from_hub: bool = False
    """Whether the backbone began as the hub's weights, which any later training must treat gently."""


class Encoder(nn.Module):
    """Float RGB images in [0, 1], (N, 3, H, W), to features (N, width). Normalisation is inside.

    The first `map_width` features are the pooled feature map, which is what pre-training acts on. The small
    backbone adds its middle map, averaged over a 3×3 grid: that keeps the layout that pooling discards.

    Args:
        download: Start the backbone from the hub's weights.
    """

    def __init__(self, architecture: Architecture, download: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.image_size = architecture.image_size
        self.backbone: nn.Module
        if architecture.backbone == SMALL:
            self.backbone = SmallBackbone(architecture.built_for)
            channels, self.map_width = self.backbone.channels, _SMALL_MAP_WIDTH
            self.width = self.map_width + _GRID**2 * self.backbone.middle_channels
        else:
            from contrastive.models.timm_backbones import TimmBackbone  # Importing timm takes over a second.

            self.backbone = TimmBackbone(architecture.backbone, architecture.built_for <= 64, download)
            channels = self.map_width = self.width = self.backbone.channels
        self.attention = SelfAttention(channels) if architecture.attention else nn.Identity()
        self.widen = nn.Identity() if channels == self.map_width else _widening(channels, self.map_width)
        self.pooling = AttentionPooling(self.map_width) if architecture.pooling == "attention" else AveragePooling()
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        maps, middle = self._maps(images)
        features = self.pool(maps)
        if middle is None:
            return features
        return torch.cat([features, F.adaptive_avg_pool2d(middle, _GRID).flatten(1).to(features.dtype)], dim=1)

    def feature_map(self, images: Tensor) -> Tensor:
        """The features at each position, before pooling: (N, map_width, h, w)."""
        return self._maps(images)[0]

    def pool(self, maps: Tensor) -> Tensor:
        """A feature map (N, map_width, h, w) to features (N, map_width)."""
        return self.pooling(_positions(maps))

    def attention_map(self, images: Tensor) -> Tensor:
        """Where the encoder responds to each image: (N, h, w), non-negative."""
        return activation_map(self.feature_map(images))

    def _maps(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        maps, middle = self.backbone(images.contiguous(memory_format=torch.channels_last))
        positions = self.widen(self.attention(_positions(maps)).flatten(0, 1))
        return positions.view(-1, *maps.shape[2:], self.map_width).permute(0, 3, 1, 2), middle


def activation_map(maps: Tensor, directions: Tensor | None = None) -> Tensor:
    """The attention activation map (N, h, w) of a feature map: the square of each position's strength over the least.

    Given a class's weights (N, channels) for each image, the strength is the evidence for that class.
    """
    features = maps.detach().movedim(1, -1)
    if directions is None:
        strength = torch.linalg.vector_norm(features, dim=-1).float()
    else:
        strength = (features @ directions[:, None, :, None].to(features.dtype))[..., 0].float()
    return (strength - strength.amin(dim=(1, 2), keepdim=True)).square()


def _positions(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _widening(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))
