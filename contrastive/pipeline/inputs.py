"""Finding, decoding and splitting a command's images, and telling the user what became of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from contrastive.config.common import DataConfig, SplitConfig
from contrastive.console import say
from contrastive.data.cache import decode_cached
from contrastive.data.decode import native_size, sampled_bounds
from contrastive.data.images import ImageSet, load_images
from contrastive.data.input_spec import InputSpec
from contrastive.data.manifest import Manifest
from contrastive.data.readers.find import find_images
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.data.readers.source import Source
from contrastive.data.splits import SeenImages, Splits, split
from contrastive.errors import UserError
from contrastive.hardware import on_main
from contrastive.loading import EncoderSource
from contrastive.models.encoder import Encoder
from contrastive.reporting.tables import copies_table
from contrastive.run import Run


def find_source(config: DataConfig) -> Source:
    return find_images(config.data, config.labels, config.task)


def with_data_of[C: DataConfig](run: Run, config: C) -> C:
    """The settings with the data that the run's classifier was fitted on."""
    with run.stored_config(latest=True) as stored:
        task = stored["task"] if config.task == "auto" else config.task
        return replace(config, data=stored["data"], labels=stored["labels"], task=task)


def encoder_for(
    weights: EncoderSource, source: Source, device: torch.device, size: int | None, seed: int = 0
) -> tuple[Encoder, Source]:
    """A frozen encoder at `size` or its default, and the source with all the channels that it takes."""
    encoder = weights.load(size or weights.default_size(native_size(source), device), seed)
    return encoder, with_extra_channels(source, encoder.input)


def load_for(spec: InputSpec, source: Source) -> ImageSet:
    """The images as a trained model takes them."""
    images = load_images(source, spec.image_size, spec.scaling.completed(sampled_bounds(source)))
    say(*images.notes)
    return images


def load_and_split(config: SplitConfig, source: Source, spec: InputSpec, seen: SeenImages) -> tuple[ImageSet, Splits]:
    """The images for an encoder that has `seen` some, scaled as suits the training images alone."""
    images = load_images(source, spec.image_size, spec.scaling.fitted(sampled_bounds(source)))
    say(*images.notes)
    if config.split_like:
        seen = seen._replace(held_out=Run(config.split_like).provenance().seen.held_out)
    splits = split(images, seen, config.split_seed)
    if config.split_like and not images.are_exactly(splits.test, seen.held_out):
        raise UserError(f"{images.name} does not give the test images that {config.split_like} held out")
    bounds = images.decoded.bounds
    scaling = spec.scaling.fitted(bounds[images.entries[np.union1d(splits.pretrain, splits.train)]]).completed(bounds)
    if scaling != images.decoded.scaling:
        images = replace(images, decoded=decode_cached(source, spec.image_size, scaling))
    say(*scaling.describe())
    return images, splits


def list_duplicates(run: Run, images: Manifest, splits: Splits) -> None:
    if len(images.pairs):
        file = on_main(lambda: run.save_copies(copies_table(images, splits)))
        repeated = len(images.names) - len(np.unique(images.duplicate_groups))
        withheld = (images.source_splits == "train").sum() - len(splits.pretrain) if splits.given else 0
        kept_out = f". Training images with a test duplicate, which pre-training leaves out: {withheld:,}"
        say(f"Duplicate images: {repeated:,}, listed in {file}{kept_out if withheld else ''}")


def check_outside(picture: Path, source: Source) -> None:
    """Refuse to write a picture among the data."""
    if picture.resolve().is_relative_to(source.origin):
        raise UserError(f"{picture} would become one of the images; choose an --out outside {source.origin}")
