"""Settings of `pretrain` and `finetune`."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from contrastive.config.augment import AugmentConfig
from contrastive.config.common import SplitConfig, WandbConfig
from contrastive.config.fields import ImageSize, Pooling, Seed, Share, UserPath, settings
from contrastive.config.probe import HeadKind
from contrastive.config.report import ReportConfig

EXECUTION_SETTINGS = ("out", "resume", "overwrite", "checkpoint_seconds", "compile", "chunk_size", "hardware", "wandb")
"""Those that say how a run is executed, not what it learns or measures."""


@settings
class ModelConfig:
    attention: bool = True
    """Self-attention over the backbone's feature map."""
    pooling: Pooling = "average"
    """How the feature map becomes one vector."""


@settings
class OptimizerConfig:
    name: Literal["muon", "adamw", "sgd"] | None = None
    """muon, adamw or sgd. Default: muon, with AdamW for biases and norms; adamw when starting from hub weights."""
    rate: PositiveFloat | None = None
    """Peak learning rate. Default: the optimiser's usual one."""
    encoder_rate: Share | None = None
    """Learning rate multiplier for the encoder. Default: 1, or much less when starting from hub weights."""
    frozen_norms: bool | None = None
    """Freeze the encoder's batch norm statistics. Default: only when starting from hub weights."""
    weight_decay: NonNegativeFloat | None = None
    """Weight decay, on weight matrices only. Default: the optimiser's usual one."""
    warmup: Share = 0.03
    """Fraction of training for the learning rate's warm-up."""
    decay: Share = 0.7
    """Fraction of training, at its end, over which the learning rate decays linearly to zero."""

    def rate_factor(self, progress: float) -> float:
        """The share of the peak rate to use when the share `progress` of the run has passed."""
        rising = 0.05 + progress / self.warmup if self.warmup else 1
        falling = (1 - progress) / self.decay if self.decay else 1
        return min(1, rising, falling)


@settings
class TwinConfig:
    weights: Literal["shared", "momentum"] = "shared"
    """Whether the anchor's encoder is the partner's, or a moving average of it."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Momentum of that moving average."""
    hidden: PositiveInt = 384
    """Width of the projection head's hidden layer."""
    embedding: PositiveInt = 128
    """Width of the projection head's output."""


@settings
class LossConfig:
    name: Literal["ntxent", "dcl", "vicreg", "barlow"] = "ntxent"
    """The contrastive loss."""
    temperature: PositiveFloat = 0.15
    """Temperature of ntxent and dcl."""


@settings
class DistillConfig:
    image_size: ImageSize | None = None
    """Side in pixels at which the teacher sees the images. Default: as for `probe`."""
    images: Annotated[int, Field(ge=2)] | None = None
    """Training images that the teacher sees, and so the student. Default: as many as fit in a third of the time."""
    crops: Annotated[int, Field(ge=1, le=64)] | None = None
    """Targets for each image: the whole image, then random crops. Default: up to 8, if the time allows."""
    pseudo_labels: bool | None = None
    """Fit the probe on the teacher's predictions for unlabelled images too. Default: yes."""


@settings
class TrainingConfig(SplitConfig):
    wandb: WandbConfig = field(default_factory=WandbConfig)
    out: UserPath | None = None
    """The run folder. Default: a new one under runs/."""
    encoder: UserPath | None = None
    """An architecture (small, resnet18, any timm CNN or ViT), timm:NAME for hub weights, or a run to continue from.
    Default: small on a CPU, resnet18 on a GPU; with a teacher, a pretrained MobileNetV3."""
    epochs: PositiveInt | PositiveFloat | None = None
    """Number of epochs."""
    minutes: PositiveFloat | None = None
    """Wall time of the training loop. Default: 10; 1 for the demo; 200 epochs under 1,000 images."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: their own, up to 64 on a CPU and 224 on a GPU.
    Trained weights keep their size, but on a CPU the hub's drop towards 128 for small images."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Batch size, over all processes. Default: from the hardware, the image size and the number of images."""
    chunk_size: Annotated[int, Field(ge=2)] | None = None
    """Micro-batch size for the encoder; the loss still sees the whole batch. Default: what fits in memory."""
    compile: bool | None = None
    """Compile the views and the model. Default: on a GPU, unless the run is under 3 minutes."""
    seed: Seed = 0
    """Seed of the weights, the batches and the views."""
    resume: bool = False
    """Resume from the run folder's checkpoint, if it has one."""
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


@settings
class PretrainConfig(TrainingConfig):
    teacher: UserPath | None = None
    """A frozen encoder to distil, such as dinov2, timm:NAME or a run folder. --minutes includes its forward pass."""
    distill: DistillConfig = field(default_factory=DistillConfig)
    probe_views: NonNegativeInt | None = None
    """Augmented views of each labelled image to fit the probe on as well. Default: one, up to 20,000 in all."""
    head: HeadKind | None = None
    """The probe's head, as for `probe`."""
    twin: TwinConfig = field(default_factory=TwinConfig)
    loss: LossConfig = field(default_factory=LossConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.teacher and (self.twin, self.loss) != (TwinConfig(), LossConfig()):
            raise ValueError("the twin and loss settings do not apply with a teacher")
        if not self.teacher and self.distill != DistillConfig():
            raise ValueError("the distill settings need a teacher")


@settings
class FinetuneConfig(TrainingConfig):
    label_count: PositiveInt | None = None
    """Train on only this many of the labelled images, with the classes in proportion."""
    validate: bool | None = None
    """Where the data has no validation images, hold some out of training: to choose settings by, to calibrate, and
    to check that fine-tuning helped. Default: yes, out of the label count; if given, on top of it."""
    label_smoothing: Share = 0.1
    """Label smoothing: the fraction of each target that is spread evenly over the classes."""
