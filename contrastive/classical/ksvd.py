"""Learning a dictionary by K-SVD."""

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.classical.coding import matching_pursuit

_TWINS = 0.98


@torch.no_grad()
def learn_dictionary(signals: Tensor, size: int, sparsity: int, iterations: int) -> Tensor:
    """Unit atoms (size, D), of which `sparsity` describe each of the signals (N, D) well.

    Each atom in turn becomes the leading singular vector of what its users lack without it. As in Rubinstein's
    approximation, one power iteration from the old atom stands in for the decomposition.
    """
    dictionary = _unit(signals[torch.randperm(max(size, len(signals)))[:size] % len(signals)])
    for left in reversed(range(iterations)):
        codes = matching_pursuit(signals, dictionary, sparsity)
        residual, (atoms, order) = signals - codes.rebuilt(dictionary), codes.atoms.flatten().sort(stable=True)
        uses = torch.bincount(atoms, minlength=size)
        groups = (each.split(uses.tolist()) for each in (order // sparsity, codes.weights.flatten()[order]))
        for atom, users, weights in zip(dictionary, *groups, strict=True):
            lacking = residual[users].addr_(weights, atom)
            atom.copy_(F.normalize(weights @ lacking + 1e-9 * atom, dim=0))
            residual[users] = lacking.addr_(lacking @ atom, atom, alpha=-1)
        if left:
            _replace_idle(dictionary, uses, residual)
    return (
        dictionary * dictionary.sum(dim=1, keepdim=True).sign().add(0.5).sign()
    )  # Positive signals get positive atoms.


def _replace_idle(dictionary: Tensor, uses: Tensor, residual: Tensor) -> None:
    """Give the atoms that are hardly used, or repeat another, to what is described worst."""
    repeats = (dictionary @ dictionary.T).abs().triu(1).amax(dim=0) > _TWINS
    idle = (repeats | (uses < uses.float().mean() / 10)).nonzero()[: len(residual), 0]
    dictionary[idle] = _unit(residual[residual.norm(dim=1).topk(len(idle)).indices])


def _unit(rows: Tensor) -> Tensor:
    """A little noise makes atoms even of blank or equal rows."""
    return F.normalize(F.normalize(rows, dim=1) + 1e-3 * torch.randn_like(rows), dim=1)
