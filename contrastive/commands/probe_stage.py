"""Fitting, storing and showing a run's head, for `probe` and for the stage of `pretrain` that follows training."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from contrastive.commands.context import Context
from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.evaluation import multi_label
from contrastive.evaluation.multi_label import GraphConfig, HeadKind, MultiLabelResult
from contrastive.evaluation.multi_label_fit import MultiLabelFit
from contrastive.evaluation.probe import LabelledFeatures, ProbeResult, probe_classes
from contrastive.evaluation.ranking import scorable
from contrastive.evaluation.statistics import paired_gain
from contrastive.loading import EncoderSource
from contrastive.models.classifier import Classifier
from contrastive.models.interface import ImageEncoder
from contrastive.models.label_graph import GraphHead
from contrastive.models.label_names import embed_names, meaningless
from contrastive.reporting.tracking import Tracker
from contrastive.reporting.wording import shortened
from contrastive.run import Run
from contrastive.training.views import AugmentConfig


@dataclass(frozen=True)
class HeadRecipe:
    """How a head is to be fitted. `views` and `kind` may be left to the defaults."""

    views: int | None
    kind: HeadKind | None
    seed: int
    graph: GraphConfig = field(default_factory=GraphConfig)

    def for_weights_of(self, origin: EncoderSource) -> HeadRecipe:
        return replace(self, views=0) if self.views is None and not origin.suits_views() else self

    def augmentations(self, augment: AugmentConfig) -> list[str]:
        """The names of those that the head is fitted with."""
        return [name for name in augment.in_use() if self.views != 0 and name != "crop"]


@dataclass(frozen=True)
class Start:
    """A probe on the weights that training began with, and its `credit` for each test image.

    Attributes:
        with_views: If only the trained encoder's probe gets augmented views by default, one that gets them too. It
            is the one to beat on perturbed images, or the gain from the views would be credited to training.
    """

    origin: EncoderSource
    classifier: Classifier
    credit: np.ndarray
    scores: ProbeResult | MultiLabelResult
    with_views: Classifier | None = None

    def compared_with[R: (ProbeResult, MultiLabelResult)](self, result: R, credit: np.ndarray) -> R:
        """The trained model's `result`, with this score and the gain over it."""
        measure = "accuracy" if isinstance(result, ProbeResult) else "mean_average_precision"
        score = float(self.credit.mean())
        figures: dict[str, Any] = {
            "starting_weights": self.origin.describe(),
            f"starting_{measure}": score,
            f"untrained_{measure}": score if self.origin.untrained else None,
            "gain_over_start": paired_gain(credit, self.credit),
        }
        return replace(result, **figures)


