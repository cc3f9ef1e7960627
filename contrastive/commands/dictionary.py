"""Learn a sparse-coding encoder, with no labels and no back-propagation."""

from collections.abc import Iterator
from dataclasses import asdict, field, replace
from math import ceil
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from contrastive import hardware
from contrastive.config.common import SplitConfig
from contrastive.config.defaults import default_image_size, resolve_data
from contrastive.config.fields import Seed, UserPath, as_plain, settings
from contrastive.console import progress_bar, say
from contrastive.data.decode import native_size
from contrastive.data.input_spec import InputSpec
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.data.splits import SeenImages
from contrastive.errors import UserError
from contrastive.models.encoder import Architecture
from contrastive.pipeline.inputs import find_source, list_duplicates, load_and_split
from contrastive.probing.features import inference_batch
from contrastive.registry import SPARSE
from contrastive.reporting.wording import counted, probe_command
from contrastive.run import Provenance, choose_run
from contrastive.sparse.encoder import CodingConfig, SparseEncoder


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
    device, source = hardware.start(config.hardware).device, find_source(config)
    size = config.image_size or default_image_size(native_size(source), device)
    spec = InputSpec(image_size=size, depth=config.depth)
    images, splits = load_and_split(config, with_extra_channels(source, spec), spec, SeenImages())
    indices = np.random.default_rng(config.seed).permutation(splits.pretrain)[: config.images]
    if not len(indices):
        raise UserError(f"{images.name} has no training images")
    spec = replace(spec, scaling=images.decoded.scaling)
    architecture = Architecture(
        backbone=SPARSE, input=spec, built_for=size, attention=False, coding=asdict(config.coding)
    )
    seen = SeenImages(pretrained=np.unique(images.content_hashes[indices]), held_out=images.content_hashes[splits.test])
    run = choose_run(config.out, f"{source.name}-dictionary")
    resolved = replace(resolve_data(config, source.origin), out=run.folder, image_size=size)

    def batches(count: int) -> Iterator[Tensor]:
        for part in np.array_split(indices[:count], ceil(count / inference_batch(size, device))):
            yield images.inputs(part, device)

    def learn() -> None:
        run.clear(config.overwrite)
        say(f"Data: {images.name}, {counted(len(indices), 'image')} to learn from, at {size} px")
        with hardware.seeded(config.seed), progress_bar("Learning") as advance:
            encoder = SparseEncoder(architecture).to(device)
            encoder.learn(batches, len(indices), config.iterations, advance)
        run.begin(as_plain(resolved), architecture, Provenance([], seen))
        run.save_encoder(encoder)

    with run.lock():
        hardware.on_main(learn)
        list_duplicates(run, images, splits)
    say(f"Encoder: {run.folder}", "Next: " + probe_command(resolved, run.folder, len(splits.train) > 0))
    return run.folder
