"""The shading of spatter's water drops: OpenCV's chain of edge, distance and relief filters, in integers.

Private functions take and return `(H, W, N)`. With the batch last, a shifted view of many small images still has long
contiguous runs.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_WEAK_EDGE, _STRONG_EDGE = 50, 150
_TAN_22_5 = 13573  # In units of 2**-15.
_PIXEL = 750  # Distance units in a pixel: the sum of two capped distances fits int16.
_FARTHEST = 20
_CHAMFER_MOVES = {
    1.0: [(0, 1), (1, 0)],
    1.4: [(1, 1), (1, -1)],
    2.1969: [(1, 2), (1, -2), (2, 1), (2, -1)],
}


def water_shading(depth: Tensor) -> Tensor:
    """Int16 `(N, H, W)` drop depths in 0 .. 255 -> float32 `(N, H, W)` that peaks at 1, or is 0 if there is no drop."""
    depth = depth.permute(1, 2, 0).contiguous()
    distance = _box_sum(_distance_to(_canny(depth)).int())
    at = _shifted(_equalise((distance.float() / (9 * _PIXEL)).int()), "reflect")
    relief = 2 * (at(1, 1) - at(-1, -1)) + at(1, 0) - at(-1, 0) + at(0, 1) - at(0, -1) + at(0, 0)
    shading = (_box_sum(relief.clamp_(0, 255)).float() / 9).round_().mul_(depth).permute(2, 0, 1).contiguous()
    return shading.div_(shading.amax((1, 2), keepdim=True).clamp_(min=1))


def _shifted(values: Tensor, border: str) -> Callable[[int, int], Tensor]:
    """A function from (down, right), each -1, 0 or 1, to the view that holds that neighbour of every pixel."""
    height, width = values.shape[:2]
    padded = F.pad(values, (0, 0, 1, 1, 1, 1))
    if border != "zeros":
        for lines in (padded, padded.transpose(0, 1)):
            inward = 2 if border == "reflect" and len(lines) > 3 else 1
            lines[0], lines[-1] = lines[inward], lines[-1 - inward]
    return lambda down, right: padded[1 + down : 1 + down + height, 1 + right : 1 + right + width]


def _box_sum(values: Tensor, border: str = "reflect") -> Tensor:
    at = _shifted(values, border)
    at = _shifted(at(-1, 0) + at(0, 0) + at(1, 0), border)
    return at(0, -1) + at(0, 0) + at(0, 1)


def _positive(values: Tensor) -> Tensor:
    """`values > 0` as integers 0 and 1, overwriting `values`: far faster on a CPU than a comparison to booleans."""
    return values.clamp_(0, 1)


def _canny(depth: Tensor) -> Tensor:
    """1 on the Canny edges (3 x 3 Sobel, L1 magnitude), else 0."""
    at = _shifted(depth, "edge")
    falling, rising = at(1, 1) - at(-1, -1), at(-1, 1) - at(1, -1)
    dx = falling + rising + 2 * (at(0, 1) - at(0, -1))
    dy = falling - rising + 2 * (at(1, 0) - at(-1, 0))
    magnitude = dx.abs() + dy.abs()

    run, rise = dx.abs().int(), dy.abs().int()
    horizontal = _positive(run * _TAN_22_5 - rise * 2**15).short()
    vertical = _positive(rise * 2**15 - run * (_TAN_22_5 + 2**16)).short()
    diagonal = 1 - horizontal - vertical
    main_diagonal = diagonal * _positive((dx ^ dy).clamp_(max=0) + 1)
    at = _shifted(magnitude, "zeros")
    rival = (
        horizontal * at(0, -1).maximum(at(0, 1) - 1)  # Along the axes, the first of two equal pixels wins.
        + vertical * at(-1, 0).maximum(at(1, 0) - 1)
        + main_diagonal * at(-1, -1).maximum(at(1, 1))
        + (diagonal - main_diagonal) * at(-1, 1).maximum(at(1, -1))
    )
    candidates = _positive(magnitude - rival.clamp_(min=_WEAK_EDGE))

    edges = candidates * _positive(magnitude - _STRONG_EDGE)
    while not torch.equal(grown := candidates * _positive(_box_sum(edges, "zeros")), edges):
        edges = grown
    return edges


def _distance_to(edges: Tensor) -> Tensor:
    """The capped 5 x 5 chamfer distance to the nearest 1, in units of 1 / `_PIXEL`.

    The moves of a shortest path can be taken in any order, so each direction is swept once, in jumps of 1, 2, 4, ...
    """
    height, width = edges.shape[:2]
    distance = (1 - edges) * (_FARTHEST * _PIXEL)
    for length, moves in _CHAMFER_MOVES.items():
        for down, right in moves:
            cost = length
            while cost < _FARTHEST and down < height and abs(right) < width:
                first = distance[: height - down, max(-right, 0) : width - max(right, 0)]
                second = distance[down:, max(right, 0) : width - max(-right, 0)]
                torch.minimum(first, second + round(cost * _PIXEL), out=first)
                torch.minimum(second, first + round(cost * _PIXEL), out=second)
                down, right, cost = 2 * down, 2 * right, 2 * cost
    return distance


def _equalise(levels: Tensor) -> Tensor:
    """Spreads each image's histogram of 0 .. `_FARTHEST` over 0 .. 255, as int16."""
    bins, count = _FARTHEST + 1, levels.shape[2]
    index = (levels + torch.arange(count, dtype=levels.dtype, device=levels.device) * bins).flatten()
    histogram = index.bincount(minlength=count * bins).view(count, bins)
    lowest = histogram.clamp(max=1).argmax(1, keepdim=True)
    above = (histogram.cumsum(1) - histogram.gather(1, lowest)).float()
    table = torch.where(above[:, -1:] > 0, (above * (255 / above[:, -1:])).round(), lowest)
    return table.short().flatten().index_select(0, index).view(levels.shape)
