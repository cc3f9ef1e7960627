"""Finding how many views fit in memory at once."""

import copy

import torch
from accelerate import Accelerator
from torch import Tensor

from contrastive.hardware import free_memory
from contrastive.models.encoder import Encoder

_TRIAL = 4


def views_that_fit(encoder: Encoder, view_size: int, accelerator: Accelerator) -> int:
    """A power of two of views whose activations, kept for both twins, take at most half of the free memory."""
    trial = copy.deepcopy(encoder).to(accelerator.device).train()

    def kept_for(count: int) -> int:
        kept: dict[int, Tensor] = {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.detach()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), accelerator.autocast():
            trial(torch.zeros(count, 3, view_size, view_size, device=accelerator.device))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    per_view = (kept_for(2 * _TRIAL) - kept_for(_TRIAL)) / _TRIAL
    fitting = max(_TRIAL, int(free_memory(accelerator.device) / 2 / (2 * per_view)))
    return 2 ** (fitting.bit_length() - 1)
