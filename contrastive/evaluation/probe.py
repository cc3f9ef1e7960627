"""The linear probe: a head on frozen features, and its scores on the test images."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits, folds, label_budget, validation_share
from contrastive.errors import UserError
from contrastive.evaluation.features import extract_features
from contrastive.evaluation.knn import knn_accuracy
from contrastive.evaluation.logistic import Fit, fit_head
from contrastive.evaluation.ranking import average_precision, scorable
from contrastive.evaluation.statistics import Estimate, Interval, interval, macro_accuracy
from contrastive.hardware import on_main
from contrastive.models.interface import ImageEncoder

_USUAL_VIEWS = 20_000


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


@dataclass(frozen=True)
class ProbeResult:
    """The content of `probe.json`; docs/outputs.md describes each field."""

    accuracy: float
    accuracy_interval: Interval
    macro_accuracy: float
    top5_accuracy: float
    knn_accuracy: float
    validation_accuracy: float | None
    classes: list[str]
    train_images: int
    validation_images: int
    test_images: int
    penalty: float | None
    features_used: int
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    test_copies_dropped: int
    test_images_pretrained_on: int = 0
    accuracy_with_copies: float | None = None
    starting_weights: str | None = None
    starting_accuracy: float | None = None
    gain_over_start: Estimate | None = None
    untrained_accuracy: float | None = None
    kept_start: bool = False
    few_labels: list[FewLabels] = field(default_factory=list)


def probe_classes(images: ImageSet, splits: Splits) -> list[str]:
    """The classes that a probe would learn. Raises if the splits do not allow one."""
    if not len(splits.train):
        raise UserError(f"{images.name} has no labels to learn: it needs labelled images of two classes or more")
    if not len(splits.test):
        cause = (
            "all are copies of training images"
            if len(splits.left_out)
            else "a class needs two different images, or groups"
        )
        raise UserError(f"{images.name} leaves no test images: {cause}")
    classes = list(images.classes_of(splits.train))
    if images.targets is None:
        images.labels_among(classes, np.concatenate([splits.validation, splits.test, splits.left_out]))
    elif not scorable(images.targets_among(classes, splits.test)).any():
        raise UserError(
            f"no label of {images.name}'s training images is present in some test images and absent in some"
        )
    return classes


class LabelledFeatures:
    """The labelled images' features, computed once, to fit and score heads on. `encoder` is left as it is.

    Args:
        neighbours: If no head is to be fitted, encode only about this many training images, for the kNN score.
    """

    def __init__(
        self,
        encoder: ImageEncoder,
        images: ImageSet,
        splits: Splits,
        accelerator: Accelerator,
        progress: Callable[[float], None] | None = None,
        neighbours: int | None = None,
    ) -> None:
        self.encoder, self.images, self.splits, self.accelerator = encoder, images, splits, accelerator
        self.classes = probe_classes(images, splits)
        self.known = label_budget(images, splits.train, neighbours) if neighbours else splits.train
        self.with_copies = np.union1d(splits.test, splits.left_out) if splits.given and len(splits.left_out) else None
        tested = splits.test if self.with_copies is None else self.with_copies
        self.numbers = np.unique(np.concatenate([self.known, splits.validation, tested]))
        self.features = extract_features(encoder, images, self.numbers, accelerator, progress)
        self.truth = images.labels_among if images.targets is None else images.targets_among
        self.labels = torch.as_tensor(self.truth(self.classes, self.numbers))
        self.clean = len(self.numbers)

    def add_views(
        self, augment: nn.Module, count: int | None = None, progress: Callable[[float], None] | None = None
    ) -> None:
        """Give every later fit `count` augmented views of each of its images as well; by default one, up to a limit."""
        if count == 0:
            return
        numbers = np.random.default_rng(0).permutation(np.tile(self.splits.train, count or 1))  # Mixes the occluders.
        numbers, augment = numbers if count else numbers[:_USUAL_VIEWS], augment.to(self.accelerator.device)
        views = extract_features(self.encoder, self.images, numbers, self.accelerator, progress, augment)
        self.numbers, self.features = np.concatenate([self.numbers, numbers]), torch.cat([self.features, views])
        self.labels = torch.as_tensor(self.truth(self.classes, self.numbers))

    def fit(self, train: np.ndarray | None = None) -> Fit:
        """A calibrated head for all training images; or a plain one for `train`, which supplies its own validation."""
        widths = sorted({self.encoder.map_width, self.encoder.width})
        if train is not None:
            return self._fit(train, validation_share(self.images, train), widths)
        count = min(max(2400 // len(self.splits.train), 5), 20)  # With few labels, a fit without a fifth is much worse.
        return self._fit(self.splits.train, self.splits.validation, widths, folds(self.images, self.numbers, count))

    def fit_pooled(self) -> Fit:
        """A head on the features that training acts on, which has seen no validation image."""
        splits = self.splits
        return self._fit(np.setdiff1d(splits.train, splits.validation), splits.validation, [self.encoder.map_width])

    def _fit(self, train: np.ndarray, validation: np.ndarray, widths: list[int], fold: np.ndarray | None = None) -> Fit:
        def work() -> Fit:
            device = self.accelerator.device
            rows = [torch.as_tensor(np.isin(self.numbers, part), device=device) for part in (train, validation)]
            features, labels = self.features.to(device), self.labels.to(device)
            by_row = None if fold is None else torch.as_tensor(fold, device=device)
            fitted = fit_head(features, labels, len(self.classes), rows[0], rows[1], widths, self.clean, by_row)
            return fitted._replace(head=fitted.head.cpu())

        return on_main(self.accelerator, work)

    def credit(self, head: nn.Linear, numbers: np.ndarray | None = None) -> np.ndarray:
        """For each test image, or each of `numbers`, a figure whose mean is the head's accuracy or mAP."""
        features, labels = self.of(self.splits.test if numbers is None else numbers)
        logits = head(features.float())
        if self.images.targets is None:
            return (logits.argmax(dim=1) == labels).numpy()
        return average_precision(logits.numpy(), labels.numpy()).credit

    def accuracy(self, head: nn.Linear, numbers: np.ndarray | None = None) -> float:
        return float(self.credit(head, numbers).mean())

    def few_labels(self) -> list[FewLabels]:
        """Test accuracies with 1% and 10% of the labels, where that is at least one image for each class."""
        scores = []
        for share in (0.01, 0.1):
            if (count := round(share * len(self.splits.train))) >= len(self.classes):
                train = label_budget(self.images, self.splits.train, count)
                scores.append(FewLabels(share, len(train), self.accuracy(self.fit(train).head)))
        return scores

    def scores(self, head: nn.Linear | Fit) -> ProbeResult:
        """All scores on the test images, of a fit or of a head that was trained on no validation image."""
        splits, classes, width = self.splits, self.classes, self.encoder.map_width
        if isinstance(head, Fit):
            head, penalty, used, validated = head
        else:
            penalty, used = None, width
            validated = self.accuracy(head, splits.validation) if len(splits.validation) else None
        features, labels = self.of(splits.test)
        truth, ranked = labels.numpy(), head(features.float()).topk(min(5, len(classes)), dim=1).indices.numpy()
        correct, confusion = ranked[:, 0] == truth, np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (truth, ranked[:, 0]), 1)
        neighbours = (
            each.to(self.accelerator.device) for part in (self.known, splits.test) for each in self.of(part, width)
        )
        return ProbeResult(
            accuracy=float(correct.mean()),
            accuracy_interval=interval(correct),
            macro_accuracy=macro_accuracy(correct, truth),
            top5_accuracy=float((ranked == truth[:, None]).any(axis=1).mean()),
            knn_accuracy=on_main(self.accelerator, lambda: knn_accuracy(*neighbours)),
            validation_accuracy=validated,
            classes=classes,
            train_images=len(splits.train),
            validation_images=len(splits.validation),
            test_images=len(splits.test),
            penalty=penalty,
            features_used=used,
            per_class={name: _class_scores(confusion, number) for number, name in enumerate(classes)},
            confusion=confusion.tolist(),
            test_copies_dropped=len(splits.left_out),
            accuracy_with_copies=None if self.with_copies is None else self.accuracy(head, self.with_copies),
        )

    def of(self, numbers: np.ndarray, width: int | None = None) -> tuple[Tensor, Tensor]:
        """The leading features and the labels of some images as they are."""
        rows = np.searchsorted(self.numbers[: self.clean], numbers)
        return self.features[rows, :width], self.labels[rows]


def validation_knn(
    encoder: ImageEncoder, images: ImageSet, splits: Splits, accelerator: Accelerator
) -> dict[str, float]:
    """A quick check during training: kNN accuracy on some validation images, if they have one label each."""
    if not len(splits.validation) or images.targets is not None:
        return {}
    random = np.random.default_rng(0)
    known = random.permutation(np.setdiff1d(splits.train, splits.validation))[:3000]
    numbers = np.concatenate([known, random.permutation(splits.validation)[:1000]])
    features, labels = extract_features(encoder, images, numbers, accelerator), torch.as_tensor(images.labels[numbers])
    features, cut = features[:, : encoder.map_width], len(known)
    accuracy = knn_accuracy(features[:cut], labels[:cut], features[cut:], labels[cut:])
    return {"knn_accuracy": accuracy, "knn_images": len(numbers) - cut}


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
