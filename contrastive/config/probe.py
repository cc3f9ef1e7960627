"""Settings of `probe`."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from contrastive.config.augment import AugmentConfig
from contrastive.config.data import SplitConfig
from contrastive.config.fields import ImageSize, Seed, Share, UserPath, settings
from contrastive.config.runtime import WandbConfig

HeadKind = Literal["linear", "gat", "gcn"]


@settings
class GraphConfig:
    language_model: str = "google-bert/bert-base-uncased"
    """The BERT that embeds the labels' names: a name on the Hugging Face hub, or a folder."""
    threshold: Share = 0.4
    """A label has an edge to another that occurs in at least this share of its images."""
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
