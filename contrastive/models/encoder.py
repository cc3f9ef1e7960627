"""What every encoder offers, whether it is a network or a sparse coder."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.config.fields import Pooling, settings
from contrastive.data.input_spec import InputSpec


@settings
class Architecture:
    """All that is needed to rebuild an encoder before loading its weights."""

    backbone: str
    input: InputSpec
    built_for: int
    """The image size that the layers were laid out for; the input's may change later, this may not."""
    attention: bool = True
    pooling: Pooling = "average"
    from_hub: bool = False
    """Whether the backbone began as the hub's weights, which are fine-tuned at a lower learning rate."""
    coding: dict[str, Any] | None = None
    """The settings of a sparse-coding encoder."""


class Encoder(nn.Module):
    """Images, as its `InputSpec` describes them, to pooled features (N, width). Normalisation is inside.

    Attributes:
        map_width: The number of leading features that are the pooled feature map.
    """

    width: int
    map_width: int

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.set_input()

    def set_input(self, **changes: Any) -> None:
        """Change fields of the `InputSpec`, such as the size, that the weights do not depend on."""
        self.input = replace(self.architecture.input, **changes)
        self.architecture = replace(self.architecture, input=self.input)
        self.image_size, self.channels = self.input.image_size, self.input.channels

    def feature_map(self, images: Tensor) -> Tensor:
        """The features at each position, before pooling: (N, D, h, w)."""
        raise NotImplementedError

    def attention_map(self, images: Tensor) -> Tensor:
        """Where the encoder responds to each image: (N, h, w), non-negative."""
        return activation_map(self.feature_map(images))

    def features_and_attention(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The leading `map_width` features, and the attention maps."""
        return self(images)[:, : self.map_width], self.attention_map(images)


class NetworkEncoder(Encoder):
    """An encoder that can be trained by back-propagation, and exported."""

    backbone: nn.Module

    def features_and_attention(self, images: Tensor, directions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """In one pass. Given a direction (N, map_width) for each image, its map shows where features point that way."""
        raise NotImplementedError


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
