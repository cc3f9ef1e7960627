"""What the commands share: settings for data and hardware, and a started process with its terminal."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, ValidatorFunctionWrapHandler, WrapValidator
from torch.utils.data import DataLoader, Dataset

from contrastive import hardware
from contrastive.data.cache import decode_once
from contrastive.data.datasets import ORIGIN
from contrastive.data.decode import sampled_bounds
from contrastive.data.images import ImageSet, find_images, load_images
from contrastive.data.layout import Labels, Task
from contrastive.data.source import Source
from contrastive.data.splits import History, Splits, split
from contrastive.errors import UserError
from contrastive.hardware import HardwareConfig
from contrastive.reporting.tables import copies_table
from contrastive.reporting.terminal import Terminal
from contrastive.reporting.tracking import Tracker, WandbConfig
from contrastive.run import Run
from contrastive.scaling import Scaling
from contrastive.settings import Seed, UserPath, settings


def _unless_datasets(value: Any, as_path: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, DataLoader):
        raise ValueError("give its .dataset, not a DataLoader")
    return value if isinstance(value, Dataset | Mapping) else as_path(value)


def _is_rule_or_file(labels: Labels | Path) -> Labels | Path:
    if isinstance(labels, Path) and not labels.suffix:
        raise ValueError("give auto, folders, none or a CSV file")
    return labels


@settings
class ImagesConfig:
    data: Annotated[UserPath | None, WrapValidator(_unless_datasets)] = None
    """A folder of images, a CSV that lists them, or cifar10, cifar100 or stl10. Default: a built-in demo."""
    hardware: HardwareConfig = field(default_factory=HardwareConfig)


@settings
class DataCommandConfig(ImagesConfig):
    labels: Annotated[Labels | UserPath, Field(union_mode="left_to_right"), AfterValidator(_is_rule_or_file)] = "auto"
    """Whether subfolders are classes (auto, folders, none), or a CSV with labels for some of the folder's images.
    Auto says yes unless they have subfolders of their own."""
    task: Task = "auto"
    """Whether an image has one class or any number of labels. Auto stops where a table could mean either."""

    def source(self) -> Source:
        return find_images(self.data, self.labels, self.task)

    def pinned(self, source: Source) -> Self:
        """These settings with the data named so that it is found from any folder."""
        labels = self.labels.resolve() if isinstance(self.labels, Path) else self.labels
        return replace(self, data=Path(source.origin), labels=labels)


@settings
class SplitConfig(DataCommandConfig):
    split_seed: Seed = 0
    """Seed of the test and validation shares, where the data has none."""
    split_like: UserPath | None = None
    """Hold out the same test images as this run, so that the two can be compared."""
    overwrite: bool = False
    """Replace what the run folder holds."""

    def splits(self, images: ImageSet, history: History) -> Splits:
        """Split the images for an encoder with `history`."""
        if self.split_like:
            history = replace(history, held_out=Run(self.split_like).provenance().history.held_out)
        splits = split(images, history, self.split_seed)
        if self.split_like and not _are_same_images(images, splits.test, history.held_out):
            raise UserError(f"{images.name} does not give the test images that {self.split_like} held out")
        return splits

    def probe_command(self, source: Source, splits: Splits, run: Run) -> str:
        """How the user can go on to fit a classifier in `run`."""
        folder, pinned = str(run.folder), self.pinned(source)
        if source.origin.startswith(ORIGIN):
            return f"contrastive.probe(contrastive.ProbeConfig(encoder={folder!r}, data=dataset, out={folder!r}))"
        if not len(splits.train):
            return command_line("probe", encoder=folder, data="CLASS_FOLDERS_OR_CSV", out=folder)
        labels = {} if self.labels == "auto" else {"labels": pinned.labels}
        task = {} if self.task == "auto" else {"task": self.task}
        return command_line("probe", encoder=folder, data=pinned.data, **labels, **task, out=folder)


def _are_same_images(images: ImageSet, numbers: np.ndarray, identities: np.ndarray) -> bool:
    """Whether the images `numbers` are those with `identities`, apart from copies."""
    same_pictures = np.array_equal(images.copies_of(numbers), images.known_from(identities))
    return same_pictures and bool(np.isin(identities, images.identities).all())


@settings
class LearningConfig(SplitConfig):
    wandb: WandbConfig = field(default_factory=WandbConfig)


def plain(config: object) -> dict[str, Any]:
    """Settings as the lists, strings and numbers that YAML and W&B take."""
    return TypeAdapter(type(config)).dump_python(config, mode="json")


def command_line(command: str, **flags: object) -> str:
    """A command for the user to copy."""
    return shlex.join(
        ["contrastive", command, *(word for name, value in flags.items() for word in (f"--{name}", str(value)))]
    )


def check_outside(picture: Path, source: Source) -> None:
    """Refuse to write a picture among the data."""
    if picture.resolve().is_relative_to(source.origin):
        raise UserError(f"{picture} would become one of the images; choose an --out outside {source.origin}")


class Context:
    """A process that is set up to run a command, alone or as one of several."""

    def __init__(self, config: HardwareConfig) -> None:
        self.accelerator = hardware.start(config)
        self.terminal = Terminal(speaks=self.accelerator.is_main_process)
        self.said: set[str] = set()

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Do `work` once, in the main process; the others wait for its result."""
        return hardware.on_main(self.accelerator, work)

    def load(self, source: Source, size: int, scaling: Scaling | None = None) -> ImageSet:
        """Decode a source, and tell the user of anything that was left out."""
        with self.terminal.progress("Decoding") as advance:
            images = load_images(source, size, advance, scaling)
        self.terminal.say(*(note for note in images.notes if note not in self.said))
        self.said.update(images.notes)
        return images

    def load_and_split(
        self, config: SplitConfig, source: Source, size: int, history: History, inherited: Scaling
    ) -> tuple[ImageSet, Splits]:
        """The images to learn from, scaled as suits the training images alone, which the split must name first."""
        images = self.load(source, size, inherited.fitted(sampled_bounds(source)))
        splits = config.splits(images, history)
        scaling = inherited.fitted(images.decoded.bounds[images.entries[np.union1d(splits.pretrain, splits.train)]])
        scaling = scaling.completed(images.decoded.bounds)
        if scaling != images.decoded.scaling:
            with self.terminal.progress("Decoding") as advance:
                images = replace(images, decoded=decode_once(source, size, scaling, advance))
        self.terminal.say(*scaling.describe())
        return images, splits

    def list_copies(self, run: Run, images: ImageSet, splits: Splits) -> None:
        """Store the pairs of copies, if there are any, and say what became of them."""
        if len(images.pairs):
            file = self.on_main(lambda: run.save_copies(copies_table(images, splits)))
            repeated = len(images.names) - len(np.unique(images.copy_groups))
            withheld = (images.parts == "train").sum() - len(splits.pretrain) if splits.given else 0
            kept_out = f". Training images with a test copy, which pre-training leaves out: {withheld:,}"
            self.terminal.say(f"Images that copy another: {repeated:,}, listed in {file}{kept_out if withheld else ''}")

    @contextmanager
    def holding(self, out: Path | None, title: str) -> Iterator[Run]:
        """The run folder `out`, or a new one named after `title`, locked against other commands."""
        run = Run(out) if out else self.on_main(lambda: Run.fresh(title))
        with ExitStack() as stack:
            self.on_main(lambda: stack.enter_context(run.locked()))
            yield run

    def tracking(self, wandb: WandbConfig, folder: Path, config: object) -> Tracker:
        """A W&B run, which only the main process logs to."""
        wandb = wandb if self.accelerator.is_main_process else replace(wandb, mode="disabled")
        return Tracker(wandb, folder, plain(config), self.terminal.say)
