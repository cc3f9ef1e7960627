"""Self-attention over a feature map, and the two ways to pool one."""

from torch import Tensor, nn

_HEADS = 4


class SelfAttention(nn.Module):
    """A residual multi-head self-attention block on positions (N, L, C). It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        inner = 128 * max(1, min(channels // 256, 4))
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * inner, bias=False)
        self.out = nn.Linear(inner, channels, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, positions: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(positions)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        # Written out, since the fused kernel is several times slower on a CPU for so few positions.
        mixed = (query @ key.mT * query.shape[-1] ** -0.5).softmax(dim=-1) @ value
        return positions + self.out(mixed.transpose(1, 2).flatten(2))


class AveragePooling(nn.Module):
    """Positions (N, L, C) to their mean (N, C)."""

    def forward(self, positions: Tensor) -> Tensor:
        return positions.sum(dim=1) / positions.shape[1]  # On a CPU, `mean` takes a detour through fp32.


class AttentionPooling(nn.Module):
    """Additive attention: an MLP scores each position (N, L, C), and their softmax weights the sum (N, C).

    It starts as average pooling.
    """

    def __init__(self, channels: int, hidden: int = 128) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, hidden)
        self.score = nn.Linear(hidden, 1, bias=False)
        nn.init.zeros_(self.score.weight)

    def forward(self, positions: Tensor) -> Tensor:
        weights = self.score(self.hidden(positions).tanh()).softmax(dim=1)
        return (weights * positions).sum(dim=1)
