"""Scores for images with several labels. Targets (N, C) are 1, 0, or -1 where a label's score leaves the image out."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class AveragePrecision:
    """Each label's average precision, not interpolated, for the `scorable` labels.

    Attributes:
        per_image_score: The mAP plus N times each image's influence on it (N,). The mean of these is the mAP, and
            they vary as it would over test sets, so intervals treat them as they do right and wrong answers.
    """

    by_label: dict[int, float]
    per_image_score: np.ndarray

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.by_label.values())))


def scorable(targets: np.ndarray) -> np.ndarray:
    """Which labels (C,) some image has and some lacks. Any ranking of the others would be perfect, or worthless."""
    return (targets == 1).any(axis=0) & (targets == 0).any(axis=0)


def average_precision(scores: np.ndarray, targets: np.ndarray) -> AveragePrecision:
    """Rank the images by their `scores` (N, C). Equal scores share the worst of their ranks."""
    by_label, influence = {}, np.zeros(len(scores))
    for label in np.flatnonzero(scorable(targets)).tolist():
        known = targets[:, label] >= 0
        present = targets[known, label]
        _, rank = np.unique(-scores[known, label], return_inverse=True)
        hits, ranked = np.bincount(rank, present), np.bincount(rank).cumsum()
        precision = hits.cumsum() / ranked
        by_label[label] = value = float(hits @ precision / hits.sum())
        # An image moves the precision of every positive at or below its rank.
        raised, lowered = (np.cumsum((each / ranked)[::-1])[::-1][rank] for each in (hits, hits * precision))
        influence[known] += (present * (precision[rank] - value + raised) - lowered) / hits.sum()
    return AveragePrecision(by_label, (sum(by_label.values()) + len(scores) * influence) / len(by_label))


def best_thresholds(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each label, the threshold (C,) of the best F1. One with few positives gets the best for all labels alike."""
    grid = np.linspace(0.05, 0.95, 37)
    grid = grid[np.argsort(abs(grid - 0.5), kind="stable")]  # Among equals, the nearest to a half wins.
    hits, predicted, actual = np.stack([tally(probabilities > cut, targets) for cut in grid], axis=1)
    own = (hits / np.maximum(predicted + actual, 1)).argmax(axis=0)
    shared = (hits.sum(axis=1) / np.maximum((predicted + actual).sum(axis=1), 1)).argmax()
    return grid[np.where(actual[0] >= 10, own, shared)]


def tally(said: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each label, how often it was rightly said, said, and present: (3, C)."""
    return np.stack([said & (targets == 1), said & (targets >= 0), targets == 1]).sum(axis=1)
