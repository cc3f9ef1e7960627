"""The probe: a head on frozen features, and its scores on the test images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from contrastive.data.images import ImageSet
from contrastive.data.manifest import NO_LABEL
from contrastive.data.splits import Splits, folds, label_budget, validation_share
from contrastive.hardware import on_main
from contrastive.models.encoder import Encoder
from contrastive.probing.features import extract_features
from contrastive.probing.fitting import Fit, Head, PseudoLabels, Rows
from contrastive.probing.knn import knn_accuracy
from contrastive.probing.propagation import propagate
from contrastive.probing.statistics import interval
from contrastive.probing.tasks.task import ProbeResult, Task

_USUAL_VIEWS = 20_000


@dataclass
class Probe:
    """The labelled images' features, computed once, to fit and score heads on. `encoder` is left as it is.

    Attributes:
        neighbours: If no head is to be fitted, encode only about this many training images, for the kNN score.
        cached: Gives the features of some images, in place of the encoder.
    """

    encoder: Encoder
    images: ImageSet
    splits: Splits
    task: Task
    accelerator: Accelerator
    head: Head = field(default_factory=Head)
    neighbours: int | None = None
    cached: Callable[[np.ndarray], Tensor] | None = None

    def __post_init__(self) -> None:
        splits, self.widths = self.splits, sorted({self.encoder.map_width, self.encoder.width})
        self.known = label_budget(self.images, splits.train, self.neighbours) if self.neighbours else splits.train
        self.with_duplicates = (
            np.union1d(splits.test, splits.left_out) if splits.given and len(splits.left_out) else None
        )
        tested = splits.test if self.with_duplicates is None else self.with_duplicates
        self.indices = np.unique(np.concatenate([self.known, splits.validation, tested]))
        self.features = self.features_of(self.indices)
        self.clean = len(self.indices)

    def add_views(self, augment: nn.Module, count: int | None = None) -> None:
        """Give every later fit `count` augmented views of each of its images as well; by default one, up to a limit."""
        if count == 0:
            return
        indices = np.random.default_rng(0).permutation(np.tile(self.splits.train, count or 1))  # Mixes the occluders.
        indices = indices if count else indices[:_USUAL_VIEWS]
        views = self._encode(indices, augment)
        self.indices, self.features = np.concatenate([self.indices, indices]), torch.cat([self.features, views])

    def fit(self, seed: int = 0) -> Fit:
        """A calibrated head for all training images."""
        return self._fit(self.splits.train, self.splits.validation, self.widths, seed, self._folds())

    def fit_with(self, pseudo_labels: PseudoLabels, augment: nn.Module | None, seed: int = 0) -> Fit:
        """A head for the training images and the pseudo-labelled ones, with a view of each if `augment` is given.

        A tenth of the latter join the validation images in choosing the penalty. Their calibration carries over.
        """
        indices, (train, validation) = pseudo_labels.indices, self._masks(self.splits.train, self.splits.validation)
        features = [pseudo_labels.features, *([self._encode(indices, augment)] if augment else [])]
        held_out = torch.as_tensor(folds(self.images, indices, 10) == 0).repeat(len(features))
        targets = torch.as_tensor(self.task.targets(self.images, self.indices))
        soft = [self.task.soft_targets(targets).expand(2, -1, -1), *[pseudo_labels.probabilities] * len(features)]
        rows = Rows(
            features=torch.cat([self.features, *features]),
            targets=torch.cat([targets, targets.new_full((len(held_out), *targets.shape[1:]), NO_LABEL)]),
            train=torch.cat([train, torch.ones_like(held_out)]),
            validation=torch.cat([validation, held_out]),
            widths=self.widths,
            clean=self.clean,
            soft_targets=torch.cat(soft, dim=1),
        )
        return self._fit_rows(rows, seed)

    def features_of(self, indices: np.ndarray) -> Tensor:
        return (self.cached or self._encode)(indices)

    def propagated_logits(self, fit: Fit, features: Tensor, seed: int = 0) -> Tensor:
        """Logits (2, n, classes) for unlabelled images' features: of a fit with no validation image, and of `fit`."""
        train, validation = np.setdiff1d(self.splits.train, self.splits.validation), self.splits.validation
        layers = self._fit(train, validation, self.widths, seed, self._folds()).layer, fit.layer
        logits = torch.cat([layer(features.float()) for layer in layers], dim=1).detach()
        mixed = propagate(logits, features[:, : self.encoder.map_width].float(), len(self.task.classes))
        return torch.stack(mixed.chunk(2, dim=1))

    def fit_pooled(self, seed: int = 0) -> Fit:
        """A head on the features that training acts on, which was fitted on no validation image."""
        train, validation = self.splits.train, self.splits.validation
        return self._fit(np.setdiff1d(train, validation), validation, [self.encoder.map_width], seed)

    def with_few_labels(self, count: int) -> tuple[int, float]:
        """How many images a budget of `count` labels comes to, validation included, and the test score with them."""
        train = label_budget(self.images, self.splits.train, count)
        fit = self._fit(train, validation_share(self.images, train), self.widths)
        return len(train), self.score(fit.layer, self.splits.test)

    def logits(self, layer: nn.Linear, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """The logits and the targets of some clean images."""
        features, targets = self._clean_rows(indices)
        return layer(features.float()), targets

    def per_image_score(self, layer: nn.Linear, indices: np.ndarray) -> np.ndarray:
        return self.task.per_image_score(*self.logits(layer, indices))

    def score(self, layer: nn.Linear, indices: np.ndarray) -> float:
        return float(self.per_image_score(layer, indices).mean())

    def knn_accuracy(self) -> float:
        known, test = (self._clean_rows(part, self.encoder.map_width) for part in (self.known, self.splits.test))
        rows = (each.to(self.accelerator.device) for each in (*known, *test))
        return on_main(lambda: knn_accuracy(*rows))

    def result(self, fit: Fit, label_shares: Sequence[float] = ()) -> ProbeResult:
        """All scores on the test images; for one class an image, also with only `label_shares` of the labels."""
        splits, key, scores = self.splits, self.task.key, self.per_image_score(fit.layer, self.splits.test)
        shared = {
            key: float(scores.mean()),
            f"{key}_interval": interval(scores),
            f"{key}_with_copies": None if self.with_duplicates is None else self.score(fit.layer, self.with_duplicates),
            f"validation_{key}": fit.validation_score,
            "classes": self.task.classes,
            "train_images": len(splits.train),
            "validation_images": len(splits.validation),
            "test_images": len(splits.test),
            "penalty": fit.penalty,
            "test_copies_dropped": len(splits.left_out),
        }
        return self.task.result(self, fit, label_shares, **shared)

    def _fit(
        self, train: np.ndarray, validation: np.ndarray, widths: list[int], seed: int = 0, fold: Tensor | None = None
    ) -> Fit:
        targets = torch.as_tensor(self.task.targets(self.images, self.indices))
        return self._fit_rows(
            Rows(self.features, targets, *self._masks(train, validation), widths, self.clean, fold), seed
        )

    def _fit_rows(self, rows: Rows, seed: int) -> Fit:
        def work() -> Fit:
            moved = (each.to(self.accelerator.device) if isinstance(each, Tensor) else each for each in rows)
            return self.task.fit(Rows._make(moved), self.head, seed)

        return on_main(work)

    def _masks(self, train: np.ndarray, validation: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.as_tensor(np.isin(self.indices, train)), torch.as_tensor(np.isin(self.indices, validation))

    def _folds(self) -> Tensor:
        """With few labels, a fit without a fifth of them is much worse."""
        train, of_image = self.splits.train, np.zeros(len(self.images.names), int)
        of_image[train] = folds(self.images, train, min(max(2400 // len(train), 5), 20))
        return torch.as_tensor(of_image[self.indices])

    def _encode(self, indices: np.ndarray, augment: nn.Module | None = None) -> Tensor:
        title, augment = ("Encoding views", augment.to(self.accelerator.device)) if augment else ("Encoding", None)
        return extract_features(self.encoder, self.images, indices, self.accelerator, title, augment)

    def _clean_rows(self, indices: np.ndarray, width: int | None = None) -> tuple[Tensor, Tensor]:
        features = self.features[np.searchsorted(self.indices[: self.clean], indices), :width]
        return features, torch.as_tensor(self.task.targets(self.images, indices))
