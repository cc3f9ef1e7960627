"""Any number of labels for an image: a sigmoid for each, scored by mean average precision."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.config.probe import HeadKind
from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.data.readers.label_cells import join_list
from contrastive.data.splits import Splits, rare_class_images, stratified_sample
from contrastive.errors import UserError
from contrastive.probing.fitting import Fit, Head, Rows
from contrastive.probing.statistics import Estimate, Interval, calibration_error
from contrastive.probing.tasks.average_precision import average_precision, scorable, tally
from contrastive.probing.tasks.sigmoid_regression import fit_sigmoid, platt_scaled
from contrastive.probing.tasks.task import ProbeResult, Scores, Task

if TYPE_CHECKING:
    from contrastive.probing.probe import Probe


@dataclass(frozen=True)
class Rates:
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, precision: float, recall: float) -> Rates:
        return cls(float(precision), float(recall), float(2 * precision * recall / (precision + recall or 1)))


@dataclass(frozen=True)
class LabelScores:
    """One label's test scores, at its threshold. They are None if no test image has it, or none lacks it."""

    images: int
    threshold: float
    average_precision: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


@dataclass(frozen=True, kw_only=True)
class MultiLabelResult(ProbeResult):
    mean_average_precision: float
    mean_average_precision_interval: Interval
    mean_average_precision_with_copies: float | None
    validation_mean_average_precision: float | None
    starting_mean_average_precision: float | None = None
    untrained_mean_average_precision: float | None = None
    teacher_mean_average_precision: float | None = None
    per_class_mean: Rates
    overall: Rates
    head: HeadKind
    per_class: dict[str, LabelScores]

    def headline(self) -> tuple[str, dict[str, float | Estimate | None]]:
        means, names = {"Per-class mean": self.per_class_mean, "Overall": self.overall}, ("precision", "recall", "F1")
        return f"Multi-label probe ({self.head})", {
            "mAP": Estimate(self.mean_average_precision, *self.mean_average_precision_interval),
            "mAP with duplicates": self.mean_average_precision_with_copies,
            "mAP of the starting weights": self.starting_mean_average_precision,
            "mAP of the teacher": self.teacher_mean_average_precision,
            **{f"{kind} {name}": getattr(rates, name.lower()) for kind, rates in means.items() for name in names},
        }

    def logged(self) -> dict[str, float | list[dict[str, Any]]]:
        means = {"per_class": self.per_class_mean, "overall": self.overall}
        return {f"{kind}_{name}": value for kind, rates in means.items() for name, value in asdict(rates).items()}

    def label_table(self) -> list[tuple]:
        return [(name, *astuple(scores)) for name, scores in self.per_class.items()]


