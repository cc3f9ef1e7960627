"""What the pages' small line charts show. A template draws them as SVG."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from contrastive.probing.statistics import Interval

type MetricRows = Sequence[dict[str, Any]]

_MOST_POINTS = 300
_CURVES = {
    "loss": "Loss",
    "knn_accuracy": "Validation kNN accuracy",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
    "spread": "Spread (0 is collapse)",
    "effective_rank": "Effective rank",
}


class Chart(NamedTuple):
    """Lines, each with the number of its colour, and the outline of a band, as (x, y) points; labels by tick."""

    title: str
    lines: list[tuple[int, list]]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]
    band: Sequence[tuple[float, float]] = ()

    def place(self, points: Sequence) -> list[list[float]]:
        """Where some points lie in the plot area, which is 152 × 96."""
        low, high = np.array([(min(ticks), max(ticks)) for ticks in (self.x_ticks, self.y_ticks)]).T
        return ((np.reshape(points, (-1, 2)) - low) / (high - low) * (152, -96)).round(1).tolist()


def severity_chart(title: str, curves: Sequence[Sequence[float]], intervals: Sequence[Interval] = ()) -> Chart:
    """Scores from clean to severity 5, on a fixed scale so that charts can be compared."""
    lows, highs = ([(x, interval[side]) for x, interval in enumerate(intervals)] for side in (0, 1))
    lines = [(color, list(enumerate(curve))) for color, curve in enumerate(curves)]
    return Chart(
        title, lines, dict(enumerate(["clean", *"12345"])), {0: "0", 0.5: "50%", 1: "100%"}, lows + highs[::-1]
    )


def training_charts(groups: Sequence[Sequence[MetricRows]]) -> Iterator[Chart]:
    """Each metric that any run logged, against the step. Each group of runs has a colour of its own."""
    for name, title in _CURVES.items():
        logged = [(color, _points(rows, name)) for color, group in enumerate(groups) for rows in group]
        if lines := [(color, points) for color, points in logged if points]:
            steps, values = np.concatenate([points for _, points in lines]).T
            yield Chart(title, lines, _ticks(0, steps.max()), _ticks(values.min(), values.max()))


def _points(rows: MetricRows, name: str) -> list:
    """A long series is averaged in groups."""
    points = np.array([(row["step"], row[name]) for row in rows if name in row])
    groups = np.array_split(points, min(len(points), _MOST_POINTS)) if len(points) else []
    return [group.mean(axis=0).tolist() for group in groups]


def _ticks(low: float, high: float) -> dict[float, str]:
    if high - low < 1e-6 * max(1e-6, abs(high)):
        low, high = min(0, low), max(0, high) or 1
    ticks = map(float, MaxNLocator(3).tick_values(low, high))
    return {tick: f"{tick / 1000:g}k" if abs(tick) >= 1000 else f"{tick + 0:g}" for tick in ticks}
