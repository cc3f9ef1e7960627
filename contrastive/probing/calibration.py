"""Temperature scaling: one factor on a head's logits, so that its confidence is the chance of being right."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FACTORS = torch.logspace(-1.5, 1.5, 121)


def scale_temperature(head: nn.Linear, logits: Tensor, labels: Tensor) -> None:
    """Scale `head` by what suits the `logits` (N, C) of images that it, or its like, was not fitted on."""
    if not len(labels):
        return
    logits, labels = logits.float().cpu(), labels.cpu()
    right = logits.argmax(dim=1) == labels
    # Platt's targets: a few answers that are all right do not prove certainty.
    targets = torch.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(factor: Tensor) -> Tensor:
        """The first term alone leaves weak heads under-confident, and the second alone is noisier on few labels."""
        confidence = (factor * logits).softmax(dim=1).amax(dim=1).clamp(max=1 - 1e-6)
        return F.cross_entropy(factor * logits, labels) + F.binary_cross_entropy(confidence, targets)

    factor = min(_FACTORS, key=lambda each: loss(each).item()).item()
    head.weight.mul_(factor)
    head.bias.mul_(factor)
