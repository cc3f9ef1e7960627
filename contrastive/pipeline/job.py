"""What `prepare` hands to the later stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from accelerate import Accelerator

from contrastive import hardware
from contrastive.config.fields import as_plain
from contrastive.config.probe import ProbeConfig
from contrastive.config.training import TrainingConfig
from contrastive.console import say
from contrastive.data.images import ImageSet
from contrastive.data.splits import SeenImages, Splits
from contrastive.loading import EncoderSource
from contrastive.models.encoder import Encoder, NetworkEncoder
from contrastive.pipeline import resume
from contrastive.pipeline.inputs import list_duplicates
from contrastive.pipeline.teacher import TeacherPlan
from contrastive.pipeline.test_sets import TestSets
from contrastive.probing.fitting import Head
from contrastive.probing.tasks import class_counts
from contrastive.probing.tasks.task import ProbeResult, Task
from contrastive.reporting.tracking import Tracker
from contrastive.reporting.wording import counted, shortened
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.run import Provenance, Run


@dataclass(frozen=True)
class Job[C: TrainingConfig | ProbeConfig]:
    """Settings that are resolved, inputs that are checked, and a run folder that is still to be opened.

    Attributes:
        encoder: The starting point, which no stage changes, and `weights` where it came from.
        head, probe_views: How a probe is fitted.
    """

    config: C
    accelerator: Accelerator
    run: Run
    images: ImageSet
    splits: Splits
    task: Task
    weights: EncoderSource
    encoder: Encoder
    head: Head
    probe_views: int | None

    @property
    def has_labels(self) -> bool:
        return len(self.splits.train) > 0

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.config.wandb)

    @contextmanager
    def open_run(self) -> Iterator[Run]:
        """Lock the run folder, record what the run is, and log to W&B for the length of the block."""
        with self.run.lock():
            hardware.on_main(self.begin)
            list_duplicates(self.run, self.images, self.splits)
            with self.tracker.open(self.run.folder, as_plain(self.config)):
                yield self.run

    def begin(self) -> None:
        """Give the run a copy of the encoder or, in the encoder's own folder, make room for a new head."""
        run, provenance, in_place = self.run, self.weights.provenance(), self.weights.is_run(self.run)
        run.clear(self.config.overwrite, head_only=in_place)
        if in_place:
            run.save_config(as_plain(self.config), of_later_probe=True)
            run.describe_encoder(self.encoder.architecture, provenance.augmentations)
            return
        run.begin(as_plain(self.config), self.encoder.architecture, provenance)
        run.save_encoder(self.encoder)
        for row in self.weights.run.metrics() if self.weights.run else []:
            run.log(row)


@dataclass(frozen=True)
class TrainingJob[C: TrainingConfig](Job[C]):
    """A job that trains on the images `indices`, with their `targets` if it is supervised.

    Attributes:
        seen: What the encoder will have seen.
        test_sets: What the report will score, if there is to be one.
    """

    encoder: NetworkEncoder
    indices: np.ndarray
    targets: np.ndarray | None
    seen: SeenImages
    test_sets: TestSets | None
    teacher: TeacherPlan | None

    def begin(self) -> None:
        """Start the run folder, or make sure that it holds the start of this very run."""
        if resume.run_to_resume(self.config):
            labels = resume.label_digest(self.images.content_hashes[self.indices], self.targets)
            resume.check_same_run(self.run, self.config, self.seen, labels)
        else:
            augmentations = sorted({*self.config.augment.in_use(), *(self.weights.provenance().augmentations or [])})
            self.run.clear(self.config.overwrite)
            self.run.begin(as_plain(self.config), self.encoder.architecture, Provenance(augmentations, self.seen))
        say(*self._choices())

    def _choices(self) -> list[str]:
        config, images, splits = self.config, self.images, self.splits
        counts = class_counts(images.targets[splits.train], images.classes)
        labels = "none (a classifier needs two classes or more)" if images.classes else "none"
        if counts:
            labels = f"{len(splits.train):,} images in {len(counts)} {self.task.noun} ({shortened(list(counts))}); "
            labels += f"{len(splits.test):,} more to test on"
        if lonely := [name for name, count in counts.items() if count == 1]:
            labels += f". Only one image to learn from for: {shortened(lonely)}"
        length = counted(config.epochs, "epoch") if config.epochs else f"{config.minutes:g} min"
        return [
            f"Data: {images.name}, {len(self.indices):,} images to train on",
            f"Labels: {labels}",
            f"Training: {config.encoder} at {images.size} px (views {config.augment.view_size(images.size)} px), "
            f"batch {config.batch_size}, {length}",
            f"Hardware: {hardware.describe(self.accelerator)}",
        ]


@dataclass(frozen=True)
class TrainingResult:
    """The run folder and, if the run was evaluated, its scores."""

    folder: Path
    probe: ProbeResult | None = None
    robustness: RobustnessResult | None = None
