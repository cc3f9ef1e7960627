"""White-box attacks within an L-infinity budget."""

from collections.abc import Callable

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.probing.tasks.task import Task

BUDGETS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""By severity, the largest change to any pixel, in grey levels of 255."""
STEPS = {"fgsm": 1, "pgd": 10}


def attack(
    model: Callable[[Tensor], Tensor], task: Task, images: Tensor, targets: Tensor, name: str, severity: int
) -> Tensor:
    """Float images (N, 3, H, W) in [0, 1], changed to raise the loss on `targets`.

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
            loss, unbeaten = task.attack_loss(logits, targets)
            (gradient,) = torch.autograd.grad(loss, point)
            attacked = attacked + stride * gradient.sign() * unbeaten[:, None, None, None]
            attacked = attacked.clamp(images - budget, images + budget).clamp(0, 1)
    return attacked
