"""Describing signals by a few atoms of a dictionary."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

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
    rows = len(signals) if signals.is_cuda else _CACHED_VALUES // len(dictionary)
    parts = [_pursue(block, dictionary, count) for block in signals.split(min(2**16, max(1, rows)))]
    return Codes(*map(torch.cat, zip(*parts, strict=True)))


def _pursue(signals: Tensor, dictionary: Tensor, count: int) -> Codes:
    """Each chosen atom is made orthogonal to the earlier ones, so the residual never needs a solve of its own."""
    residual, atoms, overlaps, reaches, lengths = signals.clone(), [], [], [], []
    bases: list[Tensor] = []
    for _ in range(count):
        atoms.append((residual @ dictionary.T).abs_().max(dim=1).indices)
        direction = dictionary.index_select(0, atoms[-1])
        overlaps.append([torch.linalg.vecdot(direction, base) for base in bases])
        for base, overlap in zip(bases, overlaps[-1], strict=True):
            direction.addcmul_(base, overlap[:, None], value=-1)
        length = torch.linalg.vector_norm(direction, dim=1)
        lengths.append(length.where(length > 1e-3, torch.inf))  # An atom that adds nothing gets no weight.
        bases.append(direction.div_(lengths[-1][:, None]))
        reaches.append(torch.linalg.vecdot(residual, direction))
        residual.addcmul_(direction, reaches[-1][:, None], value=-1)
    for last in reversed(range(count)):
        reaches[last] = reaches[last] / lengths[last]
        for earlier, overlap in enumerate(overlaps[last]):
            reaches[earlier] = reaches[earlier] - overlap * reaches[last]
    return Codes(torch.stack(atoms, dim=1), torch.stack(reaches, dim=1))


def nearest_atoms(signals: Tensor, dictionary: Tensor, count: int, ridge: float = 0.1) -> Codes:
    """Code signals (N, D) by ridge regression on the `count` unit atoms (A, D) that lie nearest to each."""
    likeness, atoms = (signals @ dictionary.T).topk(count, dim=1)
    gram = dictionary @ dictionary.T + ridge * torch.eye(len(dictionary), device=atoms.device)
    return Codes(atoms, torch.linalg.solve_ex(gram[atoms[:, :, None], atoms[:, None, :]], likeness).result)
