"""The linear probe: a head on frozen features, and its scores on the test images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator

from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.evaluation.features import extract_features
from contrastive.evaluation.knn import knn_accuracy
from contrastive.evaluation.logistic import Fit, fit_head
from contrastive.evaluation.statistics import Interval, macro_accuracy, wilson
from contrastive.hardware import on_main
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder


@dataclass(frozen=True)
class ClassScores:
    """One class's test scores. A ratio with nothing below the line is None."""

    images: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class ProbeResult:
    """The content of `probe.json`; docs/outputs.md describes each field."""

    accuracy: float
    accuracy_interval: Interval
    macro_accuracy: float
    top5_accuracy: float
    knn_accuracy: float
    classes: list[str]
    train_images: int
    validation_images: int
    test_images: int
    penalty: float
    features_used: int
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    test_copies_dropped: int
    test_images_pretrained_on: int = 0
    untrained_accuracy: float | None = None


def probe_classes(images: ImageSet, splits: Splits) -> list[str]:
    """The classes that a probe would learn. Raises if the splits do not allow one."""
    if not len(splits.train):
        raise UserError(f"{images.name} has no labels to learn: it needs a folder for each of two or more classes")
    if not len(splits.test):
        cause = "all are copies of training images" if splits.copies else "a class needs two different images or more"
        raise UserError(f"{images.name} leaves no test images: {cause}")
    classes = [images.classes[label] for label in np.unique(images.labels[splits.train])]
    images.labels_among(classes, np.concatenate([splits.validation, splits.test]))
    return classes


class Probe:
    """A head fitted on `encoder`, which is left as it is. Each image's features are computed once."""

    def __init__(
        self,
        encoder: Encoder,
        images: ImageSet,
        splits: Splits,
        accelerator: Accelerator,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self.splits, self.accelerator = splits, accelerator
        classes = probe_classes(images, splits)
        numbers = np.unique(np.concatenate([splits.train, splits.validation, splits.test]))
        self.features = extract_features(encoder, images, numbers, accelerator, progress)
        self.labels = torch.as_tensor(images.labels_among(classes, numbers))
        self.train, validation, self.test = (
            torch.as_tensor(np.isin(numbers, part)) for part in (splits.train, splits.validation, splits.test)
        )

        def fit() -> Fit:
            features, labels, *rows = (
                each.to(accelerator.device) for each in (self.features, self.labels, self.train, validation)
            )
            fitted = fit_head(
                features, labels, len(classes), rows[0], rows[1], sorted({encoder.map_width, encoder.width})
            )
            return fitted._replace(head=fitted.head.cpu())

        self.fit = on_main(accelerator, fit)
        self.classifier = Classifier(encoder, self.fit.head, classes)
        self.truth = self.labels[self.test].numpy()
        self.ranked = self.fit.head(self.features[self.test].float()).topk(min(5, len(classes)), dim=1).indices.numpy()
        self.correct = self.ranked[:, 0] == self.truth
        self.accuracy = float(self.correct.mean())

    def result(self) -> ProbeResult:
        """All scores on the test images."""
        classes, pooled = self.classifier.classes, self.features[:, : self.classifier.encoder.map_width]
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (self.truth, self.ranked[:, 0]), 1)
        neighbours = (
            each[rows].to(self.accelerator.device) for rows in (self.train, self.test) for each in (pooled, self.labels)
        )
        return ProbeResult(
            accuracy=self.accuracy,
            accuracy_interval=wilson(self.correct),
            macro_accuracy=macro_accuracy(self.correct, self.truth),
            top5_accuracy=float((self.ranked == self.truth[:, None]).any(axis=1).mean()),
            knn_accuracy=on_main(self.accelerator, lambda: knn_accuracy(*neighbours)),
            classes=classes,
            train_images=len(self.splits.train),
            validation_images=len(self.splits.validation),
            test_images=len(self.splits.test),
            penalty=self.fit.penalty,
            features_used=self.fit.width,
            per_class={name: _class_scores(confusion, number) for number, name in enumerate(classes)},
            confusion=confusion.tolist(),
            test_copies_dropped=self.splits.copies,
        )


def validation_knn(encoder: Encoder, images: ImageSet, splits: Splits, accelerator: Accelerator) -> dict[str, float]:
    """A quick check during training: kNN accuracy on some validation images, if there are any."""
    if not len(splits.validation):
        return {}
    random = np.random.default_rng(0)
    known = random.permutation(np.setdiff1d(splits.train, splits.validation))[:3000]
    numbers = np.concatenate([known, random.permutation(splits.validation)[:1000]])
    features, labels = extract_features(encoder, images, numbers, accelerator), torch.as_tensor(images.labels[numbers])
    features, cut = features[:, : encoder.map_width], len(known)
    return {"knn_accuracy": knn_accuracy(features[:cut], labels[:cut], features[cut:], labels[cut:])}


def _class_scores(confusion: np.ndarray, number: int) -> ClassScores:
    hits, actual, predicted = (
        int(n) for n in (confusion[number, number], confusion[number].sum(), confusion[:, number].sum())
    )
    return ClassScores(
        images=actual,
        precision=hits / predicted if predicted else None,
        recall=hits / actual if actual else None,
        f1=2 * hits / (actual + predicted) if actual + predicted else None,
    )
