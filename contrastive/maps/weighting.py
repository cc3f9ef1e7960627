"""A small network that weights each feature, trained so that what belongs together stays together under PCA."""

import torch
from torch import Tensor, nn

from contrastive.matrices import products

_HIDDEN = 64
_BATCH = 256
_RATE = 0.003


class FeatureAttention(nn.Module):
    """Features (N, D) to weights (N, D) that sum to 1 for each row. It starts with all alike."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        deviation, mean = torch.std_mean(features, dim=0, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", deviation + 0.1 * deviation.mean() + 1e-12)
        self.hidden, self.scores = nn.Linear(len(mean), _HIDDEN), nn.Linear(_HIDDEN, len(mean))
        nn.init.zeros_(self.scores.weight)
        nn.init.zeros_(self.scores.bias)

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean).div_(self.scale)
        hidden = products(_half_dropped(standard) if self.training else standard, self.hidden.weight) + self.hidden.bias
        return self.scores(hidden.relu()).softmax(dim=1)

    def weighted(self, features: Tensor) -> Tensor:
        """The features, each times its weight. Equal weights leave them as they are."""
        return features * (self(features) * features.shape[1])


def _half_dropped(values: Tensor) -> Tensor:
    """Dropout in place, with one draw for eight values. Torch's own takes a third of a training step on a CPU."""
    draws = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_().view(torch.uint8)
    return values.mul_((draws[: values.numel()] & 2).view(values.shape))


def train_attention(features: Tensor, groups: Tensor, dimensions: int, steps: int) -> FeatureAttention:
    """Fit weights with which a row's nearest neighbours, among `dimensions` principal components, are of its group.

    Args:
        features: (N, V, D): V views of each of N things.
        groups: (N,): the things' classes, or a number of its own for each.
    """
    attention = FeatureAttention(features.flatten(0, 1))
    sharpness = nn.Parameter(torch.zeros(()))
    parameters: list[dict] = [{"params": attention.parameters()}, {"params": [sharpness], "lr": 0.03}]
    optimizer = torch.optim.AdamW(parameters, _RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    axes = torch.randn(features.shape[2], dimensions)
    for step in range(steps):
        rows = torch.randperm(len(features))[: _BATCH // features.shape[1]]
        weighted = attention.weighted(features[rows].flatten(0, 1))
        centred = weighted - weighted.mean(dim=0)
        # The principal axes are followed from step to step by power iteration, and the gradient passes through it.
        for _ in range(1 if step else 10):
            axes = _next_axes(centred, axes.detach())
        loss = _neighbour_loss(centred @ axes, groups[rows].repeat_interleave(features.shape[1]), sharpness)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return attention.eval().requires_grad_(False)


def _next_axes(centred: Tensor, axes: Tensor) -> Tensor:
    """A trace of the old axes keeps them independent where the rows span fewer directions."""
    turned = centred.T @ (centred @ axes) / centred.square().sum().clamp(min=1e-20)
    return torch.linalg.qr(turned + 0.01 * axes / axes.shape[1]).Q


def _neighbour_loss(points: Tensor, groups: Tensor, sharpness: Tensor) -> Tensor:
    """Neighbourhood components analysis: minus the log-probability that a softly drawn neighbour is in one's group."""
    points = points * points.square().sum(dim=1).mean().clamp(min=1e-20).rsqrt()
    itself = torch.eye(len(points), dtype=torch.bool)
    nearness = (2 * points @ points.T - points.square().sum(dim=1)) * 5 * sharpness.exp()
    probabilities = nearness.masked_fill(itself, -torch.inf).softmax(dim=1)
    return -((probabilities * (groups[:, None] == groups)).sum(dim=1) + 1e-3).log().mean()
