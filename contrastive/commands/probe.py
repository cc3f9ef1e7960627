"""Train a linear classifier on a frozen encoder."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import numpy as np

from contrastive.commands.context import Context, LearningConfig, command_line, plain
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, find_images
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.evaluation.probe import Probe, ProbeResult, probe_classes
from contrastive.loading import EncoderSource
from contrastive.models.encoder import Encoder
from contrastive.reporting.tracking import Tracker
from contrastive.run import Run
from contrastive.settings import ImageSize, Seed, settings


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


def probe(config: ProbeConfig) -> ProbeResult:
    """Fit a head, score it on the test images, and write a run folder with the classifier."""
    context = Context(config.hardware)
    source, origin = find_images(config.data, config.labels), EncoderSource(config.encoder)
    size = config.image_size or origin.default_size(native_size(source), context.accelerator.device)
    encoder, provenance = origin.load(size, config.seed), origin.provenance()
    images = context.load(source, size)
    splits = config.splits(images, provenance.history)
    probe_classes(images, splits)

    with context.holding(config.out, f"{source.name}-probe") as run:
        config = replace(config, data=Path(source.origin), out=run.folder, image_size=size)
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
            result = probe_stage(context, run, tracker, encoder, images, splits)
    context.terminal.say(
        f"Classifier: {run.folder}", "Next: " + command_line("robustness", model=run.folder, data=config.data)
    )
    return result


def probe_stage(
    context: Context,
    run: Run,
    tracker: Tracker,
    encoder: Encoder,
    images: ImageSet,
    splits: Splits,
    untrained: Encoder | None = None,
) -> ProbeResult:
    """Probe a run's encoder, and the `untrained` one beside it; store and show the result."""
    with context.terminal.progress("Probing") as advance:
        fitted = Probe(encoder, images, splits, context.accelerator, advance)
        classifier, result = fitted.classifier, fitted.result()
        del fitted  # Its features can be most of the memory in use.
    if untrained:
        with context.terminal.progress("Probing the untrained encoder") as advance:
            baseline = Probe(untrained, images, splits, context.accelerator, advance)
        result = replace(result, untrained_accuracy=baseline.accuracy)
    history, test = run.provenance().history, images.identities[splits.test]
    result = replace(result, test_images_pretrained_on=int(np.isin(test, history.pretrained).sum()))

    def save() -> None:
        run.save_history(
            replace(history, fitted=images.identities[np.union1d(splits.train, splits.validation)], held_out=test)
        )
        run.save_head(classifier, asdict(result))

    context.on_main(save)
    context.terminal.show_probe(result)
    tracker.log_probe(result)
    return result
