"""Learn a sparse-coding encoder, with no labels and no back-propagation."""

from collections.abc import Iterator
from dataclasses import asdict, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from contrastive import hardware
from contrastive.classical.sparse_encoder import Batch, CodingConfig, SparseEncoder
from contrastive.commands.context import Context, SplitConfig, plain
from contrastive.data.rgbd import with_depth
from contrastive.data.splits import History
from contrastive.errors import UserError
from contrastive.evaluation.features import inference_batch
from contrastive.loading import own_size_of
from contrastive.models.interface import SPARSE, Architecture
from contrastive.reporting.wording import counted
from contrastive.run import Provenance
from contrastive.scaling import Scaling
from contrastive.settings import Seed, UserPath, settings


@settings
class DictionaryConfig(SplitConfig):
    out: UserPath | None = None
    """The run folder. Default: a new one under runs/."""
    depth: tuple[str, str] | None = None
    """For RGB-D: how a colour file and its depth file are named, such as '*_rgb.png' '*_depth.png'."""
    image_size: Annotated[int, Field(ge=32, le=1024)] | None = None
    """Side in pixels that images are resized to. Default: their own, up to 64 on a CPU and 224 on a GPU."""
    images: PositiveInt = 2000
    """The most training images to learn from."""
    iterations: PositiveInt = 10
    """Rounds of K-SVD for each dictionary."""
    seed: Seed = 0
    """Seed of the choice of images and patches."""
    coding: CodingConfig = field(default_factory=CodingConfig)

    def __post_init__(self) -> None:
        if self.depth and ([pattern.count("*") for pattern in self.depth] != [1, 1] or len(set(self.depth)) < 2):
            raise ValueError("depth takes two different patterns in quotes, each with one *: '*_rgb.png' '*_depth.png'")


def dictionary(config: DictionaryConfig) -> Path:
    """Write a run folder with the encoder, and return it."""
    context = Context(config.hardware)
    source, device = with_depth(config.source(), config.depth), context.accelerator.device
    size = config.image_size or own_size_of(source, device)
    images, splits = context.load_and_split(config, source, size, History(), Scaling())
    numbers = np.random.default_rng(config.seed).permutation(splits.pretrain)[: config.images]
    if not len(numbers):
        raise UserError(f"{images.name} has no training images")
    architecture = Architecture(
        backbone=SPARSE,
        image_size=size,
        built_for=size,
        attention=False,
        coding=asdict(config.coding),
        depth=config.depth,
        scaling=images.decoded.scaling,
    )
    history = History(pretrained=np.unique(images.identities[numbers]), held_out=images.identities[splits.test])

    def batches(count: int) -> Iterator[Batch]:
        for part in np.array_split(numbers[:count], -(-count // inference_batch(size, device))):
            yield images.inputs(part, device)

    with context.holding(config.out, f"{source.name}-dictionary") as run:

        def learn() -> None:
            run.clear(config.overwrite)
            context.terminal.say(f"Data: {images.name}, {counted(len(numbers), 'image')} to learn from, at {size} px")
            with hardware.seeded(config.seed), context.terminal.progress("Learning") as advance:
                encoder = SparseEncoder(architecture).to(device)
                encoder.learn(batches, len(numbers), config.iterations, advance)
            resolved = replace(config.pinned(source), out=run.folder, image_size=size)
            run.begin(plain(resolved), architecture, Provenance([], history))
            run.save_encoder(encoder)

        context.on_main(learn)
        context.list_copies(run, images, splits)
    context.terminal.say(f"Encoder: {run.folder}", "Next: " + config.probe_command(source, splits, run))
    return run.folder
