"""Pre-train an encoder; where the data has labels, probe it and report on its robustness."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from contrastive import hardware
from contrastive.commands.context import Context, command_line, plain
from contrastive.commands.pretrain_config import PretrainConfig, with_defaults
from contrastive.commands.probe import probe_stage
from contrastive.commands.report_plan import Candidate, ReportPlan
from contrastive.data.batches import Batches
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, find_images
from contrastive.data.splits import History, Splits
from contrastive.errors import UserError
from contrastive.evaluation.probe import ProbeResult, probe_classes, validation_knn
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.loading import EncoderSource
from contrastive.models.encoder import Encoder
from contrastive.reporting.tracking import Tracker
from contrastive.reporting.wording import counted
from contrastive.run import Provenance, Run
from contrastive.training.clock import Length
from contrastive.training.loop import Hooks, Trainer
from contrastive.training.memory import views_that_fit
from contrastive.training.twins import TwinObjective

_FREE_TO_CHANGE = (
    "data",
    "out",
    "resume",
    "overwrite",
    "checkpoint_seconds",
    "evaluate",
    "compile",
    "chunk_size",
    "hardware",
    "report",
    "wandb",
)
"""Settings that a resumed run need not share with its start. The data is compared by content."""


@dataclass(frozen=True)
class PretrainResult:
    """The run folder and, if the run was evaluated, its scores."""

    folder: Path
    probe: ProbeResult | None = None
    robustness: RobustnessResult | None = None


def pretrain(config: PretrainConfig) -> PretrainResult:
    """Run the main job and write its run folder."""
    context = Context(config.hardware)
    device, say = context.accelerator.device, context.terminal.say
    source = find_images(config.data, config.labels)
    origin = EncoderSource(config.encoder) if config.encoder else EncoderSource.default(device)
    size = config.image_size or origin.default_size(native_size(source), device)
    encoder = origin.load(size, config.seed, config.model.attention, config.model.pooling)
    inherited = origin.provenance()
    images = context.load(source, size)
    splits = config.splits(images, inherited.history)
    evaluate = config.evaluate and len(splits.train) > 0
    if evaluate:
        probe_classes(images, splits)
        config.report.check(images, splits.test)
    config = replace(config, data=Path(source.origin), encoder=Path(origin.name), image_size=size)
    config = with_defaults(config, len(splits.pretrain), origin.from_hub, context.accelerator)

    with context.holding(config.out, source.name) as run:
        if origin.is_run(run):
            raise UserError(f"{run.folder} is the encoder to start from; choose another --out")
        config = replace(config, out=run.folder)
        history = History(
            np.union1d(inherited.history.pretrained, images.identities[splits.pretrain]),
            held_out=images.identities[splits.test],
        )
        provenance = Provenance(sorted({*config.augment.in_use(), *(inherited.augmentations or [])}), history)
        context.on_main(lambda: _prepare(run, config, encoder, provenance))
        say(*_choices(config, images, splits, context))

        with context.tracking(config.wandb, run.folder, config) as tracker:
            _train(context, config, run, tracker, encoder, images, splits)
            say(f"Encoder: {run.folder}")
            if not evaluate:
                data = config.data if len(splits.train) else "FOLDER_OF_CLASS_FOLDERS"
                say("Next: " + command_line("probe", encoder=run.folder, data=data, out=run.folder))
                return PretrainResult(run.folder)
            with hardware.seeded(config.seed):
                untrained = Encoder(encoder.architecture)
            probed = probe_stage(context, run, tracker, run.encoder(), images, splits, untrained)
            plan = ReportPlan(context, config.report, Candidate.of_run(run, context), source)
            return PretrainResult(run.folder, probed, plan.carry_out(run.report, tracker))


def _prepare(run: Run, config: PretrainConfig, encoder: Encoder, provenance: Provenance) -> None:
    """Start the run folder, or make sure that it holds the start of this very run."""
    stored = plain(replace(config, resume=False, overwrite=False))
    if not (config.resume and run.has_checkpoint()):
        run.clear(config.overwrite)
        run.begin(stored, encoder.architecture, provenance)
        return
    if changes := list(_differences(run.config(), {k: v for k, v in stored.items() if k not in _FREE_TO_CHANGE})):
        raise UserError(f"cannot resume {run.folder} with other settings: {'; '.join(changes)}")
    before, now = run.provenance().history.pretrained, provenance.history.pretrained
    if not np.array_equal(before, now):
        added, gone = len(np.setdiff1d(now, before)), len(np.setdiff1d(before, now))
        raise UserError(f"cannot resume {run.folder} with other data: {added} training images are new, {gone} are gone")
    if config.evaluate and run.has_later_probe() and not config.overwrite:
        raise UserError(f"{run.folder} is finished and has been probed since; add --overwrite to probe it again")


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict):
            yield from _differences(before.get(key, {}), value, f"{prefix}{key}.")
        elif before.get(key) != value:
            yield f"{prefix}{key} was {before.get(key)}, is now {value}"


def _choices(config: PretrainConfig, images: ImageSet, splits: Splits, context: Context) -> list[str]:
    classes = [images.classes[label] for label in np.unique(images.labels[splits.train])]
    labels = "none" + " (a classifier needs two class folders or more)" * bool(images.classes)
    if classes:
        listed = ", ".join(classes[:12]) + ", ..." * (len(classes) > 12)
        labels = (
            f"{len(splits.train):,} images in {len(classes)} classes ({listed}); {len(splits.test):,} more to test on"
        )
    length = counted(config.epochs, "epoch") if config.epochs else f"{config.minutes:g} min"
    return [
        f"Data: {images.name}, {len(splits.pretrain):,} images to pre-train on",
        f"Labels: {labels}",
        f"Training: {config.encoder} at {images.size} px (views {config.augment.view_size(images.size)} px), "
        f"batch {config.batch_size}, {length}",
        f"Hardware: {hardware.describe(context.accelerator)}",
    ]


def _train(
    context: Context,
    config: PretrainConfig,
    run: Run,
    tracker: Tracker,
    encoder: Encoder,
    images: ImageSet,
    splits: Splits,
) -> None:
    accelerator, terminal = context.accelerator, context.terminal
    assert config.batch_size is not None
    batches = Batches(
        images, splits.pretrain, config.batch_size, config.seed, accelerator.process_index, accelerator.num_processes
    )
    length = (
        Length(steps=config.epochs * batches.per_epoch) if config.epochs else Length(seconds=60 * (config.minutes or 0))
    )
    chunk_size = config.chunk_size or context.on_main(
        lambda: views_that_fit(encoder, config.augment.view_size(images.size), accelerator)
    )
    if chunk_size < batches.size // accelerator.num_processes:
        terminal.say(f"Memory: each batch runs in chunks of {chunk_size} views")
    with hardware.seeded(config.seed):
        objective = TwinObjective(encoder, config.augment, config.twin, config.loss, chunk_size)
    trainer = Trainer(objective, config.optimizer, accelerator, config.seed)
    if checkpoint := run.checkpoint():
        trainer.restore(checkpoint)
        terminal.say(f"Resuming from step {trainer.step}")
        context.on_main(lambda: run.rewind_metrics(trainer.step))
        for row in run.metrics():  # W&B cannot take rows back, so a resumed run gets a whole new record.
            tracker.log_metrics(row)
    elif config.resume:
        terminal.say(f"No checkpoint in {run.folder}: starting afresh")
    if config.compile:
        objective.compile_parts()

    def log(row: dict[str, float]) -> None:
        if accelerator.is_main_process:
            run.log(row)
        tracker.log_metrics(row)
        terminal.show_metrics(row)

    with terminal.progress("Pre-training") as advance:
        hooks = Hooks(
            advance=advance,
            log=log,
            validate=lambda: validation_knn(encoder, images, splits, accelerator),
            save=lambda state: context.on_main(lambda: run.save_checkpoint(state)),
            checkpoint_seconds=config.checkpoint_seconds,
        )
        trainer.run(batches, length, hooks)
    context.on_main(lambda: run.save_encoder(encoder))
    accelerator.free_memory()
