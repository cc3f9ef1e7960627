"""Scoring a classifier on a suite. Every figure of a report is computed from these predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from contrastive.config.report import GROUPS
from contrastive.console import progress_bar
from contrastive.errors import UserError
from contrastive.probing.features import in_batches, inference_batch
from contrastive.probing.tasks import task_type
from contrastive.probing.tasks.task import Scores
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.suites import MIXED, SEVERITIES, Suite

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
    def clean_scores(self) -> Scores:
        return self._score(self.clean, self.clean_confidence)

    @cached_property
    def scores(self) -> dict[str, list[Scores]]:
        """By perturbation, then by severity."""
        rows = zip(self.names.tolist(), self.perturbed, self.confidence, strict=True)
        return {name: list(map(self._score, *row, strict=True)) for name, *row in rows}

    def _score(self, answers: np.ndarray, confidence: np.ndarray) -> Scores:
        return task_type(self.labels).score(self.labels, answers, confidence, self.sample_size)

    def per_image_score(self, names: list[str]) -> np.ndarray:
        """Each image's score under some perturbations: (len(names), 5, N)."""
        return np.array([[each.per_image for each in self.scores[name]] for name in names])

    def flips(self, names: list[str]) -> np.ndarray:
        """Whether each answer under some perturbations differs from that for the clean image: (len(names), 5, N)."""
        differs = self.perturbed[[self.names.tolist().index(name) for name in names]] != self.clean
        return differs.reshape(*differs.shape[:3], -1).any(axis=3)[..., : self.sample_size]


def predict_suite(models: Sequence[ModelUnderTest], suite: Suite) -> list[Predictions]:
    """Predict every version of every image, holding one version of one batch at a time.

    Models after the first are only there to compare with, and see the same standard corruptions alone.
    """
    versions = [(name, severity) for name in suite.perturbations for severity in SEVERITIES]
    count, accelerator = len(suite.indices), models[0].accelerator
    standard = [name for name in suite.perturbations if name in (*GROUPS["standard"], MIXED)]
    names = [list(suite.perturbations), *[standard] * (len(models) - 1)]

    def predict(positions: np.ndarray) -> list[list[np.ndarray]]:
        batch = suite.batch(models[0], positions)
        bound = [model.with_extra_channels(batch.model.extra_channels) for model in models]
        answers = [[model.task.decide(model.logits(batch.pixels))] for model in bound]
        for done, (name, severity) in enumerate(versions, 1):
            images = suite.perturbations[name](batch, severity)
            for model, own, wanted in zip(bound, answers, names, strict=True):
                if name in wanted:
                    own.append(model.task.decide(model.logits(images)))
            advance(min(1, (positions[0] + len(positions) * accelerator.num_processes * done / len(versions)) / count))
        return [[torch.stack(column).cpu().numpy() for column in zip(*own, strict=True)] for own in answers]

    usual = inference_batch(models[0].input.image_size, accelerator.device)
    batch_size = min(usual, _BATCH_PIXELS // suite.images.size**2 or 1)
    with torch.no_grad(), accelerator.autocast(), progress_bar("Scoring" if versions else "") as advance:
        batches = in_batches(predict, count, batch_size, "" if versions else "Scoring clean images")
    return [_collected(model, suite, own, parts) for model, own, *parts in zip(models, names, *batches, strict=True)]


def _collected(model: ModelUnderTest, suite: Suite, names: list[str], batches: list[list[np.ndarray]]) -> Predictions:
    """From each batch's confidences and answers (versions, n), of which the clean ones come first."""
    confidence, predicted = (np.concatenate(column, axis=1) for column in zip(*batches, strict=True))
    if not np.isfinite(confidence).all():
        raise UserError("the model gives non-finite logits for some images")
    labels = model.task.targets(suite.images, suite.indices)
    shape = (len(names), len(SEVERITIES), *labels.shape)
    perturbed = predicted[1:].reshape(shape), confidence[1:].reshape(shape)
    return Predictions(np.array(names, str), labels, predicted[0], confidence[0], *perturbed, suite.sample_size)
