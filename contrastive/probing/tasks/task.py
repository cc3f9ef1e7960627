"""What a classifier is asked for: one class for each image, or any number of labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from contrastive.config.probe import HeadKind
from contrastive.data.manifest import Manifest
from contrastive.data.splits import Splits
from contrastive.probing.fitting import Fit, Head, Rows
from contrastive.probing.statistics import Estimate

if TYPE_CHECKING:
    from contrastive.probing.probe import Probe


class Scores(NamedTuple):
    """All that a report needs to know of the answers for one version of N images.

    Attributes:
        per_image: Numbers (N,) whose mean is the score. For accuracy, whether each answer is right.
        by_class: Each class's accuracy or average precision.
        mistakes: For each image, the confidence of its most confident wrong answer, or 0.
    """

    per_image: np.ndarray
    by_class: dict[int, float]
    calibration_error: float
    mistakes: np.ndarray

    @property
    def macro(self) -> float:
        return float(np.mean(list(self.by_class.values())))


@dataclass(frozen=True, kw_only=True)
class ProbeResult(ABC):
    """The content of `probe.json`, to which each task adds its own figures. docs/outputs.md describes the fields."""

    classes: list[str]
    train_images: int
    validation_images: int
    test_images: int
    penalty: float | None
    test_copies_dropped: int
    test_images_pretrained_on: int = 0
    starting_weights: str | None = None
    gain_over_start: Estimate | None = None
    kept_start: bool = False
    teacher: str | None = None
    pseudo_labelled_images: int = 0

    @abstractmethod
    def headline(self) -> tuple[str, dict[str, float | Estimate | None]]:
        """What the probe is called, and the figures to print, by title."""

    @abstractmethod
    def logged(self) -> dict[str, float | list[dict[str, Any]]]:
        """Further figures and tables for W&B."""

    def label_table(self) -> list[tuple]:
        """To print for each label: its name, images, threshold, AP, precision, recall and F1."""
        return []


class Task(Protocol):
    """The loss, the decision and the metrics for some `classes`. Targets are (N,) or (N, classes), as in `Manifest`.

    Attributes:
        measure, key: What the score is called in text, and in `probe.json`.
        macro: What the mean over classes is called, if it differs from the score.
        noun, verdict, note, decision_rule: Phrases for what the commands print.
    """

    classes: list[str]
    thresholds: list[float] | None
    measure: Literal["accuracy", "mAP"]
    key: str
    macro: str | None = None
    noun: str = "classes"
    verdict: str
    note: str
    decision_rule: str

    def __init__(self, classes: list[str], thresholds: list[float] | None = None) -> None:
        self.classes, self.thresholds = classes, thresholds

    def targets(self, images: Manifest, indices: np.ndarray) -> np.ndarray:
        """Some images' targets, with their classes matched to these by name."""

    def check(self, images: Manifest, splits: Splits, head: HeadKind) -> dict[str, list[str]]:
        """Raise if `head` cannot be fitted and scored on the splits. Otherwise give labels to mention, by reason."""

    def sample(self, images: Manifest, test: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, int]:
        """About `count` test images to perturb, and how many of them, at the start, count in the overall score."""

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor: ...

    def attack_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss for an attack to raise, and which images (N,) are still to be attacked."""

    def evidence(self, weights: Tensor, targets: Tensor) -> Tensor:
        """The direction (N, D) in which a head's weights (classes, D) favour each image's targets."""

    def probabilities(self, logits: Tensor) -> Tensor: ...

    def soft_targets(self, targets: Tensor) -> Tensor:
        """Targets as probabilities (N, classes), with -1 where one is not known."""

    def decide(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities and the answers, both shaped as targets are."""

    def format_label(self, answer: np.ndarray) -> str: ...

    def prediction_columns(self, logits: Tensor) -> dict[str, list]:
        """The columns of `predict`'s table that follow the path."""

    @staticmethod
    def score(targets: np.ndarray, answers: np.ndarray, confidence: np.ndarray, sample: int | None = None) -> Scores:
        """Score what `decide` gave. Images past the first `sample` count only by class."""

    def per_image_score(self, logits: Tensor, targets: Tensor) -> np.ndarray: ...

    def fit(self, rows: Rows, head: Head, seed: int) -> Fit: ...

    def calibrate(self, layer: nn.Linear, logits: Tensor, targets: Tensor) -> Fit:
        """Calibrate a fine-tuned layer on its validation logits."""

    def result(self, probe: Probe, fit: Fit, label_shares: Sequence[float], **shared: Any) -> ProbeResult:
        """The figures that all tasks have, with this task's own."""
