"""What every encoder offers, whether it is a network or a sparse coder."""

from dataclasses import field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from contrastive.scaling import Scaling
from contrastive.settings import settings

Pooling = Literal["average", "attention"]
SPARSE = "sparse-coding"
"""The `backbone` of a sparse-coding encoder."""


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
    coding: dict[str, Any] | None = None
    """The settings of a sparse-coding encoder."""
    depth: tuple[str, str] | None = None
    """If the encoder takes depth: the patterns of a colour file's name and of its depth file's."""
    scaling: Scaling = field(default_factory=Scaling)
    """How the values of 16-bit and float images were brought to 0 to 1."""


class ImageEncoder(nn.Module):
    """Float RGB images in [0, 1], (N, 3, H, W), to features (N, width). Normalisation is inside.

    One whose architecture has `depth` takes that (N, 1, H, W) after the images, in every method.

    Attributes:
        map_width: The leading features that stand well by themselves.
    """

    width: int
    map_width: int

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.image_size = architecture.image_size

    def feature_map(self, images: Tensor) -> Tensor:
        """The features at each position, before pooling: (N, channels, h, w)."""
        raise NotImplementedError

    def attention_map(self, images: Tensor, *depth: Tensor) -> Tensor:
        """Where the encoder responds to each image: (N, h, w), non-negative."""
        return activation_map(self.feature_map(images, *depth))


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
