"""Draw originals, attention maps, erased regions and both training views."""

from dataclasses import field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from augment.crop import resample
from contrastive.commands.context import Context, DataCommandConfig
from contrastive.data.decode import decode_many
from contrastive.data.images import find_images
from contrastive.errors import UserError
from contrastive.files import replacing
from contrastive.hardware import seeded
from contrastive.loading import EncoderSource
from contrastive.models.encoder import SMALL
from contrastive.reporting.pictures import contact_sheet, with_attention
from contrastive.settings import ImageSize, Seed, settings, with_suffix
from contrastive.training.views import AugmentConfig


@settings
class PreviewConfig(DataCommandConfig):
    out: Annotated[Path, with_suffix(".png")] = Path("preview.png")
    """The picture to write."""
    encoder: Path = Path(SMALL)
    """Whose attention to show: a run folder, timm:NAME, or an architecture, untrained."""
    count: Annotated[int, Field(ge=1, le=64)] = 8
    """How many images to show."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: as in pre-training."""
    seed: Seed = 0
    """Seed of the choice of images and of the views."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


def preview(config: PreviewConfig) -> Path:
    """Write the picture. If erasure is on at all, it is shown on every image."""
    context = Context(config.hardware)
    source, origin = find_images(config.data, config.labels), EncoderSource(config.encoder)
    if config.out.expanduser().resolve().is_relative_to(source.origin):
        raise UserError(f"{config.out} would become one of the images; choose an --out outside {config.data}")
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder = origin.load(size, config.seed)
    chosen = np.random.default_rng(config.seed).permutation(len(source.entries))[: 4 * config.count].tolist()
    pixels, _, faults = decode_many(source, chosen, size)
    images = torch.from_numpy(pixels[[number not in faults for number in chosen]][: config.count]) / 255
    if not len(images):
        raise UserError(f"cannot read {source.entries[chosen[0]].name} in {source.origin}: {faults[chosen[0]]}")

    augment = config.augment.with_defaults(size, encoder.architecture.from_hub)
    views = replace(augment, erasure=replace(augment.erasure, p=float(augment.erasure.p > 0))).views(size)
    with seeded(config.seed), torch.no_grad():
        anchor = views.anchor(images, augment.view_size(size))
        maps = encoder.attention_map(anchor.images)
        partner = views.partner(images, anchor, maps)
        crops = resample(images, partner.boxes, anchor.images.shape[-1])
        erased = F.interpolate(partner.erased[:, None].float(), crops.shape[-2:], mode="nearest-exact")
        rows = {
            "Original": images,
            "Its attention": _overlaid(images, encoder.attention_map(images)),
            "Anchor view": anchor.images,
            "Its attention,\ncarried to the\npartner's crop": _overlaid(crops, partner.attention),
            "Erased region": crops.lerp(torch.tensor([1.0, 0, 0.3])[:, None, None], 0.65 * erased),
            "Partner view": partner.images,
        }
    with replacing(config.out.expanduser()) as file:
        contact_sheet(rows).save(file, "png")
    if origin.untrained:
        context.terminal.say(
            "The encoder is untrained, so its attention means little; give --encoder RUN to see a trained one's"
        )
    context.terminal.say(f"Preview: {config.out}")
    return config.out


def _overlaid(images: Tensor, maps: Tensor) -> Tensor:
    return torch.stack(list(map(with_attention, images, maps)))
