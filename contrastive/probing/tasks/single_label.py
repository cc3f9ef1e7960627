"""One class for each image: softmax, scored by accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.config.probe import HeadKind
from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.data.splits import Splits, rare_class_images, stratified_sample
from contrastive.errors import UserError
from contrastive.probing.fitting import Fit, Head, Rows
from contrastive.probing.statistics import Estimate, Interval, calibration_error
from contrastive.probing.tasks.softmax_regression import fit_softmax, scale_temperature
from contrastive.probing.tasks.task import ProbeResult, Scores, Task

if TYPE_CHECKING:
    from contrastive.probing.probe import Probe

_RARE_CLASS_IMAGES = 20


@dataclass(frozen=True)
class ClassScores:
    """One class's test scores. A ratio with nothing below the line is None."""

    images: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class FewLabels:
    """The test accuracy of a head that was given only a share of the labelled images."""

    share: float
    images: int
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class SingleLabelResult(ProbeResult):
    accuracy: float
    accuracy_interval: Interval
    accuracy_with_copies: float | None
    validation_accuracy: float | None
    starting_accuracy: float | None = None
    untrained_accuracy: float | None = None
    teacher_accuracy: float | None = None
    macro_accuracy: float
    top5_accuracy: float
    knn_accuracy: float
    features_used: int
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    few_labels: list[FewLabels]

    def headline(self) -> tuple[str, dict[str, float | Estimate | None]]:
        return "Linear probe", {
            "Accuracy": Estimate(self.accuracy, *self.accuracy_interval),
            "The same with duplicates": self.accuracy_with_copies,
            "Probe on the starting weights": self.starting_accuracy,
            "Probe on the teacher": self.teacher_accuracy,
            "Macro accuracy": self.macro_accuracy,
            "Top-5 accuracy": self.top5_accuracy if len(self.classes) > 5 else None,
            "kNN accuracy": self.knn_accuracy,
            **{f"With {few.share:.0%} of the labels ({few.images:,})": few.accuracy for few in self.few_labels},
        }

    def logged(self) -> dict[str, float | list[dict[str, Any]]]:
        cells = sorted(np.argwhere(self.confusion).tolist(), key=lambda cell: -self.confusion[cell[0]][cell[1]])
        confusion = [
            {"true": self.classes[true], "predicted": self.classes[said], "images": self.confusion[true][said]}
            for true, said in cells
        ]
        few_labels = {f"accuracy_{100 * few.share:g}_percent": few.accuracy for few in self.few_labels}
        return few_labels | {"confusion": confusion}


class SingleLabel(Task):
    measure = key = "accuracy"
    macro, verdict, note = "Macro accuracy", "is right on {} of", ""
    decision_rule = "The class is that of the largest logit"

    def targets(self, images: Manifest, indices: np.ndarray) -> np.ndarray:
        if images.targets.ndim > 1:
            raise UserError(f"{images.name} has several labels for an image, but this classifier would give just one")
        position = {name: index for index, name in enumerate(self.classes)}
        present = [images.classes[label] for label in np.unique(images.labels[indices])]
        if unknown := [name for name in present if name not in position]:
            raise UserError(f"{images.name} has test classes with no training images: {', '.join(unknown)}")
        return np.array([position.get(name, NO_LABEL) for name in images.classes])[images.labels[indices]]

    def check(self, images: Manifest, splits: Splits, head: HeadKind) -> dict[str, list[str]]:
        if head != "linear":
            raise UserError(f"--head {head} needs multi-label data, but each image of {images.name} has one label")
        self.targets(images, np.concatenate([splits.validation, splits.test, splits.left_out]))
        return {}

    def sample(self, images: Manifest, test: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, int]:
        """Classes in proportion; then more images of rare ones, without which means over classes would miss them."""
        self.targets(images, test)
        sample = stratified_sample(images, test, count, seed)
        least = min(_RARE_CLASS_IMAGES, max(1, count // (2 * len(images.classes))))
        return np.concatenate([sample, rare_class_images(images, test, sample, least)]), len(sample)

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return F.cross_entropy(logits, targets, label_smoothing=smoothing)

    def attack_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds against the label have cross-entropy's gradient direction, but never round to zero."""
        rivals = logits.masked_fill(F.one_hot(targets, logits.shape[1]).bool(), -torch.inf).logsumexp(dim=1)
        return (rivals - logits.gather(1, targets[:, None])[:, 0]).sum(), logits.argmax(dim=1) == targets

    def evidence(self, weights: Tensor, targets: Tensor) -> Tensor:
        return weights[targets] - weights.mean(dim=0)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def soft_targets(self, targets: Tensor) -> Tensor:
        return F.one_hot(targets, len(self.classes)).float()

    def decide(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        confidence, answers = self.probabilities(logits).max(dim=1)
        return confidence, answers.int()

    def format_label(self, answer: np.ndarray) -> str:
        return self.classes[int(answer)]

    def prediction_columns(self, logits: Tensor) -> dict[str, list]:
        confidence, answers = self.decide(logits)
        return {"label": [self.classes[answer] for answer in answers.tolist()], "confidence": confidence.tolist()}

    @staticmethod
    def score(targets: np.ndarray, answers: np.ndarray, confidence: np.ndarray, sample: int | None = None) -> Scores:
        correct = answers == targets
        counts, hits = np.bincount(targets), np.bincount(targets, correct)
        by_class = {int(label): float(hits[label] / counts[label]) for label in np.flatnonzero(counts)}
        error = calibration_error(correct[:sample], confidence[:sample])
        return Scores(correct[:sample], by_class, error, confidence * ~correct)

    def per_image_score(self, logits: Tensor, targets: Tensor) -> np.ndarray:
        return (logits.argmax(dim=1) == targets).numpy()

    def fit(self, rows: Rows, head: Head, seed: int) -> Fit:
        return fit_softmax(rows, len(self.classes))

    def calibrate(self, layer: nn.Linear, logits: Tensor, targets: Tensor) -> Fit:
        scale_temperature(layer, logits, targets)
        accuracy = float(self.per_image_score(logits, targets).mean()) if len(targets) else None
        return Fit(layer, None, layer.in_features, accuracy)

    def result(self, probe: Probe, fit: Fit, label_shares: Sequence[float], **shared: Any) -> SingleLabelResult:
        logits, targets = probe.logits(fit.layer, probe.splits.test)
        truth, ranked = targets.numpy(), logits.topk(min(5, len(self.classes)), dim=1).indices.numpy()
        confusion = np.zeros((len(self.classes),) * 2, int)
        np.add.at(confusion, (truth, ranked[:, 0]), 1)
        counts = np.column_stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)]).tolist()
        budgets = {share: round(share * len(probe.splits.train)) for share in label_shares}
        return SingleLabelResult(
            **shared,
            macro_accuracy=float(np.mean([hits / actual for hits, actual, _ in counts if actual])),
            top5_accuracy=float((ranked == truth[:, None]).any(axis=1).mean()),
            knn_accuracy=probe.knn_accuracy(),
            features_used=fit.width,
            per_class={name: _class_scores(*each) for name, each in zip(self.classes, counts, strict=True)},
            confusion=confusion.tolist(),
            few_labels=[FewLabels(s, *probe.with_few_labels(n)) for s, n in budgets.items() if n >= len(self.classes)],
        )


def _class_scores(hits: int, actual: int, predicted: int) -> ClassScores:
    ratios = (hits, predicted), (hits, actual), (2 * hits, actual + predicted)
    return ClassScores(actual, *(above / below if below else None for above, below in ratios))
