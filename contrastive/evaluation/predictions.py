"""Scoring a classifier on a suite. Every figure of a report is computed from these predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from contrastive.errors import UserError
from contrastive.evaluation.features import in_batches
from contrastive.evaluation.marking import Marks, mark
from contrastive.evaluation.subject import Subject
from contrastive.evaluation.suites import SEVERITIES, Suite


@dataclass(frozen=True)
class Predictions:
    """For N images and P perturbations.

    Attributes:
        names: The perturbations (P,).
        labels: The true classes (N,).
        clean, clean_confidence: The predicted class of each clean image (N,), and its probability.
        perturbed, confidence: The same for each perturbation and severity (P, 5, N).

    For multi-label data each array but `names` has a last axis of labels: targets, decisions and probabilities.
    """

    names: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    clean_confidence: np.ndarray
    perturbed: np.ndarray
    confidence: np.ndarray

    @cached_property
    def clean_marks(self) -> Marks:
        return mark(self.labels, self.clean, self.clean_confidence)

    @cached_property
    def marks(self) -> dict[str, list[Marks]]:
        """By perturbation, then by severity."""
        rows = zip(self.names.tolist(), self.perturbed, self.confidence, strict=True)
        return {name: [mark(self.labels, *pair) for pair in zip(*row, strict=True)] for name, *row in rows}

    def credit(self, names: list[str]) -> np.ndarray:
        """Each image's credit under some perturbations: (len(names), 5, N)."""
        return np.array([[marks.credit for marks in self.marks[name]] for name in names])

    def flips(self, names: list[str]) -> np.ndarray:
        """Whether each answer under some perturbations differs from that for the clean image: (len(names), 5, N)."""
        differs = self.perturbed[[self.names.tolist().index(name) for name in names]] != self.clean
        return differs.reshape(*differs.shape[:3], -1).any(axis=3)


def predict_suite(subject: Subject, suite: Suite, progress: Callable[[float], None] | None = None) -> Predictions:
    """Predict every version of every image, holding one version of one batch at a time."""
    versions = [(make, severity) for make in suite.perturbations.values() for severity in SEVERITIES]
    count, accelerator = len(suite.numbers), subject.accelerator
    labels = subject.truth(suite.images, suite.numbers)

    def predict(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = suite.batch(subject, positions)
        best = [batch.subject.answers(batch.pixels / 255)]
        for done, (make, severity) in enumerate(versions, 1):
            best.append(batch.subject.answers(make(batch, severity)))
            if progress:
                progress(
                    min(1, (positions[0] + len(positions) * accelerator.num_processes * done / len(versions)) / count)
                )
        confidence, predicted = (torch.stack(column).cpu() for column in zip(*best, strict=True))
        return (predicted if subject.multi_label else predicted.int()).numpy(), confidence.numpy()

    with torch.no_grad(), accelerator.autocast():
        batches = in_batches(predict, count, subject.batch_size, accelerator)
    predicted, confidence = (np.concatenate(column, axis=1) for column in zip(*batches, strict=True))
    if not np.isfinite(confidence).all():
        raise UserError("the model gives non-finite logits for some images")
    shape = (len(suite.perturbations), len(SEVERITIES), *labels.shape)
    names = np.array(list(suite.perturbations), str)
    return Predictions(
        names, labels, predicted[0], confidence[0], predicted[1:].reshape(shape), confidence[1:].reshape(shape)
    )
