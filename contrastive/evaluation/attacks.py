"""White-box attacks within an L-infinity budget."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.errors import UserError

BUDGETS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""By severity, the largest change to any pixel, in grey levels of 255."""
STEPS = {"fgsm": 1, "pgd": 10}


def attack(model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, name: str, severity: int) -> Tensor:
    """Float images (N, 3, H, W) in [0, 1], changed to raise the loss on `labels`: classes (N,) or targets (N, C).

    Gradients are taken in fp32, and from the image itself, so the result needs no seed. With one label,
    an image stays at the first point that fools the model.
    """
    budget, steps = BUDGETS[severity - 1] / 255, STEPS[name]
    stride = budget * min(1, 2.5 / steps)
    attacked = images
    with torch.enable_grad(), torch.autocast(images.device.type, enabled=False):
        for _ in range(steps):
            point = attacked.detach().requires_grad_()
            logits = model(point)
            if not logits.requires_grad:
                raise UserError(f"{name} needs gradients, but the model's output has none")
            loss, unbeaten = _loss(logits, labels)
            (gradient,) = torch.autograd.grad(loss, point)
            attacked = (attacked + stride * gradient.sign() * unbeaten[:, None, None, None]).clamp(
                images - budget, images + budget
            )
            attacked = attacked.clamp(0, 1)
    return attacked


def _loss(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The loss to raise, and which images are still to be attacked."""
    if labels.ndim == 2:
        known = labels >= 0
        return F.binary_cross_entropy_with_logits(logits, labels.float(), known, reduction="sum"), known.any(dim=1)
    # The log-odds against the label have cross-entropy's gradient direction, but never round to zero.
    rivals = logits.masked_fill(F.one_hot(labels, logits.shape[1]).bool(), -torch.inf).logsumexp(dim=1)
    return (rivals - logits.gather(1, labels[:, None])[:, 0]).sum(), logits.argmax(dim=1) == labels
