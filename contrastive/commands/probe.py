"""Train a linear classifier on a frozen encoder."""

from collections.abc import Sequence
from dataclasses import asdict, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt
from torch import nn

from contrastive.commands.context import Context, LearningConfig, command_line, plain
from contrastive.data.images import ImageSet, find_images
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.evaluation.probe import LabelledFeatures, ProbeResult, probe_classes
from contrastive.loading import EncoderSource
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder
from contrastive.reporting.tracking import Tracker
from contrastive.run import Run
from contrastive.settings import ImageSize, Seed, settings
from contrastive.training.views import AugmentConfig


@settings
class ProbeConfig(LearningConfig):
    encoder: Path
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: Path | None = None
    """The run folder to write; it may be the encoder's own. Default: a new one under runs/."""
    head: Literal["linear"] = "linear"
    """The kind of head."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    seed: Seed = 0
    """Seed of an untrained encoder's weights."""
    views: NonNegativeInt | None = None
    """Augmented views of each labelled image to fit the head on as well. Default: one, up to 20,000 in all."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


def probe(config: ProbeConfig) -> ProbeResult:
    """Fit a head, score it on the test images, and write a run folder with the classifier."""
    context = Context(config.hardware)
    source, origin = find_images(config.data, config.labels), EncoderSource(config.encoder)
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder, provenance = origin.load(size, config.seed), origin.provenance()
    images = context.load(source, size)
    splits = config.splits(images, provenance.history)
    probe_classes(images, splits)

    with context.holding(config.out, f"{source.name}-probe") as run:
        config = replace(config.pinned(source), out=run.folder, image_size=size)
        in_place = origin.is_run(run)

        def prepare() -> None:
            if in_place and size != origin.own_size():
                raise UserError("a probe at another --image-size needs an --out of its own")
            run.clear(config.overwrite, head_only=in_place)
            if in_place:
                run.save_config(plain(config), of_later_probe=True)
            else:
                run.begin(plain(config), encoder.architecture, provenance)
                run.save_encoder(encoder)
                for row in origin.run.metrics() if origin.run else []:
                    run.log(row)

        context.on_main(prepare)
        with context.tracking(config.wandb, run.folder, config) as tracker:
            result = probe_stage(context, run, tracker, images, splits, config.augment, config.views)
    context.terminal.say(f"Classifier: {run.folder}", "Next: " + command_line("robustness", model=run.folder))
    return result


def probe_stage(
    context: Context,
    run: Run,
    tracker: Tracker,
    images: ImageSet,
    splits: Splits,
    augment: AugmentConfig,
    views: int | None,
    untrained: Encoder | None = None,
) -> ProbeResult:
    """Probe a run's encoder, and the `untrained` one beside it; store and show the result."""

    def features_of(encoder: Encoder, title: str) -> LabelledFeatures:
        with context.terminal.progress(title) as advance:
            features = LabelledFeatures(encoder, images, splits, context.accelerator, advance)
        with context.terminal.progress("Encoding views") as advance:
            features.add_views(augment.for_head(images.size), views, advance)
        return features

    baseline = None
    if untrained:
        features = features_of(untrained, "Probing the untrained encoder")
        baseline = features.accuracy(features.fit().head)
        del features  # They can be most of the memory in use.
    features = features_of(run.encoder(), "Probing")
    fit = features.fit()
    result = replace(features.scores(fit), untrained_accuracy=baseline, few_labels=features.few_labels())
    used = [name for name in augment.in_use() if views != 0 and name != "crop"]
    return store_classifier(context, run, tracker, features, fit.head, result, used)


def store_classifier(
    context: Context,
    run: Run,
    tracker: Tracker,
    features: LabelledFeatures,
    head: nn.Linear,
    result: ProbeResult,
    augmentations: Sequence[str] = (),
) -> ProbeResult:
    """Store a head with its scores and the images behind it, and show the scores."""
    identities, splits = features.images.identities, features.splits
    history, test = run.provenance().history, identities[splits.test]
    result = replace(result, test_images_pretrained_on=int(np.isin(test, history.pretrained).sum()))

    def save() -> None:
        fitted = identities[np.union1d(splits.train, splits.validation)]
        run.save_history(replace(history, fitted=fitted, held_out=test))
        run.save_head(Classifier(features.encoder, head, features.classes), asdict(result), list(augmentations))

    context.on_main(save)
    context.terminal.show_probe(result)
    tracker.log_probe(result)
    return result
