"""The linear probe: a head on frozen features, and its scores on the test images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn

from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.evaluation.features import extract_features
from contrastive.evaluation.knn import knn_accuracy
from contrastive.evaluation.logistic import fit_head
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


def linear_probe(
    encoder: Encoder,
    images: ImageSet,
    splits: Splits,
    accelerator: Accelerator,
    progress: Callable[[float], None] | None = None,
) -> tuple[Classifier, ProbeResult]:
    """Fit and score a head on `encoder`, which is left as it is. Each image's features are computed once."""
    classes = probe_classes(images, splits)
    numbers = np.unique(np.concatenate([splits.train, splits.validation, splits.test]))
    all_features = extract_features(encoder, images, numbers, accelerator, progress)

    def fit_and_score() -> tuple[nn.Linear, ProbeResult]:
        device = accelerator.device
        features, labels = (
            all_features.to(device),
            torch.as_tensor(images.labels_among(classes, numbers), device=device),
        )
        train, validation, test = (
            torch.as_tensor(np.isin(numbers, part), device=device)
            for part in (splits.train, splits.validation, splits.test)
        )
        widths = sorted({encoder.map_width, encoder.width})
        head, penalty, width = fit_head(features, labels, len(classes), train, validation, widths)
        ranked = head(features[test].float()).topk(min(5, len(classes)), dim=1).indices.cpu().numpy()
        truth = labels[test].cpu().numpy()
        pooled = features[:, : encoder.map_width]
        hits = ranked == truth[:, None]
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (truth, ranked[:, 0]), 1)
        return head.cpu(), ProbeResult(
            accuracy=float(hits[:, 0].mean()),
            accuracy_interval=wilson(hits[:, 0]),
            macro_accuracy=macro_accuracy(hits[:, 0], truth),
            top5_accuracy=float(hits.any(axis=1).mean()),
            knn_accuracy=knn_accuracy(pooled[train], labels[train], pooled[test], labels[test]),
            classes=classes,
            train_images=len(splits.train),
            validation_images=len(splits.validation),
            test_images=len(splits.test),
            penalty=penalty,
            features_used=width,
            per_class={name: _class_scores(confusion, number) for number, name in enumerate(classes)},
            confusion=confusion.tolist(),
            test_copies_dropped=splits.copies,
        )

    head, result = on_main(accelerator, fit_and_score)
    return Classifier(encoder, head, classes), result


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
