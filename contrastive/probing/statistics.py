"""Scores and their 95% intervals. The image is always the sampling unit."""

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


def interval(scores: np.ndarray) -> Interval:
    """The interval of a score that is the mean of `scores` (N,): Wilson's, as for N right or wrong answers.

    Where scores are graded, N is the number of such answers that would vary as much.
    """
    count, share = float(len(scores)), float(np.clip(scores.mean(), 0, 1))
    if scores.dtype != bool:
        count *= (share * (1 - share) + 1 / count) / (scores.var() + 1 / count)
    centre, margin = share + _Z**2 / (2 * count), _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    return max(0, (centre - margin) / (1 + _Z**2 / count)), min(1, (centre + margin) / (1 + _Z**2 / count))


class Bootstrap:
    """Seeded resamples of N images. All of an image's perturbed versions are drawn together, or not at all.

    Each end of an interval is found with one imaginary image added, of random weight and as extreme as can be
    in that direction. A plain bootstrap would claim certainty from a few images that happen to agree.
    """

    def __init__(self, count: int) -> None:
        random = np.random.default_rng(0)
        self.weights = np.empty((_RESAMPLES, count), np.uint8)
        for row in self.weights:
            row[:] = np.bincount(random.integers(count, size=count), minlength=count)
        self.imaginary = random.exponential(size=_RESAMPLES)

    def mean(self, values: np.ndarray, least: float = 0) -> Estimate:
        """The mean of `values` (..., N), which is between `least` and 1."""
        per_image = values.reshape(-1, values.shape[-1]).mean(axis=0)
        low, high = np.clip(self._resampled(per_image, (least, 1)), least, 1)
        return Estimate(float(per_image.mean()), float(np.percentile(low, 2.5)), float(np.percentile(high, 97.5)))

    def ratio(self, above: np.ndarray, below: np.ndarray) -> Estimate | None:
        """The mean over K rows of the ratio between the means of `above` and `below` (K, N), which are at most 1.

        It is None if some mean of `below` is not positive.
        """

        def mean_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
            ratios = (above / np.where(below > 1e-9, below, np.nan)).mean(axis=0)
            return ratios[np.isfinite(ratios)]

        value = mean_ratio(above.mean(axis=1, keepdims=True), below.mean(axis=1, keepdims=True))
        low, high = map(mean_ratio, self._resampled(above, (0, 1)), self._resampled(below, (1, 0)), strict=True)
        if not (len(value) and len(low) and len(high)):
            return None
        return Estimate(float(value[0]), float(np.percentile(low, 2.5)), float(np.percentile(high, 97.5)))

    def _resampled(self, values: np.ndarray, extremes: tuple[float, float]) -> list[np.ndarray]:
        """For each extreme that the imaginary image takes, the means (..., R) of `values` (..., N) in R resamples."""
        blocks = np.array_split(self.weights, 1 + self.weights.size // 2**22)
        sums = np.concatenate([values.astype(float) @ block.T for block in blocks], axis=-1)
        return [(sums + extreme * self.imaginary) / (values.shape[-1] + self.imaginary) for extreme in extremes]


def paired_gain(after: np.ndarray, before: np.ndarray) -> Estimate:
    """By how much the mean of one model's scores (N,) exceeds another's on the same images."""
    return Bootstrap(len(after)).mean(after.astype(float) - before, least=-1)


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy (N,), in 15 equal bins."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence.astype(float) - correct)).sum() / len(correct))
