"""What training does to some images, step by step, as rows of pictures."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from augment import TwinViews
from augment.crop import resample
from contrastive.config.augment import AugmentConfig
from contrastive.hardware import seeded
from contrastive.methods.method import training_views
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder, activation_map
from contrastive.probing.tasks import task_of
from contrastive.reporting.pictures import with_attention


def pretraining_rows(augment: AugmentConfig, encoder: Encoder, images: Tensor, seed: int) -> dict[str, Tensor]:
    views = _always_erasing(augment)
    with seeded(seed), torch.no_grad():
        anchor = views.anchor(images, augment.view_size(encoder.image_size))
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


def distillation_rows(augment: AugmentConfig, encoder: Encoder, images: Tensor, seed: int) -> dict[str, Tensor]:
    """The student takes one view. Its own attention stands in for the teacher's, which a run does not keep."""
    views = _always_erasing(augment)
    with seeded(seed), torch.no_grad():
        maps, crops = encoder.attention_map(images), views.anchor(images, augment.view_size(encoder.image_size))
        view = views.disturb(crops, maps, torch.tensor([0.0, 0, 1, 1]).expand(len(images), 4))
        return {
            "Original, as the\nteacher sees it": images,
            "The student's\nattention": _overlaid(images, maps),
            "Crop, with\ncolour loss": crops.images,
            "Erased region": _marked(crops.images, view.erased),
            "Student's view": view.images,
        }


def finetuning_rows(
    augment: AugmentConfig, classifier: Classifier, images: Tensor, labels: list[str | None], seed: int
) -> dict[str, Tensor]:
    """Fine-tuning takes one view, erased by its label's attention. An image with no label gets the predicted one."""
    encoder, task, views = classifier.encoder, task_of(classifier), _always_erasing(augment)
    with seeded(seed), torch.no_grad():
        logits = classifier(images)
        for row, name in zip(logits, labels, strict=True):
            if name in task.classes:
                row.fill_(-torch.inf)[task.classes.index(name)] = 1e4
        crops = views.anchor(images, augment.view_size(images.shape[-1])).images
        directions = task.evidence(classifier.head.weight[:, : encoder.map_width], task.decide(logits)[1])
        maps = activation_map(encoder.feature_map(crops), directions)
        erased = views.erasure.choose(maps)
        return {
            "Original": images,
            "Crop, with\ncolour loss": crops,
            "Its label's\nattention": _overlaid(crops, maps),
            "Erased region": _marked(crops, erased),
            "Training view": views.noise(views.erasure.cover(crops, erased)),
        }


def _always_erasing(augment: AugmentConfig) -> TwinViews:
    return training_views(replace(augment, erasure=replace(augment.erasure, p=float(augment.erasure.p > 0))))


def _marked(images: Tensor, cells: Tensor) -> Tensor:
    """The images, with the erased cells (N, h, w) in red."""
    pixels = F.interpolate(cells[:, None].float(), images.shape[-2:], mode="nearest-exact")
    return images.lerp(torch.tensor([1.0, 0, 0.3])[:, None, None], 0.65 * pixels)


def _overlaid(images: Tensor, maps: Tensor) -> Tensor:
    return torch.stack(list(map(with_attention, images, maps, strict=True)))