class MultiLabel(Task):
    measure, key = "mAP", "mean_average_precision"
    noun = "classes, any number to an image"
    verdict = "has an mAP of {} on"
    note = "Images have several labels, so every score is a mean average precision (mAP)."
    decision_rule = "A label is present if the sigmoid of its logit is above its threshold in the metadata"

    def targets(self, images: Manifest, indices: np.ndarray) -> np.ndarray:
        """In data with one class for each image, that counts as its only label."""
        own = images.targets[indices]
        own = own if own.ndim > 1 else own[:, None] == np.arange(len(images.classes))
        places = [images.classes.index(name) if name in images.classes else -1 for name in self.classes]
        return np.pad(own.astype(np.int8), ((0, 0), (0, 1)), constant_values=NO_LABEL)[:, places]

    def check(self, images: Manifest, splits: Splits, head: HeadKind) -> dict[str, list[str]]:
        unscored = list(compress(self.classes, ~self._scorable(images, splits.test)))
        return {
            "Left out, as no training image has them": sorted({*images.classes} - {*self.classes}),
            "Not scored, as no test image has them, or none lacks them": unscored,
        }

    def sample(self, images: Manifest, test: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, int]:
        sample = stratified_sample(images, test, count, seed)
        indices = np.concatenate([sample, rare_class_images(images, test, sample, 1)])
        self._scorable(images, indices)
        return indices, len(indices)

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """Smoothing moves the targets towards the batch's share of positives, which keeps rare labels rare."""
        present, known = (targets == 1).float(), (targets >= 0).float()
        smoothed = present.lerp(present.mean(), smoothing)
        return F.binary_cross_entropy_with_logits(logits, smoothed, known, reduction="sum") / len(logits)

    def attack_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = targets >= 0
        return F.binary_cross_entropy_with_logits(logits, targets.float(), known, reduction="sum"), known.any(dim=1)

    def evidence(self, weights: Tensor, targets: Tensor) -> Tensor:
        return (targets == 1).to(weights.dtype) @ weights

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def soft_targets(self, targets: Tensor) -> Tensor:
        return targets.float()

    def decide(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(logits)
        return probabilities, probabilities > torch.as_tensor(self.thresholds, device=logits.device)

    def format_label(self, answer: np.ndarray) -> str:
        return ", ".join(compress(self.classes, answer == 1)) or "no label"

    def prediction_columns(self, logits: Tensor) -> dict[str, list]:
        """The confidence is that of the least sure decision."""
        probabilities, answers = self.decide(logits)
        return {
            "label": [join_list(list(compress(self.classes, answer)), self.classes) for answer in answers.tolist()],
            "confidence": probabilities.where(answers, 1 - probabilities).amin(dim=1).tolist(),
            **{f"p({name})": each for name, each in zip(self.classes, probabilities.T.tolist(), strict=True)},
        }

    @staticmethod
    def score(targets: np.ndarray, answers: np.ndarray, confidence: np.ndarray, sample: int | None = None) -> Scores:
        known, ranking = targets >= 0, average_precision(confidence, targets)
        mistakes = (np.where(answers, confidence, 1 - confidence) * (known & (answers != targets))).max(axis=1)
        error = calibration_error(targets[known], confidence[known])
        return Scores(ranking.per_image_score, ranking.by_label, error, mistakes)

    def per_image_score(self, logits: Tensor, targets: Tensor) -> np.ndarray:
        return average_precision(logits.numpy(), targets.numpy()).per_image_score

    def fit(self, rows: Rows, head: Head, seed: int) -> Fit:
        return fit_sigmoid(rows, head, seed)

    def calibrate(self, layer: nn.Linear, logits: Tensor, targets: Tensor) -> Fit:
        return platt_scaled(layer, logits, targets)

    def result(self, probe: Probe, fit: Fit, label_shares: Sequence[float], **shared: Any) -> MultiLabelResult:
        """The means leave out the labels that no test image has, or none lacks."""
        assert fit.thresholds
        logits, targets = probe.logits(fit.layer, probe.splits.test)
        by_label = average_precision(logits.numpy(), targets.numpy()).by_label
        hits, said, present = tally(logits.sigmoid().numpy() > fit.thresholds, targets.numpy())
        precision, recall = hits / np.maximum(said, 1), hits / np.maximum(present, 1)
        scored = {n: (value, *astuple(Rates.of(precision[n], recall[n]))) for n, value in by_label.items()}
        rows = [LabelScores(int(present[n]), cut, *scored.get(n, ())) for n, cut in enumerate(fit.thresholds)]
        return MultiLabelResult(
            **shared,
            per_class_mean=Rates.of(precision[list(scored)].mean(), recall[list(scored)].mean()),
            overall=Rates.of(hits.sum() / max(1, said.sum()), hits.sum() / present.sum()),
            head=probe.head.kind,
            per_class=dict(zip(self.classes, rows, strict=True)),
        )

    def _scorable(self, images: Manifest, indices: np.ndarray) -> np.ndarray:
        if not (labels := scorable(self.targets(images, indices))).any():
            raise UserError(
                f"no label that is learnt is present in some test images of {images.name} and absent in some"
            )
        return labels
