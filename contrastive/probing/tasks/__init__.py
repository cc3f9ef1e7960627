"""All that differs between one label for an image and several. Other code asks a `Task`, or the functions here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.probing.tasks.multi_label import MultiLabel
from contrastive.probing.tasks.single_label import SingleLabel
from contrastive.probing.tasks.task import Task


def task_type(targets: np.ndarray) -> type[SingleLabel | MultiLabel]:
    return SingleLabel if targets.ndim == 1 else MultiLabel


def task_measured_by(measure: str) -> type[SingleLabel | MultiLabel]:
    return SingleLabel if measure == SingleLabel.measure else MultiLabel


def task_for(images: Manifest, splits: Splits) -> Task:
    """The task of learning the classes of the training images."""
    return task_type(images.targets)(list(class_counts(images.targets[splits.train], images.classes)))


def task_of(model: Any, classes: Sequence[str] = ()) -> Task:
    """A classifier's task. Its `.classes` overrule those given, and with `.thresholds` it is multi-label."""
    thresholds = getattr(model, "thresholds", None)
    return (SingleLabel if thresholds is None else MultiLabel)(list(getattr(model, "classes", classes)), thresholds)


def require_single_label(task: Task, refusal: str) -> None:
    if not isinstance(task, SingleLabel):
        raise UserError(refusal)


def class_counts(targets: np.ndarray, classes: list[str]) -> dict[str, int]:
    """The classes that some labelled images have, and how many have each."""
    counts = np.bincount(targets) if targets.ndim == 1 else (targets == 1).sum(axis=0)
    return {classes[label]: int(counts[label]) for label in np.flatnonzero(counts)}


def label_key(images: Manifest, indices: np.ndarray) -> list:
    """Some images' labels, in a form that compares across data sets."""
    targets = images.targets[indices]
    return [images.classes[label] for label in targets] if targets.ndim == 1 else [images.classes, targets.tolist()]


def main_labels(images: Manifest) -> tuple[np.ndarray, str | None]:
    """One label for each image and, if that hides others, a note. Only labels with no note suit kNN."""
    if images.targets.ndim == 1:
        return images.labels, None
    labels = np.where((images.targets == 1).any(axis=1), images.labels, NO_LABEL)
    return labels, "Each image stands for the rarest of its labels."
