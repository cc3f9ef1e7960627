"""The figures of a robustness report."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from augment.corruptions import STANDARD
from contrastive.evaluation.predictions import Predictions
from contrastive.evaluation.statistics import (
    Bootstrap,
    Estimate,
    Interval,
    calibration_error,
    class_accuracies,
    macro_accuracy,
    proportion,
    wilson,
)
from contrastive.evaluation.suites import GROUPS, RESEMBLING


@dataclass(frozen=True)
class TestSet:
    """What was scored. Reports can be compared when their fingerprints are equal."""

    name: str
    origin: str
    images: int
    available: int
    image_size: int
    copies_dropped: int
    pretrained_on: int
    fingerprint: str


@dataclass(frozen=True)
class PerturbationScores:
    """Scores under one perturbation. The lists go by severity."""

    group: str
    resembles_training: bool
    mean: Estimate
    accuracy: list[float]
    interval: list[Interval]
    macro_accuracy: list[float]
    flip_rate: list[float]
    calibration_error: list[float]


@dataclass(frozen=True)
class ClassRobustness:
    images: int
    clean_accuracy: float
    corrupted_accuracy: float | None


@dataclass(frozen=True)
class CleanScores:
    """Scores on images as they are."""

    name: str
    images: int
    accuracy: Estimate
    macro_accuracy: float
    calibration_error: float


@dataclass(frozen=True)
class CorruptedScores:
    """Means over the standard corruptions that were scored, and their five severities."""

    names: list[str]
    accuracy: Estimate
    macro_accuracy: float
    ratio_to_clean: Estimate | None
    flip_rate: Estimate
    calibration_error: float
    like_training: Estimate | None
    unlike_training: Estimate | None


@dataclass(frozen=True)
class BaselineScores:
    """Corruption errors as multiples of a baseline's. Below 1 is better than the baseline."""

    name: str
    mce: Estimate | None
    relative_mce: Estimate | None


@dataclass(frozen=True)
class RobustnessResult:
    """One report: the terminal, `robustness.json`, the page and W&B all show this. See docs/robustness.md."""

    model: str
    weights: str
    key: str
    test_set: TestSet
    training_augmentations: list[str] | None
    clean: CleanScores
    corrupted: CorruptedScores | None
    baseline: BaselineScores | None
    shift: CleanScores | None
    perturbations: dict[str, PerturbationScores]
    per_class: dict[str, ClassRobustness]

    @property
    def clean_accuracy(self) -> float:
        return self.clean.accuracy.value

    @property
    def corrupted_accuracy(self) -> float | None:
        """The mean over the 15 standard corruptions and 5 severities; None unless all were scored."""
        return self.corrupted.accuracy.value if self.corrupted and len(self.corrupted.names) == len(STANDARD) else None

    @property
    def accuracy(self) -> dict[str, list[float]]:
        return {name: scores.accuracy for name, scores in self.perturbations.items()}

    def as_json(self) -> dict[str, Any]:
        headline = {name: getattr(self, name) for name in ("clean_accuracy", "corrupted_accuracy", "accuracy")}
        return headline | {"test_images": self.test_set.images} | asdict(self)


def standard_names(*predictions: Predictions) -> list[str]:
    """The standard corruptions that all of `predictions` cover."""
    return [name for name in STANDARD if all(name in each.names for each in predictions)]


def resembling(augmentations: list[str] | None) -> set[str]:
    """The perturbations that resemble some training augmentations."""
    return {name for augmentation in augmentations or [] for name in RESEMBLING[augmentation]}


def score_clean(name: str, predictions: Predictions) -> CleanScores:
    correct = predictions.clean_correct
    return CleanScores(
        name=name,
        images=len(correct),
        accuracy=proportion(correct),
        macro_accuracy=macro_accuracy(correct, predictions.labels),
        calibration_error=calibration_error(correct, predictions.clean_confidence),
    )


def score_perturbations(
    predictions: Predictions, augmentations: list[str] | None, bootstrap: Bootstrap
) -> dict[str, PerturbationScores]:
    scores, familiar = {}, resembling(augmentations)
    rows = zip(predictions.names.tolist(), predictions.perturbed, predictions.confidence, strict=True)
    for name, predicted, confidence in rows:
        correct = predicted == predictions.labels
        scores[name] = PerturbationScores(
            group=next((group for group, members in GROUPS.items() if name in members), "other"),
            resembles_training=name in familiar,
            mean=bootstrap.mean(correct),
            accuracy=correct.mean(axis=1).tolist(),
            interval=[wilson(row) for row in correct],
            macro_accuracy=[macro_accuracy(row, predictions.labels) for row in correct],
            flip_rate=(predicted != predictions.clean).mean(axis=1).tolist(),
            calibration_error=list(map(calibration_error, correct, confidence)),
        )
    return scores


def score_corrupted(
    predictions: Predictions, augmentations: list[str] | None, bootstrap: Bootstrap
) -> CorruptedScores | None:
    names, familiar = standard_names(predictions), resembling(augmentations)
    if not names:
        return None
    correct, rows = predictions.correct(names), predictions.rows(names)

    def part(like_training: bool) -> Estimate | None:
        members = [name for name in names if (name in familiar) == like_training]
        return bootstrap.mean(predictions.correct(members)) if members and augmentations is not None else None

    sets = (-1, len(predictions.labels))
    errors = map(calibration_error, correct.reshape(sets), predictions.confidence[rows].reshape(sets))
    return CorruptedScores(
        names=names,
        accuracy=bootstrap.mean(correct),
        macro_accuracy=macro_accuracy(correct, predictions.labels),
        ratio_to_clean=bootstrap.ratio(correct.mean(axis=(0, 1))[None], predictions.clean_correct[None]),
        flip_rate=bootstrap.mean(predictions.perturbed[rows] != predictions.clean),
        calibration_error=float(np.mean(list(errors))),
        like_training=part(True),
        unlike_training=part(False),
    )


def score_baseline(name: str, ours: Predictions, theirs: Predictions, bootstrap: Bootstrap) -> BaselineScores:
    """mCE and relative mCE, as Hendrycks and Dietterich define them.

    Each is undefined if, under some corruption, the baseline has no error, or no more than on clean images.
    """
    names = standard_names(ours, theirs)
    if not names:
        return BaselineScores(name, None, None)
    errors = [1 - each.correct(names).mean(axis=1) for each in (ours, theirs)]
    added = [error - ~each.clean_correct for error, each in zip(errors, (ours, theirs), strict=True)]
    return BaselineScores(name, bootstrap.ratio(*errors), bootstrap.ratio(*added))


def score_classes(predictions: Predictions, classes: list[str]) -> dict[str, ClassRobustness]:
    names, labels = standard_names(predictions), predictions.labels
    corrupted = class_accuracies(predictions.correct(names), labels) if names else {}
    return {
        classes[label]: ClassRobustness(int((labels == label).sum()), clean, corrupted.get(label))
        for label, clean in class_accuracies(predictions.clean_correct, labels).items()
    }
