"""An encoder with a head on it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.models.encoder import Encoder


class Classifier(nn.Module):
    """Images, as the encoder takes them, to logits (N, len(classes)).

    Attributes:
        thresholds: If it is multi-label, the probability (a logit's sigmoid) above which each label is present.
    """

    def __init__(
        self, encoder: Encoder, head: nn.Linear, classes: list[str], thresholds: list[float] | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.classes = classes
        self.thresholds = thresholds
        self.input, self.image_size, self.channels = encoder.input, encoder.image_size, encoder.channels

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        with torch.autocast(images.device.type, enabled=False):  # The head's large weights cancel: it needs fp32.
            return self.head(features.float())

    def attention_map(self, images: Tensor) -> Tensor:
        """Where the encoder responds to each image: (N, h, w), non-negative."""
        return self.encoder.attention_map(images)


class RootedLinear(nn.Linear):
    """A linear layer on the features' `roots`."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(roots(features))


def roots(features: Tensor) -> Tensor:
    """Signed square roots, which keep a few strong responses from drowning out those to small objects."""
    return features * (features.abs() + 1e-4).rsqrt()


def padded_head(weight: Tensor, bias: Tensor, width: int) -> nn.Linear:
    """A frozen layer on `width` features, which ignores those beyond the ones that `weight` covers."""
    head = nn.utils.skip_init(nn.Linear, width, len(bias), device=weight.device)
    head.load_state_dict({"weight": F.pad(weight, (0, width - weight.shape[1])), "bias": bias})
    return head.requires_grad_(False)
