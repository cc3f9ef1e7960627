"""Batch normalisation over the images of all processes."""

import torch
from torch import Tensor, distributed, nn
from torch.distributed.functional_collectives import all_reduce
from torch.nn import functional as F

_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


def synchronise_batch_norms(module: nn.Module) -> None:
    """Replace every batch norm inside `module`. The names and values of its weights stay as they are."""
    for name, child in module.named_children():
        if isinstance(child, _BatchNorm):
            module.add_module(name, GlobalBatchNorm(child))
        else:
            synchronise_batch_norms(child)


class GlobalBatchNorm(nn.Module):
    """A batch norm whose statistics cover all processes, which must have equal batches.

    torch's SyncBatchNorm allows unequal ones. For that it masks out empty batches, which makes the host wait for the
    GPU in every layer and breaks a compiled graph.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, norm: _BatchNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps, self.momentum = norm.weight, norm.bias, norm.eps, norm.momentum or 0.1
        for name, buffer in norm.named_buffers(recurse=False):
            self.register_buffer(name, buffer)
        for name, child in norm.named_children():  # timm puts dropout and the activation inside its norms.
            self.add_module(name, child)
        self.processes = distributed.get_world_size()
        self.train(norm.training)

    def forward(self, inputs: Tensor) -> Tensor:
        """Normalise (N, C, ...) over all but the channels."""
        if self.training:
            outputs = self._with_batch_statistics(inputs)
        else:
            outputs = F.batch_norm(inputs, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        for child in self.children():
            outputs = child(outputs)
        return outputs

    def _with_batch_statistics(self, inputs: Tensor) -> Tensor:
        axes, count = [0, *range(2, inputs.ndim)], self.processes * inputs.numel() // inputs.shape[1]
        sums = inputs.sum(axes, dtype=torch.float32)
        squares = torch.linalg.vector_norm(inputs, dim=axes, dtype=torch.float32).square()  # Keeps no fp32 copy.
        assert distributed.group.WORLD
        mean, mean_square = all_reduce(torch.stack([sums, squares]), "sum", distributed.group.WORLD) / count
        variance = (mean_square - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (count / (count - 1)), self.momentum)
            self.num_batches_tracked += 1
        scale = (variance + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        shift = (0 if self.bias is None else self.bias) - mean * scale
        shape = (-1, *[1] * (inputs.ndim - 2))
        return torch.addcmul(shift.view(shape), inputs, scale.view(shape)).to(inputs.dtype)
