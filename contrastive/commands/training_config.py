"""The settings that `pretrain` and `finetune` share, and the defaults that follow from the data and the hardware."""

from dataclasses import field, replace
from typing import Annotated

from accelerate import Accelerator
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from contrastive.commands.context import LearningConfig
from contrastive.commands.report_config import ReportConfig
from contrastive.data import demo
from contrastive.errors import UserError
from contrastive.models.interface import Pooling
from contrastive.settings import ImageSize, Seed, UserPath, settings
from contrastive.training.optimizers import OptimizerConfig
from contrastive.training.views import AugmentConfig

_FEW_IMAGES = 1000


@settings
class ModelConfig:
    attention: bool = True
    """Self-attention over the backbone's feature map."""
    pooling: Pooling = "average"
    """How the feature map becomes one vector."""


@settings
class TrainingConfig(LearningConfig):
    out: UserPath | None = None
    """The run folder. Default: a new one under runs/."""
    encoder: UserPath | None = None
    """An architecture (small, resnet18, any timm CNN), timm:NAME for hub weights, or a run to go on from.
    Default: small on a CPU, resnet18 on a GPU."""
    epochs: PositiveInt | PositiveFloat | None = None
    """Length in passes over the images."""
    minutes: PositiveFloat | None = None
    """Length in wall time of the training loop. Default: 10; 1 for the demo; 200 epochs under 1,000 images."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: their own, up to 64 on a CPU and 224 on a GPU.
    Trained weights keep their size, but on a CPU the hub's drop towards 128 for small images."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Images in a step, over all processes. Default: from the hardware, the image size and the number of images."""
    chunk_size: Annotated[int, Field(ge=2)] | None = None
    """Views that a process holds activations for at once; all negatives still count. Default: what fits in memory."""
    compile: bool | None = None
    """Compile the views and the model. Default: on a GPU, unless the run is under 3 minutes."""
    seed: Seed = 0
    """Seed of the weights, the batches and the views."""
    resume: bool = False
    """Go on from the run folder's checkpoint, if it has one."""
    checkpoint_seconds: NonNegativeFloat = 60
    """Seconds between checkpoints."""
    evaluate: bool = True
    """Where the data has labels, go on to the robustness report; after pre-training, to the probe first."""
    model: ModelConfig = field(default_factory=ModelConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    report: ReportConfig = field(default_factory=ReportConfig)

    def __post_init__(self) -> None:
        if self.epochs and self.minutes:
            raise ValueError("give either epochs or minutes, not both")
        if self.out and self.report.baseline and self.out.resolve() == self.report.baseline.resolve():
            raise ValueError("report.baseline must be another run than out")
        if self.resume and not self.out:
            raise ValueError("resume needs out, the folder of the run to go on with")


def with_defaults[C: TrainingConfig](
    config: C, count: int, from_hub: bool, supervised: bool, accelerator: Accelerator
) -> C:
    """Fill in the length, the batch size and the rates, for `count` images at a known `config.image_size`."""
    size = config.image_size
    assert size is not None
    processes, on_cpu = accelerator.num_processes, accelerator.device.type == "cpu"
    if count < 2 * processes:
        raise UserError(f"training needs at least {2 * processes} training images, but {config.data} has {count}")
    if config.batch_size and (config.batch_size % processes or config.batch_size < 2 * processes):
        raise UserError(f"batch_size {config.batch_size} does not give {processes} processes equal shares of 2 or more")
    usual = (64 if from_hub else 128) if on_cpu else (512 if size <= 32 else 256)
    batch_size = min(config.batch_size or max(usual, 32 * processes), count) // processes * processes

    if not (config.epochs or config.minutes):
        minutes = 1 if str(config.data) == demo.NAME else 10
        config = replace(config, epochs=200) if count < _FEW_IMAGES else replace(config, minutes=minutes)
    worth_compiling = accelerator.device.type == "cuda" and (config.minutes or 3) >= 3
    return replace(
        config,
        batch_size=batch_size,
        augment=config.augment.with_defaults(size, from_hub, supervised),
        compile=worth_compiling if config.compile is None else config.compile,
        optimizer=config.optimizer.with_defaults(from_hub, supervised),
    )
