"""The convolutional encoder: a backbone, self-attention over its feature map, and pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.models.attention import AttentionPooling, AveragePooling, SelfAttention
from contrastive.models.encoder import Architecture, NetworkEncoder, activation_map
from contrastive.models.small import SmallBackbone

SMALL = "small"
_SMALL_MAP_WIDTH = 1024
_GRID = 3


class ConvEncoder(NetworkEncoder):
    """A self-attention CNN.

    The first `map_width` features are the pooled feature map, which is what pre-training acts on. The small
    backbone adds its middle map, averaged over a 3×3 grid: that keeps the layout that pooling discards.

    Args:
        download: Start the backbone from the hub's weights.
    """

    def __init__(self, architecture: Architecture, download: bool = False) -> None:
        super().__init__(architecture)
        if architecture.backbone == SMALL:
            self.backbone = SmallBackbone(architecture.built_for)
            channels, self.map_width = self.backbone.channels, _SMALL_MAP_WIDTH
            self.width = self.map_width + _GRID**2 * self.backbone.middle_channels
        else:
            from contrastive.models.timm_backbones import TimmBackbone  # Importing timm takes over a second.

            small_stem = architecture.built_for <= 64 and not architecture.from_hub
            self.backbone = TimmBackbone(architecture.backbone, small_stem, download)
            channels = self.map_width = self.width = self.backbone.channels
        self.attention = SelfAttention(channels) if architecture.attention else nn.Identity()
        self.widen = nn.Identity() if channels == self.map_width else _widening(channels, self.map_width)
        self.pooling = AttentionPooling(self.map_width) if architecture.pooling == "attention" else AveragePooling()
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        maps, middle = self._maps(images)
        features = self.pooling(_positions(maps))
        if middle is None:
            return features
        return torch.cat([features, F.adaptive_avg_pool2d(middle, _GRID).flatten(1).to(features.dtype)], dim=1)

    def feature_map(self, images: Tensor) -> Tensor:
        """The features at each position, before pooling: (N, map_width, h, w)."""
        return self._maps(images)[0]

    def features_and_attention(self, images: Tensor, directions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        maps = self.feature_map(images)
        return self.pooling(_positions(maps)), activation_map(maps, directions)

    def _maps(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        maps, middle = self.backbone(images.contiguous(memory_format=torch.channels_last))
        positions = self.widen(self.attention(_positions(maps)).flatten(0, 1))
        return positions.view(-1, *maps.shape[2:], self.map_width).permute(0, 3, 1, 2), middle


def _positions(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _widening(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))