class ProbeStage:
    """A probe whose labels have been checked and, for a graph head, embedded."""

    def __init__(self, context: Context, images: ImageSet, splits: Splits, recipe: HeadRecipe) -> None:
        self.context, self.images, self.splits, self.recipe = context, images, splits, recipe
        self.classes, self.names = probe_classes(images, splits), None
        self.kind: HeadKind = recipe.kind or ("linear" if images.targets is None else "gat")
        if images.targets is None and self.kind != "linear":
            raise UserError(f"--head {self.kind} needs multi-label data, but each image of {images.name} has one label")
        if images.targets is not None:
            tested = scorable(images.targets_among(self.classes, splits.test))
            self._mention("Left out, as no training image has them", sorted({*images.classes} - {*self.classes}))
            self._mention(
                "Not scored, as no test image has them, or none lacks them", np.array(self.classes)[~tested].tolist()
            )
        if self.kind != "linear":
            self.names = self._embedded_names()

    def carry_out(
        self, run: Run, tracker: Tracker, augment: AugmentConfig, start: Start | None = None
    ) -> ProbeResult | MultiLabelResult:
        """Probe the run's encoder; store and show the result, beside that of the `start`."""
        used = self.recipe.augmentations(augment)
        features = self.features(run.encoder(), augment, "Probing")
        if self.images.targets is None:
            fit = features.fit()
            result = replace(features.scores(fit), few_labels=features.few_labels())
            classifier = Classifier(features.encoder, fit.head, self.classes)
            return store(self.context, run, tracker, features, classifier, result, used, start)

        fitted, scores = self._multi_label(features)
        classifier = Classifier(features.encoder, fitted.head, self.classes, fitted.thresholds)
        scores = store(self.context, run, tracker, features, classifier, scores, used, start)
        if isinstance(head := fitted.maker, GraphHead):
            self.context.on_main(lambda: self._save_graph(run, head))
        return scores

    def features(self, encoder: ImageEncoder, augment: AugmentConfig, title: str) -> LabelledFeatures:
        return self._with_views(self._clean_features(encoder, title), augment)

    def probe_start(self, origin: EncoderSource, encoder: ImageEncoder, augment: AugmentConfig) -> Start:
        """What `probe` would give for the weights that pre-training began with."""
        features = self._clean_features(encoder, "Probing the starting weights")
        plain = self.start(origin, features) if self.recipe.for_weights_of(origin) != self.recipe else None
        augmented = self.start(origin, self._with_views(features, augment))
        return replace(plain, with_views=augmented.classifier) if plain else augmented

    def start(self, origin: EncoderSource, features: LabelledFeatures) -> Start:
        """The probe of the weights that training began with."""
        if self.images.targets is None:
            fit = features.fit()
            classifier, scores = Classifier(features.encoder, fit.head, self.classes), features.scores(fit)
            return Start(origin, classifier, features.credit(fit.head), scores)
        fitted, multi_scores = self._multi_label(features)
        classifier = Classifier(features.encoder, fitted.head, self.classes, fitted.thresholds)
        return Start(origin, classifier, features.credit(fitted.head), multi_scores)

    def _clean_features(self, encoder: ImageEncoder, title: str) -> LabelledFeatures:
        with self.context.terminal.progress(title) as advance:
            return LabelledFeatures(encoder, self.images, self.splits, self.context.accelerator, advance)

    def _with_views(self, features: LabelledFeatures, augment: AugmentConfig) -> LabelledFeatures:
        with self.context.terminal.progress("Encoding views") as advance:
            features.add_views(augment.for_head(self.images.size), self.recipe.views, advance)
        return features

    def _multi_label(self, features: LabelledFeatures) -> tuple[MultiLabelFit, MultiLabelResult]:
        make = multi_label.head_maker(self.kind, features, self.names, self.recipe.graph)
        fitted = multi_label.fit(features, make, self.recipe.seed)
        return fitted, multi_label.scores(features, fitted, self.kind)

    def _embedded_names(self) -> Tensor | None:
        """A graph head that was not asked for gives way to the linear one, if there is no language model to be had."""
        try:
            names = self.context.on_main(lambda: embed_names(self.classes, self.recipe.graph.language_model))
        except UserError as error:
            if self.recipe.kind or self.recipe.graph != GraphConfig():
                raise
            self.kind = "linear"
            self.context.terminal.say(f"Using the linear head, since {error}")
            return None
        self._mention("Given random vectors, as their names say nothing", meaningless(self.classes))
        return names

    def _save_graph(self, run: Run, head: GraphHead) -> None:
        from contrastive.reporting.graph_picture import graph_picture  # Importing it would delay every start.

        vectors, coefficients = (each.detach().numpy() for each in head.label_vectors())
        arrays = {"classes": self.classes, "names": self.names, "graph": head.graph, "coefficients": coefficients}
        picture = run.save_label_graph(
            arrays | {"vectors": vectors}, graph_picture(self.classes, coefficients.mean(axis=0))
        )
        self.context.terminal.say(f"Label graph: {picture}")

    def _mention(self, fact: str, labels: list[str]) -> None:
        if labels:
            self.context.terminal.say(f"{fact}: {shortened(labels)}")


def store[R: (ProbeResult, MultiLabelResult)](
    context: Context,
    run: Run,
    tracker: Tracker,
    features: LabelledFeatures,
    classifier: Classifier,
    result: R,
    augmentations: Sequence[str] = (),
    start: Start | None = None,
) -> R:
    """Store a head with its scores and the images behind it, and show the scores."""
    identities, splits = features.images.identities, features.splits
    history, test = run.provenance().history, identities[splits.test]
    pretrained_on = features.images.known_from(history.pretrained)[splits.test]
    result = replace(result, test_images_pretrained_on=int(pretrained_on.sum()))
    result = start.compared_with(result, features.credit(classifier.head)) if start else result

    def save() -> None:
        fitted = identities[np.union1d(splits.train, splits.validation)]
        run.save_history(replace(history, fitted=fitted, held_out=test))
        run.save_head(classifier, asdict(result), list(augmentations))

    context.on_main(save)
    context.terminal.show_probe(result)
    tracker.log_probe(result)
    return result
