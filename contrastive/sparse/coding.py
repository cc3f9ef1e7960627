"""Describing signals by a few atoms of a dictionary."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.matrices import products

_CACHED_VALUES = 2**19


class Codes(NamedTuple):
    """For each of N signals, K atoms' numbers and their coefficients."""

    atoms: Tensor
    weights: Tensor

    def dense(self, size: int) -> Tensor:
        """As rows (N, size) that are zero for all other atoms."""
        return self.weights.new_zeros(len(self.atoms), size).scatter_add_(1, self.atoms, self.weights)

    def rebuilt(self, dictionary: Tensor) -> Tensor:
        """The signals (N, D) that the codes stand for."""
        return F.embedding_bag(self.atoms, dictionary, mode="sum", per_sample_weights=self.weights)


def matching_pursuit(signals: Tensor, dictionary: Tensor, count: int) -> Codes:
    """Orthogonal matching pursuit of signals (N, D) with `count` of the unit atoms (A, D)."""
    gram = products(dictionary, dictionary)
    rows = 2**16 if signals.is_cuda else max(1, _CACHED_VALUES // len(dictionary))
    parts = [_pursue(products(block, dictionary), gram, count) for block in signals.split(rows)]
    return Codes(*map(torch.cat, zip(*parts, strict=True)))


def _pursue(likeness: Tensor, gram: Tensor, count: int) -> Codes:
    """Each chosen atom is made orthogonal to the earlier ones, so the residual never needs a solve of its own.

    Residuals and those directions are known only by their products with all atoms (N, A), which the Gram matrix gives.
    """
    atoms, overlaps, reaches, scales = [], [], [], []
    directions: list[Tensor] = []
    for left in reversed(range(count)):
        atoms.append(_strongest(likeness))
        overlaps.append([direction.gather(1, atoms[-1]) for direction in directions])
        square = gram.diagonal()[atoms[-1]] - sum(overlap.square() for overlap in overlaps[-1])
        scales.append(square.where(square > 1e-5, torch.inf).rsqrt())  # An atom that adds nothing gets no weight.
        reaches.append(likeness.gather(1, atoms[-1]) * scales[-1])
        if left:
            fresh = gram.index_select(0, atoms[-1][:, 0])
            for direction, overlap in zip(directions, overlaps[-1], strict=True):
                fresh.addcmul_(direction, overlap, value=-1)
            directions.append(fresh.mul_(scales[-1]))
            likeness.addcmul_(fresh, reaches[-1], value=-1)
    for last in reversed(range(count)):
        reaches[last] = reaches[last] * scales[last]
        for earlier, overlap in enumerate(overlaps[last]):
            reaches[earlier] = reaches[earlier] - overlap * reaches[last]
    return Codes(torch.cat(atoms, dim=1), torch.cat(reaches, dim=1))


def _strongest(values: Tensor) -> Tensor:
    """Where each row's largest magnitude is: (N, 1). On a CPU these passes are together far quicker than `argmax`."""
    sizes, places = values.abs(), torch.arange(values.shape[1], dtype=values.dtype, device=values.device)
    return sizes.eq_(sizes.amax(dim=1, keepdim=True)).mul_(places).amax(dim=1, keepdim=True).long()


def nearest_atoms(signals: Tensor, dictionary: Tensor, count: int, ridge: float = 0.1) -> Codes:
    """Code signals (N, D) by ridge regression on the `count` unit atoms (A, D) that lie nearest to each."""
    likeness, atoms = products(signals, dictionary).topk(count, dim=1)
    gram = dictionary @ dictionary.T + ridge * torch.eye(len(dictionary), device=atoms.device)
    return Codes(atoms, torch.linalg.solve_ex(gram[atoms[:, :, None], atoms[:, None, :]], likeness).result)
