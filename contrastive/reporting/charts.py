"""The geometry of the pages' small line charts, which a template draws as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

LEFT, RIGHT, TOP, BOTTOM = 38, 190, 8, 104
_MOST_POINTS = 300


@dataclass(frozen=True)
class Chart:
    """Lines, by the number of their colour, and a band as SVG point lists; ticks as (position, label)."""

    title: str
    lines: list[tuple[int, str]]
    band: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dotted: bool


def severity_chart(title: str, curves: Sequence[Sequence[float]], intervals: Sequence[Sequence[float]] = ()) -> Chart:
    """Accuracies from clean to severity 5, on a fixed scale so that charts can be compared."""
    x_ticks = {0.0: "clean"} | {float(severity): str(severity) for severity in range(1, 6)}
    lines = [(color, list(x_ticks), curve) for color, curve in enumerate(curves)]
    return _chart(title, lines, intervals, x_ticks, {0: "0", 0.5: "50%", 1: "100%"})


def training_chart(title: str, name: str, groups: Sequence[Sequence[Sequence[dict[str, Any]]]]) -> Chart | None:
    """The metric `name` against the step, if any run logged it. Each group of runs' rows has a colour of its own."""
    lines = [
        (color, _thinned([row["step"] for row in logged]), _thinned([row[name] for row in logged]))
        for color, group in enumerate(groups)
        for rows in group
        if (logged := [row for row in rows if name in row])
    ]
    if not lines:
        return None
    steps, values = [x for _, xs, _ in lines for x in xs], [y for _, _, ys in lines for y in ys]
    return _chart(title, lines, (), _ticks(0, max(steps)), _ticks(min(values), max(values)))


def _thinned(values: list[float]) -> list[float]:
    """A long series is averaged in groups."""
    return [float(group.mean()) for group in np.array_split(values, min(len(values), _MOST_POINTS))]


def _ticks(low: float, high: float) -> dict[float, str]:
    if high - low < 1e-6 * max(1e-6, abs(high)):
        low, high = min(0, low), max(0, high) or 1
    ticks = np.round(MaxNLocator(3).tick_values(low, high), 9).tolist()
    return {tick: f"{tick / 1000:g}k" if abs(tick) >= 1000 else f"{tick + 0:g}" for tick in ticks}


def _chart(
    title: str,
    lines: Sequence[tuple[int, Sequence[float], Sequence[float]]],
    intervals: Sequence[Sequence[float]],
    x_ticks: dict[float, str],
    y_ticks: dict[float, str],
) -> Chart:
    def across(x: float) -> float:
        return round(float(np.interp(x, (min(x_ticks), max(x_ticks)), (LEFT, RIGHT))), 1)

    def down(y: float) -> float:
        return round(float(np.interp(y, (min(y_ticks), max(y_ticks)), (BOTTOM, TOP))), 1)

    def path(xs: Sequence[float], values: Sequence[float]) -> list[str]:
        return [f"{across(x)},{down(y)}" for x, y in zip(xs, values, strict=False)]

    lows, highs = ([interval[side] for interval in intervals] for side in (0, 1))
    return Chart(
        title=title,
        lines=[(color, " ".join(path(xs, ys))) for color, xs, ys in lines],
        band=" ".join(path(lines[0][1], lows) + path(lines[0][1], highs)[::-1]),
        x_ticks=[(across(x), label) for x, label in x_ticks.items()],
        y_ticks=[(down(y), label) for y, label in y_ticks.items()],
        dotted=len(lines[0][1]) <= 12,
    )
