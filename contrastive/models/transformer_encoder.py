"""timm's vision transformers as encoders: ViTs, Swin and hybrids."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.models.encoder import Architecture, NetworkEncoder, activation_map
from contrastive.models.timm_backbones import create_network, freeze_unused


class TransformerEncoder(NetworkEncoder):
    """Its features are the network's own pooled ones, such as the class token, and its feature map is the patch tokens.

    Position embeddings are resampled to the size that it is built for. ViTs take any other multiple of their patch
    size too; other images are resized inside.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, download: bool = False) -> None:
        super().__init__(architecture)
        name, self.patch = architecture.backbone, _patch_size(architecture.backbone)
        self.options: dict[str, Any] = {"img_size": self._side(architecture.built_for)}
        self.backbone: Any = create_network(
            name, download, **self.options, **({"dynamic_img_size": True} if self.patch else {})
        )
        self.width = self.map_width = self.backbone.num_features
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.backbone.pretrained_cfg[statistic])[:, None, None])
        freeze_unused(self.backbone, self, self.options["img_size"])

    def forward(self, images: Tensor) -> Tensor:
        return self._encode(images)[0]

    def feature_map(self, images: Tensor) -> Tensor:
        return self._encode(images)[1]

    def attention_map(self, images: Tensor) -> Tensor:
        return self.features_and_attention(images)[1]

    def features_and_attention(self, images: Tensor, directions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Layer norm gives all tokens about one length, so the map is of their cosine with the pooled feature."""
        features, maps = self._encode(images)
        if directions is None:
            return features, activation_map(F.normalize(maps, dim=1), F.normalize(features.detach(), dim=1))
        return features, activation_map(maps, directions)

    def _side(self, size: int) -> int:
        return self.patch * max(1, round(size / self.patch)) if self.patch else self.architecture.built_for

    def _encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if (side := self._side(images.shape[-1])) != images.shape[-1] or side != images.shape[-2]:
            images = F.interpolate(images, side, mode="bilinear")
        tokens = self.backbone.forward_features((images - self.mean) / self.std)
        if tokens.ndim == 4:
            maps = tokens.movedim(-1, 1) if getattr(self.backbone, "output_fmt", "") == "NHWC" else tokens
            return maps.mean(dim=(2, 3)), maps
        grid = math.isqrt(tokens.shape[1] - getattr(self.backbone, "num_prefix_tokens", 0))
        maps = tokens[:, -(grid**2) :].unflatten(1, (grid, grid)).movedim(-1, 1)
        return self.backbone.forward_head(tokens, pre_logits=True), maps


def _patch_size(name: str) -> int | None:
    """The stride of the tokens, if the network can take several image sizes."""
    with torch.device("meta"):
        network = create_network(name.partition(".")[0], download=False)
    return network.patch_embed.feat_ratio() if hasattr(network, "dynamic_img_size") else None
