"""The figures of a robustness report."""

from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np

from augment.corruptions import STANDARD
from contrastive.config.report import GROUPS
from contrastive.probing.statistics import Bootstrap, Estimate, Interval, interval, paired_gain
from contrastive.probing.tasks import class_counts, task_type
from contrastive.robustness_eval.predictions import Predictions
from contrastive.robustness_eval.suites import RESEMBLING


@dataclass(frozen=True)
class TestSet:
    """What was scored. Reports can be compared when their fingerprints are equal.

    Attributes:
        measure: What every accuracy in the report is; mAP for a multi-label classifier.
        rare_class_images: Scored beyond the sample's `images`, for the figures by class alone.
        whole_fingerprint: That of all `available` clean images.
        depth: Whether the model was also given depth, an extra channel, which no perturbation changes.
    """

    name: str
    origin: str
    images: int
    available: int
    image_size: int
    copies_dropped: int
    pretrained_on: int
    fingerprint: str
    measure: Literal["accuracy", "mAP"] = "accuracy"
    depth: bool = False
    rare_class_images: int = 0
    whole_fingerprint: str | None = None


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
class StartScores:
    """The scores of a probe on the weights that training began with, and what training gained, paired by image.

    Attributes:
        views_when_corrupted: Whether the probe was given augmented views for the corrupted images alone.
    """

    name: str
    clean: float
    clean_gain: Estimate
    corrupted: float | None
    corrupted_gain: Estimate | None
    views_when_corrupted: bool


@dataclass(frozen=True)
class ModelSummary:
    """One of several models on the same few images.

    Attributes:
        megabytes: The size of its weights in float32.
        milliseconds: Its latency for one image, in torch, on the device and in the precision of the run.
        corrupted: On one standard corruption at each of the five severities, for each image.
    """

    role: str
    name: str
    image_size: int
    megabytes: float
    milliseconds: float
    images: int
    clean: Estimate
    corrupted: Estimate | None


@dataclass(frozen=True)
class RobustnessResult:
    """One report: the terminal, `robustness.json`, the page and W&B all show this. See docs/robustness.md."""

    model: str
    encoder: str | None
    weights: str
    key: str
    test_set: TestSet
    training_augmentations: list[str] | None
    clean: CleanScores
    clean_all: CleanScores
    clean_with_copies: float | None
    corrupted: CorruptedScores | None
    start: StartScores | None
    baseline: BaselineScores | None
    shift: CleanScores | None
    perturbations: dict[str, PerturbationScores]
    per_class: dict[str, ClassRobustness]
    side_by_side: list[ModelSummary] = field(default_factory=list)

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
    scores = predictions.clean_scores
    accuracy = Estimate(float(scores.per_image.mean()), *interval(scores.per_image))
    return CleanScores(name, len(scores.per_image), accuracy, scores.macro, scores.calibration_error)


def score_together(*parts: Predictions) -> float:
    """The clean score on several sets of images as one."""
    columns = zip(*((part.labels, part.clean, part.clean_confidence) for part in parts), strict=True)
    labels, predicted, confidence = map(np.concatenate, columns)
    return float(task_type(labels).score(labels, predicted, confidence).per_image.mean())


def score_start(name: str, ours: Predictions, theirs: Predictions, bootstrap: Bootstrap, views: bool) -> StartScores:
    assert ours.whole and theirs.whole
    clean, before = ours.whole.clean_scores.per_image, theirs.whole.clean_scores.per_image
    scores = StartScores(name, float(before.mean()), paired_gain(clean, before), None, None, views)
    if not (names := standard_names(ours, theirs)):
        return scores
    gain = bootstrap.mean(1.0 * ours.per_image_score(names) - theirs.per_image_score(names), least=-1)
    return replace(scores, corrupted=float(theirs.per_image_score(names).mean()), corrupted_gain=gain)


def score_perturbations(
    predictions: Predictions, augmentations: list[str] | None, bootstrap: Bootstrap
) -> dict[str, PerturbationScores]:
    familiar = resembling(augmentations)
    return {
        name: PerturbationScores(
            group=next((group for group, members in GROUPS.items() if name in members), "other"),
            resembles_training=name in familiar,
            mean=bootstrap.mean(predictions.per_image_score([name])),
            accuracy=[float(scores.per_image.mean()) for scores in levels],
            interval=[interval(scores.per_image) for scores in levels],
            macro_accuracy=[scores.macro for scores in levels],
            flip_rate=predictions.flips([name])[0].mean(axis=1).tolist(),
            calibration_error=[scores.calibration_error for scores in levels],
        )
        for name, levels in predictions.scores.items()
    }


def score_corrupted(
    predictions: Predictions, augmentations: list[str] | None, bootstrap: Bootstrap
) -> CorruptedScores | None:
    names, familiar = standard_names(predictions), resembling(augmentations)
    if not names:
        return None
    per_image = predictions.per_image_score(names)
    sets = [scores for name in names for scores in predictions.scores[name]]

    def part(like_training: bool) -> Estimate | None:
        members = [name for name in names if (name in familiar) == like_training]
        return bootstrap.mean(predictions.per_image_score(members)) if members and augmentations is not None else None

    return CorruptedScores(
        names=names,
        accuracy=bootstrap.mean(per_image),
        macro_accuracy=fmean(scores.macro for scores in sets),
        ratio_to_clean=bootstrap.ratio(per_image.mean(axis=(0, 1))[None], predictions.clean_scores.per_image[None]),
        flip_rate=bootstrap.mean(predictions.flips(names)),
        calibration_error=fmean(scores.calibration_error for scores in sets),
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
    errors = [1 - each.per_image_score(names).mean(axis=1) for each in (ours, theirs)]
    added = [error - (1.0 - each.clean_scores.per_image) for error, each in zip(errors, (ours, theirs), strict=True)]
    return BaselineScores(name, bootstrap.ratio(*errors), bootstrap.ratio(*added))


def score_classes(predictions: Predictions, classes: list[str]) -> dict[str, ClassRobustness]:
    counts = class_counts(predictions.labels, classes)
    sets = [each for name in standard_names(predictions) for each in predictions.scores[name]]
    return {
        classes[label]: ClassRobustness(
            images=counts[classes[label]],
            clean_accuracy=clean,
            corrupted_accuracy=fmean(scores.by_class[label] for scores in sets) if sets else None,
        )
        for label, clean in predictions.clean_scores.by_class.items()
    }
