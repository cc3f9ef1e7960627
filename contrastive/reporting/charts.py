"""The geometry of the pages' small line charts, which a template draws as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

LEFT, RIGHT, TOP, BOTTOM = 38, 190, 8, 104
_MOST_POINTS = 300


@dataclass(frozen=True)
class Chart:
    """Lines and a band as SVG point lists, and ticks as (position, label)."""

    title: str
    lines: list[str]
    band: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dotted: bool


def severity_chart(title: str, curves: Sequence[Sequence[float]], intervals: Sequence[Sequence[float]] = ()) -> Chart:
    """Accuracies from clean to severity 5, on a fixed scale so that charts can be compared."""
    x_ticks = {0.0: "clean"} | {float(severity): str(severity) for severity in range(1, 6)}
    return _chart(title, list(x_ticks), curves, intervals, x_ticks, {0: "0", 0.5: "50%", 1: "100%"})


def training_chart(title: str, steps: Sequence[float], values: Sequence[float]) -> Chart:
    """A metric against the step. A long series is averaged in groups."""
    steps, values = ([float(g.mean()) for g in np.array_split(v, min(len(v), _MOST_POINTS))] for v in (steps, values))
    return _chart(title, steps, [values], (), _ticks(0, max(steps)), _ticks(min(values), max(values)))


def _ticks(low: float, high: float) -> dict[float, str]:
    if high - low < 1e-6 * max(1e-6, abs(high)):
        low, high = min(0, low), max(0, high) or 1
    ticks = np.round(MaxNLocator(3).tick_values(low, high), 9).tolist()
    return {tick: f"{tick / 1000:g}k" if abs(tick) >= 1000 else f"{tick + 0:g}" for tick in ticks}


def _chart(
    title: str,
    xs: Sequence[float],
    curves: Sequence[Sequence[float]],
    intervals: Sequence[Sequence[float]],
    x_ticks: dict[float, str],
    y_ticks: dict[float, str],
) -> Chart:
    def across(x: float) -> float:
        return round(float(np.interp(x, (min(x_ticks), max(x_ticks)), (LEFT, RIGHT))), 1)

    def down(y: float) -> float:
        return round(float(np.interp(y, (min(y_ticks), max(y_ticks)), (BOTTOM, TOP))), 1)

    def path(values: Sequence[float]) -> list[str]:
        return [f"{across(x)},{down(y)}" for x, y in zip(xs, values, strict=False)]

    lows, highs = ([interval[side] for interval in intervals] for side in (0, 1))
    return Chart(
        title=title,
        lines=[" ".join(path(curve)) for curve in curves],
        band=" ".join(path(lows) + path(highs)[::-1]),
        x_ticks=[(across(x), label) for x, label in x_ticks.items()],
        y_ticks=[(down(y), label) for y, label in y_ticks.items()],
        dotted=len(xs) <= 12,
    )
