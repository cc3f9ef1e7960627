"""Settings of `probe` and `embed`, which use a frozen encoder."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from contrastive.config.augment import AugmentConfig
from contrastive.config.common import DataConfig, SplitConfig, WandbConfig
from contrastive.config.fields import ImageSize, Seed, Share, UserPath, settings, with_suffix

HeadKind = Literal["linear", "gat", "gcn"]


@settings
class GraphConfig:
    language_model: str = "google-bert/bert-base-uncased"
    """The BERT that embeds the labels' names: a name on the Hugging Face hub, or a folder."""
    threshold: Share = 0.4
    """A label has an edge to another that occurs in at least this fraction of its images."""
    neighbours: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The weight that a label's neighbours share; the label keeps the rest."""


@settings
class ProbeConfig(SplitConfig):
    wandb: WandbConfig = field(default_factory=WandbConfig)
    encoder: UserPath
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: UserPath | None = None
    """The run folder to write; it may be the encoder's own. Default: a new one under runs/."""
    head: HeadKind | None = None
    """linear or, for multi-label data, gat or gcn. Default: linear."""
    graph: GraphConfig = field(default_factory=GraphConfig)
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    seed: Seed = 0
    """Seed of a multi-label head, and of an untrained encoder's weights."""
    views: NonNegativeInt | None = None
    """Augmented views of each labelled image to fit the head on as well. Default: one, up to 20,000 in all;
    none for hub weights and sparse coders, which were not trained with these augmentations."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


@settings
class EmbedConfig(DataConfig):
    encoder: UserPath
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: Annotated[UserPath, with_suffix(".npz")]
    """The file to write, with the arrays paths and features."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    reduce: Literal["pca", "tsne", "attention-pca", "attention-tsne"] | None = None
    """Add coordinates by pca, tsne, attention-pca or attention-tsne, and write a .png and an .html map beside the file.
    The attention methods learn from the labels, if there are any."""
    dimensions: Annotated[int, Field(ge=2)] = 2
    """Coordinates for each image. The map shows the first two, and t-SNE gives no more."""
    seed: Seed = 0
    """Seed of the reduction."""
    overwrite: bool = False
    """Replace the files if they exist."""

    def __post_init__(self) -> None:
        if self.dimensions != 2 and not (self.reduce or "").endswith("pca"):
            raise ValueError("dimensions needs --reduce pca or attention-pca; t-SNE always gives 2")
