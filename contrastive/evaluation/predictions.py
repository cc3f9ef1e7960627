"""Scoring a classifier on a suite. Every figure of a report is computed from these predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from contrastive.errors import UserError
from contrastive.evaluation.features import in_batches
from contrastive.evaluation.marking import Marks, mark
from contrastive.evaluation.subject import Subject
from contrastive.evaluation.suites import GROUPS, SEVERITIES, Suite

_WHOLE = "whole_"
_BATCH_PIXELS = 2**23


@dataclass(frozen=True)
class Predictions:
    """For N images and P perturbations.

    Attributes:
        names: The perturbations (P,).
        labels: The true classes (N,).
        clean, clean_confidence: The predicted class of each clean image (N,), and its probability.
        perturbed, confidence: The same for each perturbation and severity (P, 5, N).
        sample_size: The images, at the start, that have the classes in proportion; by default all.
        whole: The predictions for all clean test images, of which these are a sample.

    For multi-label data each array but `names` has a last axis of labels: targets, decisions and probabilities.
    """

    names: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    clean_confidence: np.ndarray
    perturbed: np.ndarray
    confidence: np.ndarray
    sample_size: int | None = None
    whole: Predictions | None = None

    def as_arrays(self) -> dict[str, Any]:
        arrays = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}
        if whole := arrays.pop("whole", None):
            arrays |= {_WHOLE + name: value for name, value in whole.as_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Predictions:
        whole = {name.removeprefix(_WHOLE): value for name, value in arrays.items() if name.startswith(_WHOLE)}
        own = {name: value for name, value in arrays.items() if not name.startswith(_WHOLE)}
        return cls(**own, whole=cls.from_arrays(whole) if whole else None)

    @cached_property
    def clean_marks(self) -> Marks:
        return mark(self.labels, self.clean, self.clean_confidence, self.sample_size)

    @cached_property
    def marks(self) -> dict[str, list[Marks]]:
        """By perturbation, then by severity."""
        rows = zip(self.names.tolist(), self.perturbed, self.confidence, strict=True)
        return {
            name: [mark(self.labels, said, sure, self.sample_size) for said, sure in zip(*row, strict=True)]
            for name, *row in rows
        }

    def credit(self, names: list[str]) -> np.ndarray:
        """Each image's credit under some perturbations: (len(names), 5, N)."""
        return np.array([[marks.credit for marks in self.marks[name]] for name in names])

    def flips(self, names: list[str]) -> np.ndarray:
        """Whether each answer under some perturbations differs from that for the clean image: (len(names), 5, N)."""
        differs = self.perturbed[[self.names.tolist().index(name) for name in names]] != self.clean
        return differs.reshape(*differs.shape[:3], -1).any(axis=3)[..., : self.sample_size]


def predict_suite(
    subjects: Sequence[Subject], suite: Suite, progress: Callable[[float], None] | None = None
) -> list[Predictions]:
    """Predict every version of every image, holding one version of one batch at a time.

    Subjects after the first are only there to compare with, and see the same standard corruptions alone.
    """
    versions = [(name, severity) for name in suite.perturbations for severity in SEVERITIES]
    count, accelerator = len(suite.numbers), subjects[0].accelerator
    standard = [name for name in suite.perturbations if name in GROUPS["standard"]]
    names = [list(suite.perturbations), *[standard] * (len(subjects) - 1)]

    def predict(positions: np.ndarray) -> list[list[np.ndarray]]:
        batch = suite.batch(subjects[0], positions)
        bound = [subject.beside(tuple(batch.subject.depth)) for subject in subjects]
        answers = [[subject.answers(batch.pixels)] for subject in bound]
        for done, (name, severity) in enumerate(versions, 1):
            images = suite.perturbations[name](batch, severity)
            for subject, own, wanted in zip(bound, answers, names, strict=True):
                if name in wanted:
                    own.append(subject.answers(images))
            if progress:
                share = len(positions) * accelerator.num_processes * done / len(versions)
                progress(min(1, (positions[0] + share) / count))
        return [[torch.stack(column).cpu().numpy() for column in zip(*own, strict=True)] for own in answers]

    batch_size = min(subjects[0].batch_size, _BATCH_PIXELS // suite.images.size**2 or 1)
    with torch.no_grad(), accelerator.autocast():
        batches = in_batches(predict, count, batch_size, accelerator)
    return [
        _collected(subject, suite, own, parts) for subject, own, *parts in zip(subjects, names, *batches, strict=True)
    ]


def _collected(subject: Subject, suite: Suite, names: list[str], batches: list[list[np.ndarray]]) -> Predictions:
    """From each batch's confidences and answers (versions, n), of which the clean ones come first."""
    confidence, predicted = (np.concatenate(column, axis=1) for column in zip(*batches, strict=True))
    if not np.isfinite(confidence).all():
        raise UserError("the model gives non-finite logits for some images")
    labels = subject.truth(suite.images, suite.numbers)
    predicted, shape = (
        predicted.astype(bool if subject.multi_label else np.int32),
        (len(names), len(SEVERITIES), *labels.shape),
    )
    perturbed = predicted[1:].reshape(shape), confidence[1:].reshape(shape)
    return Predictions(np.array(names, str), labels, predicted[0], confidence[0], *perturbed, suite.sample_size)
