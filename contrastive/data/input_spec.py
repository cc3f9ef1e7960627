"""What a model takes as input."""

from dataclasses import field

import torch
from torch import Tensor

from contrastive.config.fields import settings
from contrastive.data.scaling import Scaling

COLOR_CHANNELS = 3


@settings
class InputSpec:
    """Models take float (N, channels, image_size, image_size) in [0, 1]: RGB, then any extra channels.

    Augmentations and perturbations change RGB alone.
    """

    image_size: int
    scaling: Scaling = field(default_factory=Scaling)
    """How the values of 16-bit and float images are brought to [0, 1]."""
    depth: tuple[str, str] | None = None
    """If depth is the fourth channel: the patterns of a colour file's name and of its depth file's."""

    @property
    def channels(self) -> int:
        return COLOR_CHANNELS + bool(self.depth)


def join_channels(color: Tensor, extra: Tensor | None) -> Tensor:
    """Float RGB (N, 3, H, W), followed by the extra channels if there are any."""
    return color if extra is None else torch.cat([color, extra.to(color.device)], dim=1)
