"""Learning a dictionary by K-SVD."""

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.sparse.coding import matching_pursuit

_TWINS = 0.98
_SAMPLE_PER_ATOM = 40


@torch.no_grad()
def learn_dictionary(every: Tensor, size: int, sparsity: int, iterations: int) -> Tensor:
    """Unit atoms (size, D), of which `sparsity` describe `every` signal (N, D) well.

    Each atom in turn becomes the leading singular vector of what its users lack without it. As in Rubinstein's
    approximation, one power iteration from the old atom stands in for the decomposition. Rounds before the last
    see a fresh sample of the signals.
    """
    dictionary = _unit(every[torch.randperm(max(size, len(every)))[:size] % len(every)])
    for left in reversed(range(iterations)):
        signals = every[torch.randperm(len(every))[: _SAMPLE_PER_ATOM * size]] if left else every
        codes = matching_pursuit(signals, dictionary, sparsity)
        residual, (atoms, order) = signals - codes.rebuilt(dictionary), codes.atoms.flatten().sort(stable=True)
        uses = torch.bincount(atoms, minlength=size)
        groups = (each.split(uses.tolist()) for each in (order // sparsity, codes.weights.flatten()[order]))
        for atom, users, weights in zip(dictionary, *groups, strict=True):
            lacking = residual.index_select(0, users).addr_(weights, atom)
            atom.addmv_(lacking.T, weights, beta=1e-9).div_(torch.linalg.vector_norm(atom))
            residual.index_copy_(0, users, lacking.addr_(lacking @ atom, atom, alpha=-1))
        if left:
            _replace_idle(dictionary, uses, residual)
    return dictionary.where(dictionary.sum(dim=1, keepdim=True) >= 0, -dictionary)  # Positive, for positive signals.


def _replace_idle(dictionary: Tensor, uses: Tensor, residual: Tensor) -> None:
    """Give the atoms that are hardly used, or repeat another, to what is described worst."""
    repeats = (dictionary @ dictionary.T).abs().triu(1).amax(dim=0) > _TWINS
    idle = (repeats | (uses < uses.float().mean() / 10)).nonzero()[: len(residual), 0]
    dictionary[idle] = _unit(residual[residual.norm(dim=1).topk(len(idle)).indices])


def _unit(rows: Tensor) -> Tensor:
    """A little noise makes atoms even of blank or equal rows."""
    return F.normalize(F.normalize(rows, dim=1) + 1e-3 * torch.randn_like(rows), dim=1)
