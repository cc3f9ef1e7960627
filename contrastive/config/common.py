"""Settings that most commands share: the hardware, W&B, and the images with their labels and splits."""

from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, ValidatorFunctionWrapHandler, WrapValidator
from torch.utils.data import DataLoader, Dataset

from contrastive.config.fields import Seed, UserPath, settings


@settings
class HardwareConfig:
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Number format of the network; auto is the fastest that the hardware has natively."""
    threads: PositiveInt | None = None
    """CPU threads for each process. Default: this process's share of the cores."""

    def exact(self) -> HardwareConfig:
        """These settings with fp32, unless a precision was asked for."""
        return replace(self, precision="fp32") if self.precision == "auto" else self


@settings
class WandbConfig:
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """Auto follows W&B's own setting; without one it is online if you are logged in, else offline in the run folder."""
    project: str | None = None
    """The W&B project. Default: WANDB_PROJECT, else robust-contrastive."""
    group: str | None = None
    """The W&B group. Default: none; in a sweep, its folder's name."""
    images: bool = False
    """Also send the report page, which holds some of your images."""


Labels = Literal["auto", "folders", "none"]
TaskName = Literal["auto", "single", "multi"]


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
    """A folder of images, a CSV, a VOC folder, or cifar10, cifar100 or stl10. Default: a built-in demo."""
    hardware: HardwareConfig = field(default_factory=HardwareConfig)


@settings
class DataConfig(ImagesConfig):
    labels: Annotated[Labels | UserPath, Field(union_mode="left_to_right"), AfterValidator(_is_rule_or_file)] = "auto"
    """Whether subfolders are classes (auto, folders, none), or a CSV with labels for some of the folder's images.
    Auto says yes unless they have subfolders of their own."""
    task: TaskName = "auto"
    """Whether an image has one class or any number of labels. Auto stops where a table could mean either."""


@settings
class SplitConfig(DataConfig):
    split_seed: Seed = 0
    """Seed of the test and validation splits, where the data has none."""
    split_like: UserPath | None = None
    """Hold out the same test images as this run, so that the two can be compared."""
    overwrite: bool = False
    """Replace what the run folder holds."""
