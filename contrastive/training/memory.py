"""Finding how many views fit in memory at once."""

import copy
from functools import cache

import torch
from accelerate import Accelerator
from torch import Tensor

from contrastive.hardware import free_memory
from contrastive.methods.method import Method

_TRIAL = 4


def views_that_fit(method: Method, accelerator: Accelerator) -> int:
    """A power of two of images whose activations, kept for all of their views, take at most half of the free memory."""
    trial = copy.deepcopy(method.branch.encoder).to(accelerator.device).train()

    @cache
    def kept_for(count: int, size: int) -> int:
        kept: dict[int, Tensor] = {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.detach()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), accelerator.autocast():
            trial(torch.zeros(count, trial.channels, size, size, device=accelerator.device))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    per_image = sum(kept_for(2 * _TRIAL, size) - kept_for(_TRIAL, size) for size in method.view_sizes) / _TRIAL
    fitting = max(_TRIAL, int(free_memory(accelerator.device) / 2 / per_image))
    return 2 ** (fitting.bit_length() - 1)
