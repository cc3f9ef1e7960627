"""The multi-label probe: a head on frozen features, and its scores on the test images."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from contrastive.evaluation.multi_label_fit import MultiLabelFit, fit_multi_label
from contrastive.evaluation.probe import LabelledFeatures
from contrastive.evaluation.ranking import average_precision, scorable, tally
from contrastive.evaluation.statistics import Estimate, Interval, interval
from contrastive.hardware import on_main
from contrastive.models.label_graph import GraphHead, PlainHead, co_occurrence_graph
from contrastive.models.label_names import BERT
from contrastive.settings import Share, settings

HeadKind = Literal["linear", "gat", "gcn"]


@settings
class GraphConfig:
    language_model: str = BERT
    """The BERT that embeds the labels' names: a name on the Hugging Face hub, or a folder."""
    threshold: Share = 0.4
    """A label has an edge to another that occurs in at least this share of its images."""
    neighbours: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The weight that a label's neighbours share; the label keeps the rest."""


@dataclass(frozen=True)
class Rates:
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, precision: float, recall: float) -> Rates:
        return cls(float(precision), float(recall), float(2 * precision * recall / (precision + recall or 1)))


@dataclass(frozen=True)
class LabelScores:
    """One label's test scores, at its threshold. They are None if no test image has it, or none lacks it."""

    images: int
    threshold: float
    average_precision: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


@dataclass(frozen=True)
class MultiLabelResult:
    """The content of a multi-label run's `probe.json`; docs/multi-label.md describes each field."""

    mean_average_precision: float
    mean_average_precision_interval: Interval
    validation_mean_average_precision: float | None
    per_class_mean: Rates
    overall: Rates
    head: HeadKind
    classes: list[str]
    per_class: dict[str, LabelScores]
    train_images: int
    validation_images: int
    test_images: int
    penalty: float
    test_copies_dropped: int
    test_images_pretrained_on: int = 0
    mean_average_precision_with_copies: float | None = None
    starting_weights: str | None = None
    starting_mean_average_precision: float | None = None
    gain_over_start: Estimate | None = None
    untrained_mean_average_precision: float | None = None


def head_maker(
    kind: HeadKind, features: LabelledFeatures, names: Tensor | None, config: GraphConfig
) -> Callable[[], nn.Module]:
    """Builds fresh heads. The graph heads need the labels' embedded `names`."""
    width = features.encoder.width
    if kind == "linear" or names is None:
        return lambda: PlainHead(width, len(features.classes))
    graph = co_occurrence_graph(features.of(features.splits.train)[1], config.threshold, config.neighbours)
    return lambda: GraphHead(kind, width, names, graph)


def fit(features: LabelledFeatures, make: Callable[[], nn.Module], seed: int = 0) -> MultiLabelFit:
    """A head for all training images, and their views."""
    splits, accelerator = features.splits, features.accelerator
    train, held = (np.isin(features.numbers, part) for part in (splits.train, splits.validation))
    rows = map(torch.as_tensor, (train, held & (np.arange(len(held)) < features.clean), train & ~held))

    def work() -> MultiLabelFit:
        values, targets, in_train, validation, in_search = (
            each.to(accelerator.device) for each in (features.features, features.labels, *rows)
        )
        return fit_multi_label(make, values, targets, in_train, validation, in_search, seed)

    return on_main(accelerator, work)


def scores(features: LabelledFeatures, fitted: MultiLabelFit, kind: HeadKind) -> MultiLabelResult:
    """All scores on the test images. The means leave out the labels that no test image has, or none lacks."""
    splits, (values, truth) = features.splits, features.of(features.splits.test)
    logits, targets = fitted.head(values.float()), truth.numpy()
    ranking = average_precision(logits.numpy(), targets)
    hits, said, present = tally(logits.sigmoid().numpy() > fitted.thresholds, targets)
    precision, recall, scored = hits / np.maximum(said, 1), hits / np.maximum(present, 1), scorable(targets)
    per_class = {
        name: LabelScores(
            int(present[n]), fitted.thresholds[n], ranking.by_label[n], *astuple(Rates.of(precision[n], recall[n]))
        )
        if scored[n]
        else LabelScores(int(present[n]), fitted.thresholds[n])
        for n, name in enumerate(features.classes)
    }
    return MultiLabelResult(
        mean_average_precision=ranking.mean,
        mean_average_precision_interval=interval(ranking.credit),
        validation_mean_average_precision=fitted.validation_score,
        per_class_mean=Rates.of(precision[scored].mean(), recall[scored].mean()),
        overall=Rates.of(hits.sum() / max(1, said.sum()), hits.sum() / present.sum()),
        head=kind,
        classes=features.classes,
        per_class=per_class,
        train_images=len(splits.train),
        validation_images=len(splits.validation),
        test_images=len(splits.test),
        penalty=fitted.penalty,
        test_copies_dropped=len(splits.left_out),
        mean_average_precision_with_copies=None
        if features.with_copies is None
        else features.accuracy(fitted.head, features.with_copies),
    )
