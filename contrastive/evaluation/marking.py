"""Marking a classifier's answers for one version of N images: by accuracy, or by mAP if images have several labels."""

from dataclasses import dataclass

import numpy as np

from contrastive.evaluation.ranking import average_precision
from contrastive.evaluation.statistics import calibration_error, class_accuracies


@dataclass(frozen=True)
class Marks:
    """All that a report needs to know of one version's answers.

    Attributes:
        credit: For each image (N,), a number whose mean is the score. For accuracy it is whether the answer is right.
        by_class: Each class's accuracy or average precision.
        mistakes: For each image, the confidence of its most confident wrong answer, or 0.
    """

    credit: np.ndarray
    by_class: dict[int, float]
    calibration_error: float
    mistakes: np.ndarray

    @property
    def macro(self) -> float:
        return float(np.mean(list(self.by_class.values())))


def mark(labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, sample_size: int | None = None) -> Marks:
    """Classes and their probabilities (N,); or targets, the labels that were said and all probabilities (N, C).

    Images past `sample_size` count only by class, and have no credit.
    """
    correct = predicted == labels
    if labels.ndim == 1:
        error = calibration_error(correct[:sample_size], confidence[:sample_size])
        return Marks(correct[:sample_size], class_accuracies(correct, labels), error, confidence * ~correct)
    known, ranking = labels >= 0, average_precision(confidence, labels)
    mistakes = (np.where(predicted, confidence, 1 - confidence) * (known & ~correct)).max(axis=1)
    return Marks(ranking.credit, ranking.by_label, calibration_error(labels[known], confidence[known]), mistakes)
