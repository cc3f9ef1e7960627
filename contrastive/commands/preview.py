"""Draw originals, attention maps, erased regions and both training views; for a sparse coder, what it is given."""

from dataclasses import field
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from PIL.PngImagePlugin import PngInfo
from pydantic import Field
from torch import Tensor

from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.common import DataConfig
from contrastive.config.defaults import resolve_augment
from contrastive.config.fields import ImageSize, Seed, UserPath, settings, with_suffix
from contrastive.console import say
from contrastive.data.decode import decode_many, sampled_bounds
from contrastive.data.input_spec import InputSpec, join_channels
from contrastive.data.readers.rgbd import read_extra_channels
from contrastive.data.readers.source import Source
from contrastive.errors import UserError
from contrastive.loading import EncoderSource
from contrastive.models.conv_encoder import SMALL
from contrastive.pipeline.inputs import check_outside, encoder_for, find_source
from contrastive.reporting.pictures import contact_sheet
from contrastive.reporting.view_pictures import distillation_rows, finetuning_rows, pretraining_rows
from contrastive.run import Run, checked_output
from contrastive.sparse.encoder import SparseEncoder, input_rows

_MARK = "robust-contrastive preview"


@settings
class PreviewConfig(DataConfig):
    out: Annotated[UserPath, with_suffix(".png")] = Path("preview.png")
    """The picture to write."""
    encoder: UserPath = Path(SMALL)
    """Whose attention to show: a run folder, timm:NAME, or an architecture, untrained."""
    count: Annotated[int, Field(ge=1, le=64)] = 8
    """How many images to show."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: as in pre-training."""
    seed: Seed = 0
    """Seed of the choice of images and of the views."""
    overwrite: bool = False
    """Replace the file even if it is not an earlier preview."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


def preview(config: PreviewConfig) -> Path:
    """Write the picture. If erasure is on at all, it is shown on every image.

    A run's views are those that it was trained on, unless `config.augment` changes any default.
    """
    device, weights = hardware.start(config.hardware).device, EncoderSource(config.encoder)
    encoder, source = encoder_for(weights, find_source(config), device, config.image_size, config.seed)
    check_outside(config.out, source)
    out = checked_output(config.out, config.overwrite, (b"Software\0" + _MARK.encode(),))
    images, labels = _sample(config, source, encoder.input)
    if isinstance(encoder, SparseEncoder):
        rows = input_rows(encoder, images)
    else:
        augment, finetuned = _augment_of(config, weights)
        augment = resolve_augment(augment, encoder.image_size, encoder.architecture.from_hub, finetuned)
        if 0 < augment.erasure.p < 1:
            say(f"Erasure is shown on every image; training tries it on {augment.erasure.p:.0%} of them")
        if finetuned:
            rows = finetuning_rows(augment, Run(config.encoder).classifier(), images, labels, config.seed)
        elif weights.run and weights.run.config().get("teacher"):
            say("Training erased by the teacher's attention. With it as --encoder, the second row shows its maps")
            rows = distillation_rows(augment, encoder, images, config.seed)
        else:
            rows = pretraining_rows(augment, encoder, images, config.seed)
    with out.open() as file:
        (notes := PngInfo()).add_text("Software", _MARK)
        contact_sheet(rows).save(file, "png", pnginfo=notes)
    if weights.untrained:
        say("The encoder is untrained, so its attention means little; give --encoder RUN for a trained one's")
    say(f"Preview: {config.out}")
    return config.out


def _sample(config: PreviewConfig, source: Source, spec: InputSpec) -> tuple[Tensor, list[str | None]]:
    """Random readable images, and their classes."""
    chosen = np.random.default_rng(config.seed).permutation(len(source.entries))[: 4 * config.count].tolist()
    block = decode_many(source, chosen, spec.image_size, spec.scaling.completed(sampled_bounds(source)))
    if not (shown := [index for index in chosen if index not in block.faults][: config.count]):
        raise UserError(f"cannot read {source.entries[chosen[0]].name} in {source.origin}: {block.faults[chosen[0]]}")
    color = torch.from_numpy(block.pixels[np.isin(chosen, shown)]) / 255
    labels = [source.entries[index].label for index in shown]
    return join_channels(color, read_extra_channels(source, shown, spec.image_size)), labels


def _augment_of(config: PreviewConfig, weights: EncoderSource) -> tuple[AugmentConfig, bool]:
    """The settings of the views, and whether they are fine-tuning's."""
    if not weights.run:
        return config.augment, False
    with weights.run.stored_config() as stored:
        if config.augment == AugmentConfig():
            say(f"Views: with the settings of {config.encoder}")
            return AugmentConfig(**stored["augment"]), "label_smoothing" in stored
        return config.augment, "label_smoothing" in stored
