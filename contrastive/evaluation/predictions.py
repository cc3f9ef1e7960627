"""Scoring a classifier on a suite. Every figure of a report is computed from these predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from contrastive.errors import UserError
from contrastive.evaluation.features import in_batches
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
    """

    names: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    clean_confidence: np.ndarray
    perturbed: np.ndarray
    confidence: np.ndarray

    @cached_property
    def clean_correct(self) -> np.ndarray:
        return self.clean == self.labels

    def rows(self, names: list[str]) -> list[int]:
        """Where some perturbations are in the arrays."""
        return [self.names.tolist().index(name) for name in names]

    def correct(self, names: list[str]) -> np.ndarray:
        """Whether each prediction under some perturbations is right: (len(names), 5, N)."""
        return self.perturbed[self.rows(names)] == self.labels


def predict_suite(subject: Subject, suite: Suite, progress: Callable[[float], None] | None = None) -> Predictions:
    """Predict every version of every image, holding one version of one batch at a time."""
    versions = [(make, severity) for make in suite.perturbations.values() for severity in SEVERITIES]
    count, accelerator = len(suite.numbers), subject.accelerator
    labels = suite.images.labels_among(subject.classes, suite.numbers)

    def predict(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = suite.batch(subject, positions)
        best = [subject.probabilities(batch.pixels / 255).max(dim=1)]
        for done, (make, severity) in enumerate(versions, 1):
            best.append(subject.probabilities(make(batch, severity)).max(dim=1))
            if progress:
                progress(
                    min(1, (positions[0] + len(positions) * accelerator.num_processes * done / len(versions)) / count)
                )
        confidence, predicted = (torch.stack(column).cpu() for column in zip(*best, strict=True))
        return predicted.int().numpy(), confidence.numpy()

    with torch.no_grad(), accelerator.autocast():
        batches = in_batches(predict, count, subject.batch_size, accelerator)
    predicted, confidence = (np.concatenate(column, axis=1) for column in zip(*batches, strict=True))
    if not np.isfinite(confidence).all():
        raise UserError("the model gives non-finite logits for some images")
    shape = (len(suite.perturbations), len(SEVERITIES), count)
    names = np.array(list(suite.perturbations), str)
    return Predictions(
        names, labels, predicted[0], confidence[0], predicted[1:].reshape(shape), confidence[1:].reshape(shape)
    )
