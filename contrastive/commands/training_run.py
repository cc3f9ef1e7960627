"""What `pretrain` and `finetune` share: from settings to a trained encoder in a run folder, and its report."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from contrastive import hardware
from contrastive.commands.context import Context, plain
from contrastive.commands.probe_stage import Start
from contrastive.commands.report_inputs import ModelFacts, ReportInputs
from contrastive.commands.report_plan import Candidate, ReportPlan
from contrastive.commands.training_config import TrainingConfig, with_defaults
from contrastive.data.batches import Batches
from contrastive.data.splits import History
from contrastive.errors import UserError
from contrastive.evaluation.multi_label import MultiLabelResult
from contrastive.evaluation.probe import ProbeResult, probe_classes, validation_knn
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.subject import Subject
from contrastive.loading import EncoderSource
from contrastive.reporting.wording import counted, shortened
from contrastive.run import Provenance, Run
from contrastive.settings import differences
from contrastive.training.clock import Length
from contrastive.training.loop import Hooks, Trainer
from contrastive.training.memory import views_that_fit
from contrastive.training.objective import Objective

FREE_TO_CHANGE = (
    "out",
    "resume",
    "overwrite",
    "checkpoint_seconds",
    "compile",
    "chunk_size",
    "hardware",
    "wandb",
)
"""Settings that say how a run is carried out, not what it learns or measures."""
_FREE_ON_RESUMING = (*FREE_TO_CHANGE, "data", "labels", "task", "evaluate", "probe_views", "head", "report")
"""The data is compared by content."""
_FEW_STEPS = 30


@dataclass(frozen=True)
class TrainingResult:
    """The run folder and, if the run was evaluated, its scores."""

    folder: Path
    probe: ProbeResult | MultiLabelResult | None = None
    robustness: RobustnessResult | None = None


class TrainingRun[C: TrainingConfig]:
    """A run whose encoder and images have been found and checked."""

    def __init__(self, config: C) -> None:
        self.context = Context(config.hardware)
        device = self.context.accelerator.device
        self.source = config.source()
        self.origin = EncoderSource(config.encoder) if config.encoder else EncoderSource.default(device)
        size = config.image_size or self.origin.training_size(self.source, device)
        self.encoder = self.origin.network(size, config.seed, config.model.attention, config.model.pooling)
        self.inherited = self.origin.provenance()
        history, earlier = self.inherited.history, Run(config.out) if config.resume and config.out else None
        self.resumed = earlier if earlier and earlier.has_checkpoint() else None
        scaling = self.resumed.architecture().scaling if self.resumed else self.origin.scaling()
        if self.resumed and self.resumed.format() == 1:  # Its split knew no near copies, so it cannot be drawn again.
            history = replace(history, held_out=self.resumed.provenance().history.held_out)
        self.images, self.splits = self.context.load_and_split(config, self.source, size, history, scaling)
        self.encoder.architecture = replace(self.encoder.architecture, scaling=self.images.decoded.scaling)
        self.starting_encoder = copy.deepcopy(self.encoder)
        self.config = replace(config.pinned(self.source), encoder=Path(self.origin.name), image_size=size)
        self.evaluate = config.evaluate and len(self.splits.train) > 0
        if self.evaluate:  # Fail now, not after hours of training, if the report could not be made.
            identities = self.images.identities
            fitted = identities[np.union1d(self.splits.train, self.splits.validation)]
            self._report_inputs(replace(history, fitted=fitted, held_out=identities[self.splits.test]))

    @contextmanager
    def trained(
        self, title: str, objective: Callable[[int], Objective], numbers: np.ndarray, classes: list[str] | None = None
    ) -> Iterator[None]:
        """Train on some images, with their labels if `classes` are given; keep `run` and `tracker` open for the block.

        Args:
            objective: Builds the objective for a chunk size.
        """
        context, identities, inherited = self.context, self.images.identities, self.inherited
        numbers = self._as_stored(numbers, classes is not None)
        labels = self.images.labels_among(classes, numbers) if classes else None
        from_hub = self.encoder.architecture.from_hub
        asked, self.config = (
            self.config.compile,
            with_defaults(self.config, len(numbers), from_hub, labels is not None, context.accelerator),
        )
        self._check_compiling(asked)
        history = History(
            pretrained=np.union1d(inherited.history.pretrained, identities[numbers]),
            supervised=np.union1d(inherited.history.supervised, identities[numbers[:0] if labels is None else numbers]),
            held_out=identities[self.splits.test],
        )
        augmentations = sorted({*self.config.augment.in_use(), *(inherited.augmentations or [])})
        with context.holding(self.config.out, self.source.name) as self.run:
            if self.origin.is_run(self.run):
                raise UserError(f"{self.run.folder} is the encoder to start from; choose another --out")
            self.config = replace(self.config, out=self.run.folder)
            context.on_main(lambda: self._prepare(Provenance(augmentations, history)))
            context.terminal.say(*self._choices(len(numbers)))
            context.list_copies(self.run, self.images, self.splits)
            with context.tracking(self.config.wandb, self.run.folder, self.config) as self.tracker:
                self._train(title, objective, numbers, labels)
                yield

    def reported(self, probe: ProbeResult | MultiLabelResult, start: Start) -> TrainingResult:
        """Report on the robustness of the run's classifier, beside that of the `start`."""
        context, name = self.context, start.origin.describe()
        candidate = Candidate.of_run(self.run, context)
        starts = [
            Candidate(name, Subject(each, each.classes, each.image_size, context.accelerator)) if each else None
            for each in (start.classifier, start.with_views)
        ]
        inputs = self._report_inputs(candidate.provenance.history)
        plan = ReportPlan(context, self.config.report, inputs, candidate, *starts)
        return TrainingResult(self.run.folder, probe, plan.carry_out(self.run.report, self.tracker))

    def _report_inputs(self, history: History) -> ReportInputs:
        images = self.images
        classes, multi_label = probe_classes(images, self.splits), images.targets is not None
        model = ModelFacts(classes, multi_label, images.size, history, images.decoded.scaling, None, lambda: images)
        return ReportInputs(self.context, self.config.report, model, self.source)

    def _as_stored(self, numbers: np.ndarray, supervised: bool) -> np.ndarray:
        """The images to train on. A resumed run of format 1 keeps those that are now known to be near copies."""
        if not (self.resumed and self.resumed.format() == 1):
            return numbers
        images, history = self.images, self.resumed.provenance().history
        trained = np.isin(images.identities, history.supervised if supervised else history.pretrained)
        trained &= (images.parts == "train") & (self.splits.given | ~np.isin(images.identities, history.held_out))
        return (
            np.flatnonzero(trained & (images.labels >= 0)) if supervised else np.union1d(numbers, trained.nonzero()[0])
        )

    def _check_compiling(self, asked: bool | None) -> None:
        """Where compiling fails, go on without it, unless it was asked for."""
        if self.config.compile and (cause := hardware.compile_failure(self.context.accelerator)):
            if asked:
                raise UserError(f"cannot compile here, so add --no-compile: {cause}")
            self.context.terminal.say(f"Not compiling, which would be faster: {cause}")
            self.config = replace(self.config, compile=False)

    def _prepare(self, provenance: Provenance) -> None:
        """Start the run folder, or make sure that it holds the start of this very run."""
        run, config = self.run, self.config
        stored = plain(config)
        if not self.resumed:
            run.clear(config.overwrite)
            run.begin(stored, self.encoder.architecture, provenance)
            return
        before, now = run.provenance().history.pretrained, provenance.history.pretrained
        if changes := differences(run.config(), stored, _FREE_ON_RESUMING):
            raise UserError(f"cannot resume {run.folder} with other settings: {changes}")
        if not np.array_equal(before, now):
            added, gone = len(np.setdiff1d(now, before)), len(np.setdiff1d(before, now))
            raise UserError(
                f"cannot resume {run.folder} with other data: {added} training images are new, {gone} are gone"
            )
        if config.evaluate and run.has_later_probe() and not config.overwrite:
            raise UserError(f"{run.folder} is finished and has been probed since; add --overwrite to probe it again")
        run.check_room_for_head(config.overwrite)

    def _choices(self, count: int) -> list[str]:
        config, images, splits = self.config, self.images, self.splits
        classes = images.classes_of(splits.train)
        labels = "none" + " (a classifier needs two classes or more)" * bool(images.classes)
        if classes:
            several = ", any number to an image" * (images.targets is not None)
            labels = f"{len(splits.train):,} images in {len(classes)} classes{several} ({shortened(list(classes))}); "
            labels += f"{len(splits.test):,} more to test on"
        if lonely := [name for name, count in classes.items() if count == 1]:
            labels += f". Only one image to learn from for: {shortened(lonely)}"
        length = counted(config.epochs, "epoch") if config.epochs else f"{config.minutes:g} min"
        return [
            f"Data: {images.name}, {count:,} images to train on",
            f"Labels: {labels}",
            f"Training: {config.encoder} at {images.size} px (views {config.augment.view_size(images.size)} px), "
            f"batch {config.batch_size}, {length}",
            f"Hardware: {hardware.describe(self.context.accelerator)}",
        ]

    def _train(
        self, title: str, build: Callable[[int], Objective], numbers: np.ndarray, labels: np.ndarray | None
    ) -> None:
        config, run, context, images = self.config, self.run, self.context, self.images
        accelerator, terminal = context.accelerator, context.terminal
        assert config.batch_size is not None
        ranks = accelerator.process_index, accelerator.num_processes
        batches = Batches(images, numbers, config.batch_size, config.seed, *ranks, labels)
        length = Length(ceil((config.epochs or 0) * batches.per_epoch), 60 * (config.minutes or 0))
        if length.steps and length.steps < _FEW_STEPS:
            terminal.say(f"That is only {counted(length.steps, 'step')}, too few to learn much; raise --epochs")
        checkpoint = run.checkpoint()
        kept = {"chunk_size": self._chunk_size(checkpoint), "labels": _digest(images.identities[numbers], labels)}
        if checkpoint and checkpoint["labels"] != kept["labels"]:
            raise UserError(f"cannot resume {run.folder} with other data: the labels have changed")
        share = batches.size // accelerator.num_processes
        if kept["chunk_size"] < share:
            terminal.say(f"Memory: each batch runs in chunks of {kept['chunk_size']} views")
        if checkpoint and min(share, checkpoint["chunk_size"]) != min(share, kept["chunk_size"]):
            terminal.say("The chunk size has changed, so the weights will differ slightly from an unbroken run's")
        with hardware.seeded(config.seed):
            self.objective = build(kept["chunk_size"])
        trainer = Trainer(self.objective, config.optimizer, accelerator, config.seed)
        if checkpoint:
            trainer.restore(checkpoint)
            terminal.say(f"Resuming from step {trainer.step}")
            context.on_main(lambda: run.rewind_metrics(trainer.step))
            for row in run.metrics():  # W&B cannot take rows back, so a resumed run gets a whole new record.
                self.tracker.log_metrics(row)
        elif config.resume:
            terminal.say(f"No checkpoint in {run.folder}: starting afresh")
        if config.compile and trainer.progress(length) < 1:
            terminal.say("Compiling")
            terminal.say(f"Compiled in {trainer.compile(batches):.0f} s")

        with terminal.progress(title) as advance:
            hooks = Hooks(
                advance=advance,
                log=self._log,
                validate=lambda: validation_knn(self.encoder, images, self.splits, accelerator),
                save=lambda state: context.on_main(lambda: run.save_checkpoint(state | kept)),
                checkpoint_seconds=config.checkpoint_seconds,
            )
            trainer.run(batches, length, hooks)
        context.on_main(lambda: run.save_encoder(self.encoder))
        accelerator.free_memory()

    def _chunk_size(self, checkpoint: dict[str, Any] | None) -> int:
        """Chunks change the batch norms' statistics, so a resumed run keeps its own for as long as they fit."""
        if self.config.chunk_size:
            return self.config.chunk_size
        size = self.config.augment.view_size(self.images.size)
        fitting = self.context.on_main(lambda: views_that_fit(self.encoder, size, self.context.accelerator))
        return min(2 * fitting, checkpoint["chunk_size"]) if checkpoint else fitting

    def _log(self, row: dict[str, float]) -> None:
        if self.context.accelerator.is_main_process:
            self.run.log(row)
        self.tracker.log_metrics(row)
        self.context.terminal.show_metrics(row)


def _digest(identities: np.ndarray, labels: np.ndarray | None) -> int:
    """A number that changes when an image gets another label."""
    return 0 if labels is None else xxhash.xxh32_intdigest(labels[np.lexsort((labels, identities))].tobytes())
