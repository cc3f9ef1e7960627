"""Draw originals, attention maps, erased regions and both training views; for a sparse coder, what it is given."""

from dataclasses import field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from PIL.PngImagePlugin import PngInfo
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from augment.crop import resample
from contrastive.classical.channels import channels
from contrastive.classical.foreground import prepare
from contrastive.classical.sparse_encoder import SparseEncoder
from contrastive.commands.context import Context, DataCommandConfig, check_outside
from contrastive.data.decode import decode_many
from contrastive.data.images import find_images
from contrastive.data.rgbd import read_depth
from contrastive.errors import UserError
from contrastive.files import replacing
from contrastive.hardware import seeded
from contrastive.loading import EncoderSource
from contrastive.models.encoder import SMALL
from contrastive.models.interface import ImageEncoder
from contrastive.reporting.pictures import contact_sheet, with_attention
from contrastive.run import check_free
from contrastive.settings import ImageSize, Seed, settings, with_suffix
from contrastive.training.views import AugmentConfig

_MARK = "robust-contrastive preview"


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
    overwrite: bool = False
    """Replace the file even if it is not an earlier preview."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


def preview(config: PreviewConfig) -> Path:
    """Write the picture. If erasure is on at all, it is shown on every image.

    A run's views are those that it was trained on, unless `config.augment` changes any default.
    """
    context, out = Context(config.hardware), config.out.expanduser()
    origin = EncoderSource(config.encoder)
    source = origin.paired(find_images(config.data, config.labels))
    check_outside(out, source)
    check_free(out, config.overwrite, _MARK)
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder = origin.load(size, config.seed)
    chosen = np.random.default_rng(config.seed).permutation(len(source.entries))[: 4 * config.count].tolist()
    pixels, _, faults = decode_many(source, chosen, size)
    shown = [row for row, number in enumerate(chosen) if number not in faults][: config.count]
    images = torch.from_numpy(pixels[shown]) / 255
    if not len(images):
        raise UserError(f"cannot read {source.entries[chosen[0]].name} in {source.origin}: {faults[chosen[0]]}")

    if isinstance(encoder, SparseEncoder):
        rows = _coder_rows(encoder, images, *read_depth(source, [chosen[row] for row in shown], size))
    else:
        if origin.run and config.augment == AugmentConfig():
            trained = origin.run.config()
            config = replace(config, augment=trained["augment"])
            context.terminal.say(f"Views: with the settings of {config.encoder}")
            if "label_smoothing" in trained:
                context.terminal.say("Fine-tuning took only a view like the partner, erased by its label's attention")
        if 0 < (odds := config.augment.erasure.p) < 1:
            context.terminal.say(f"Erasure is shown on every image; training tries it on {odds:.0%} of them")
        rows = _training_rows(config, encoder, images)
    with replacing(out) as file:
        (notes := PngInfo()).add_text("Software", _MARK)
        contact_sheet(rows).save(file, "png", pnginfo=notes)
    if origin.untrained:
        context.terminal.say(
            "The encoder is untrained, so its attention means little; give --encoder RUN to see a trained one's"
        )
    context.terminal.say(f"Preview: {config.out}")
    return config.out


def _training_rows(config: PreviewConfig, encoder: ImageEncoder, images: Tensor) -> dict[str, Tensor]:
    size = encoder.image_size
    augment = config.augment.with_defaults(size, encoder.architecture.from_hub)
    views = replace(augment, erasure=replace(augment.erasure, p=float(augment.erasure.p > 0))).views(size)
    with seeded(config.seed), torch.no_grad():
        anchor = views.anchor(images, augment.view_size(size))
        maps = encoder.attention_map(anchor.images)
        partner = views.partner(images, anchor, maps)
        crops = resample(images, partner.boxes, anchor.images.shape[-1])
        erased = F.interpolate(partner.erased[:, None].float(), crops.shape[-2:], mode="nearest-exact")
        return {
            "Original": images,
            "Its attention": _overlaid(images, encoder.attention_map(images)),
            "Anchor view": anchor.images,
            "Its attention,\ncarried to the\npartner's crop": _overlaid(crops, partner.attention),
            "Erased region": crops.lerp(torch.tensor([1.0, 0, 0.3])[:, None, None], 0.65 * erased),
            "Partner view": partner.images,
        }


def _coder_rows(encoder: SparseEncoder, images: Tensor, depth: Tensor | None = None) -> dict[str, Tensor]:
    (smooth, mask), unused = prepare(images), "" if encoder.config.foreground else "\n(not in use)"
    rows = {"Original": images, "Median filter" + unused: smooth, "Foreground" + unused: smooth * (0.2 + 0.8 * mask)}
    if depth is not None:
        planes = channels(images, depth)
        rows["Depth"] = (
            0.5 - planes["depth"] / planes["depth"].abs().amax((2, 3), True).clamp(min=1e-6) / 2
        ).expand_as(images)
        rows["Surface normals"] = (planes["normals"] + 1) / 2
    return rows


def _overlaid(images: Tensor, maps: Tensor) -> Tensor:
    return torch.stack(list(map(with_attention, images, maps)))
