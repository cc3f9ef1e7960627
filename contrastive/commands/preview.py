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

from augment import TwinViews
from augment.crop import resample
from contrastive.classical.channels import channels
from contrastive.classical.foreground import prepare
from contrastive.classical.sparse_encoder import SparseEncoder
from contrastive.commands.context import Context, DataCommandConfig, check_outside
from contrastive.data.decode import decode_many, sampled_bounds
from contrastive.data.rgbd import read_depth
from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.loading import EncoderSource
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import SMALL
from contrastive.models.interface import ImageEncoder, activation_map
from contrastive.reporting.pictures import contact_sheet, with_attention
from contrastive.run import checked_output
from contrastive.settings import ImageSize, Seed, UserPath, settings, with_suffix
from contrastive.training.supervised import class_directions
from contrastive.training.views import AugmentConfig

_MARK = "robust-contrastive preview"


@settings
class PreviewConfig(DataCommandConfig):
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
    context = Context(config.hardware)
    origin = EncoderSource(config.encoder)
    source = origin.paired(config.source())
    check_outside(config.out, source)
    out = checked_output(config.out, config.overwrite, (b"Software\0" + _MARK.encode(),))
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder = origin.load(size, config.seed)
    chosen = np.random.default_rng(config.seed).permutation(len(source.entries))[: 4 * config.count].tolist()
    pixels, *_, faults = decode_many(source, chosen, size, origin.scaling().completed(sampled_bounds(source)))
    shown = [row for row, number in enumerate(chosen) if number not in faults][: config.count]
    images = torch.from_numpy(pixels[shown]) / 255
    if not len(images):
        raise UserError(f"cannot read {source.entries[chosen[0]].name} in {source.origin}: {faults[chosen[0]]}")

    if isinstance(encoder, SparseEncoder):
        rows = _coder_rows(encoder, images, *read_depth(source, [chosen[row] for row in shown], size))
    else:
        finetuned = False
        if origin.run:
            with origin.run.stored_config() as stored:
                finetuned = "label_smoothing" in stored
                if config.augment == AugmentConfig():
                    config = replace(config, augment=stored["augment"])
                    context.terminal.say(f"Views: with the settings of {config.encoder}")
        if 0 < (odds := config.augment.erasure.p) < 1:
            context.terminal.say(f"Erasure is shown on every image; training tries it on {odds:.0%} of them")
        if finetuned and origin.run:
            labels = [source.entries[chosen[row]].label for row in shown]
            rows = _finetuning_rows(config, origin.run.classifier(), images, labels)
        else:
            rows = _training_rows(config, encoder, images)
    with out.open() as file:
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
    views = _always_erasing(augment, size)
    with seeded(config.seed), torch.no_grad():
        anchor = views.anchor(images, augment.view_size(size))
        maps = encoder.attention_map(anchor.images)
        partner = views.partner(images, anchor, maps)
        crops = resample(images, partner.boxes, anchor.images.shape[-1])
        return {
            "Original": images,
            "Its attention": _overlaid(images, encoder.attention_map(images)),
            "Anchor view": anchor.images,
            "Its attention,\ncarried to the\npartner's crop": _overlaid(crops, partner.attention),
            "Erased region": _marked(crops, partner.erased),
            "Partner view": partner.images,
        }


def _finetuning_rows(
    config: PreviewConfig, classifier: Classifier, images: Tensor, labels: list[str | None]
) -> dict[str, Tensor]:
    """Fine-tuning takes one view, erased by its label's attention. An image with no label gets the predicted one."""
    encoder, size, classes = classifier.encoder, images.shape[-1], classifier.classes
    augment = config.augment.with_defaults(size, encoder.architecture.from_hub, supervised=True)
    views = _always_erasing(augment, size)
    with seeded(config.seed), torch.no_grad():
        predicted = classifier(images).argmax(dim=1).tolist()
        targets = [classes.index(name) if name in classes else n for name, n in zip(labels, predicted, strict=True)]
        crops = views.anchor(images, augment.view_size(size)).images
        directions = class_directions(classifier.head.weight[:, : encoder.map_width], torch.tensor(targets))
        maps = activation_map(encoder.feature_map(crops), directions)
        erased = views.erasure.choose(maps)
        return {
            "Original": images,
            "Crop, with\ncolour loss": crops,
            "Its label's\nattention": _overlaid(crops, maps),
            "Erased region": _marked(crops, erased),
            "Training view": views.noise(views.erasure.cover(crops, erased)),
        }


def _always_erasing(augment: AugmentConfig, size: int) -> TwinViews:
    return replace(augment, erasure=replace(augment.erasure, p=float(augment.erasure.p > 0))).views(size)


def _marked(images: Tensor, cells: Tensor) -> Tensor:
    """The images, with the erased cells (N, h, w) in red."""
    pixels = F.interpolate(cells[:, None].float(), images.shape[-2:], mode="nearest-exact")
    return images.lerp(torch.tensor([1.0, 0, 0.3])[:, None, None], 0.65 * pixels)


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
    return torch.stack(list(map(with_attention, images, maps, strict=True)))
