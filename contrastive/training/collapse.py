"""Signs that the embeddings have collapsed, which a falling loss does not rule out."""

import torch
from torch import Tensor
from torch.nn import functional as F


def collapse_signals(embeddings: Tensor) -> dict[str, float]:
    """Two figures for a batch of embeddings (N, D), taken on the unit sphere.

    `spread` is 1 when they cover the sphere and 0 when they coincide. `effective_rank`, the exponential of
    the entropy of their singular values, is the number of directions in use.
    """
    unit = F.normalize(embeddings.float().cpu(), dim=1)
    singular = torch.linalg.svdvals(unit)
    return {
        "spread": (unit.std(dim=0, correction=0).mean() * unit.shape[1] ** 0.5).item(),
        "effective_rank": torch.special.entr(singular / singular.sum().clamp(min=1e-12)).sum().exp().item(),
    }
