"""Pooling a map of codes over a spatial pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.matrices import principal_axes

_SIDES = (1, 2, 4)
_SHARES = (1 / 7, 4 / 7, 2 / 7)


def sparse_roots(values: Tensor) -> Tensor:
    """Square roots. Torch's own are many times slower on a CPU where, as in sparse codes, most values are zero."""
    return values.rsqrt().reciprocal_()


class Pyramid(nn.Module):
    """A map (N, channels, h, w) to features (N, width), from the cells of levels 0, 1 and 2.

    All 21 cells in full would be too wide to probe, so each keeps only its level's leading principal components.

    Args:
        budget: The most features to give.
    """

    def __init__(self, channels: int, budget: int) -> None:
        super().__init__()
        kept = [
            max(1, min(channels, int(budget * share / side**2))) for side, share in zip(_SIDES, _SHARES, strict=True)
        ]
        self.levels = nn.ModuleList(nn.Linear(channels, count).requires_grad_(False) for count in kept)
        self.width = sum(count * side**2 for count, side in zip(kept, _SIDES, strict=True))

    def cells(self, maps: Tensor) -> list[Tensor]:
        """For each level (N, cells, channels): the roots of its cells' means, of unit length together."""
        pooled = [sparse_roots(F.adaptive_avg_pool2d(maps, side)).flatten(2).mT for side in _SIDES]
        return [F.normalize(level.flatten(1), dim=1).view(level.shape) for level in pooled]

    def moments(self, maps: Tensor) -> Tensor:
        """What `learn` needs of some maps; it adds up over batches. It is on the CPU, as Apple's GPUs lack float64."""
        rows = [F.pad(level.flatten(0, 1), (0, 1), value=1) for level in self.cells(maps)]
        return torch.stack([each.T @ each for each in rows]).cpu().double()

    def learn(self, moments: Tensor) -> None:
        """The components are mixed at random, or a probe that standardises them would blow up the faintest."""
        for layer, sums in zip(self.levels, moments / moments[:, -1:, -1:], strict=True):
            mean, count = sums[-1, :-1], len(layer.get_parameter("bias"))
            axes = principal_axes((sums[:-1, :-1] - mean.outer(mean)).float())[1][:, -count:]
            weight = nn.init.orthogonal_(axes.new_empty(count, count)) @ axes.T
            layer.load_state_dict({"weight": weight, "bias": -weight @ mean.float()})

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat(
            [layer(level).flatten(1) for layer, level in zip(self.levels, self.cells(maps), strict=True)], 1
        )
