"""Label propagation: an image's prediction is mixed with those of its nearest neighbours."""

import torch
from torch import Tensor
from torch.nn import functional as F

_NEIGHBOURS, _ITERATIONS, _BLOCK = 10, 10, 2048
_NEIGHBOURS_SHARE = 0.7


def propagate(logits: Tensor, features: Tensor, classes: int) -> Tensor:
    """Logits (N, any), diffused over the symmetric nearest-neighbour graph of the features (N, D).

    Mixing probabilities in their place would leave them all under-confident.
    """
    unit, count = F.normalize(features - features.mean(dim=0)), len(features)
    neighbours = min(_NEIGHBOURS, count // (4 * classes))  # Few images have few of their own class nearby.
    nearest = [(block @ unit.T).topk(neighbours + 1) for block in unit.split(_BLOCK)]
    weights, there = (torch.cat(column)[:, 1:].flatten() for column in zip(*nearest, strict=True))
    here = torch.arange(count).repeat_interleave(neighbours)
    weights, here, there = weights.clamp(min=0).pow(3).repeat(2), torch.cat([here, there]), torch.cat([there, here])
    totals = torch.zeros(count).index_add(0, here, weights)
    shares = _NEIGHBOURS_SHARE * weights / totals[here].clamp(min=1e-12)
    graph = torch.sparse_coo_tensor(torch.stack([here, there]), shares, (count, count), check_invariants=True)
    kept, mixed = logits * (1 - _NEIGHBOURS_SHARE * (totals > 1e-12))[:, None], logits
    for _ in range(_ITERATIONS):
        mixed = kept + graph @ mixed
    return mixed
