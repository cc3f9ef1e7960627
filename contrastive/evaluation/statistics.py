"""Scores and their 95% intervals. The image is always the sampling unit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Interval = tuple[float, float]

_Z = 1.959964
_RESAMPLES = 2000
_BINS = 15


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


def wilson(correct: np.ndarray) -> Interval:
    """The Wilson interval of the share of true values in `correct` (N,)."""
    count, share = len(correct), float(correct.mean())
    centre = share + _Z**2 / (2 * count)
    margin = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    return max(0, (centre - margin) / (1 + _Z**2 / count)), min(1, (centre + margin) / (1 + _Z**2 / count))


def proportion(correct: np.ndarray) -> Estimate:
    """The share of true values in `correct` (N,), with its Wilson interval."""
    return Estimate(float(correct.mean()), *wilson(correct))


class Bootstrap:
    """Seeded resamples of N images. All of an image's perturbed versions are drawn together, or not at all."""

    def __init__(self, count: int) -> None:
        random = np.random.default_rng(0)
        self.weights = np.empty((_RESAMPLES, count), np.uint8)
        for row in self.weights:
            row[:] = np.bincount(random.integers(count, size=count), minlength=count)

    def mean(self, values: np.ndarray) -> Estimate:
        """The mean of `values` (..., N)."""
        estimate = self.of_means(lambda mean: mean, values.reshape(-1, values.shape[-1]).mean(axis=0))
        assert estimate is not None
        return estimate

    def of_means(self, statistic: Callable[..., np.ndarray], *values: np.ndarray) -> Estimate | None:
        """A function of the means over images of `values` (..., N), or None where it is undefined.

        `statistic` gets arrays (..., R), with a mean for each of R resamples, and returns (R,).
        """
        blocks = np.array_split(self.weights, 1 + self.weights.size // 2**22)
        means = [np.concatenate([v.astype(float) @ block.T for block in blocks], -1) / v.shape[-1] for v in values]
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(statistic(*(v.mean(axis=-1, keepdims=True) for v in values))[0])
            resampled = statistic(*means)
        defined = resampled[np.isfinite(resampled)]
        if not np.isfinite(value) or not len(defined):
            return None
        return Estimate(value, *np.percentile(defined, [2.5, 97.5]).tolist())


def class_accuracies(correct: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The mean of `correct` (..., N) for each label (N,) that occurs."""
    counts = np.bincount(labels)
    hits = np.bincount(labels, correct.reshape(-1, len(labels)).mean(axis=0))
    return {int(label): float(hits[label] / counts[label]) for label in np.flatnonzero(counts)}


def macro_accuracy(correct: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes of their accuracies."""
    return float(np.mean(list(class_accuracies(correct, labels).values())))


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy (N,), in 15 equal bins."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence.astype(float) - correct)).sum() / len(correct))
