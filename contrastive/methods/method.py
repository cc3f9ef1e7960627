"""What every way of learning offers to the training loop, and the views that it learns from."""

from dataclasses import asdict
from typing import NamedTuple

import torch
from kornia.augmentation import RandomHorizontalFlip
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from augment import ColorLoss, GaussianNoise, RandomCrop, RandomErasing, TwinViews
from augment.unit_range import without_range_checks
from contrastive.config.augment import AugmentConfig
from contrastive.models.encoder import NetworkEncoder


class TrainingBatch(NamedTuple):
    """Float images (N, 3, H, W) in [0, 1], their targets, and the fraction of training that has passed.

    Without labels, an image's target is its position among the training images.
    """

    images: Tensor
    targets: Tensor
    progress: float


class Branch(nn.Module):
    """Views (N, 3, H, W) to the head's outputs (N, D) and attention maps (N, h, w).

    Attributes:
        chunk_size: Views that the encoder holds activations for at a time. The rest are recomputed in the
            backward pass, once the whole batch's loss is known, so every negative still counts.
    """

    def __init__(self, encoder: NetworkEncoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.chunk_size: int | None = None

    def forward(self, views: Tensor, *directions: Tensor) -> tuple[Tensor, Tensor]:
        """Given a direction (N, map_width) for each view, the maps show where its features point that way."""
        if self.chunk_size is None or len(views) <= self.chunk_size:
            features, maps = self.encoder.features_and_attention(views, *directions)
        else:
            count = -(-len(views) // self.chunk_size)
            chunks = zip(*(each.tensor_split(count) for each in (views, *directions)), strict=True)
            parts = [checkpoint(self.encoder.features_and_attention, *chunk, use_reentrant=False) for chunk in chunks]
            features, maps = (torch.cat(part) for part in zip(*parts, strict=True))
        return self.head(features), maps


class Method(nn.Module):
    """An encoder with a head, and the loss that trains them.

    Attributes:
        view_sizes: The side of each view that an image is encoded as, in one step. Memory is planned by them.
        setup_seconds: Time that went into building it and counts towards the run's length.
    """

    def __init__(self, encoder: NetworkEncoder, head: nn.Module, augment: AugmentConfig) -> None:
        super().__init__()
        self.augment = augment
        self.views = training_views(augment)
        self.view_sizes = [augment.view_size(encoder.image_size)] * 2
        self.branch = Branch(encoder, head)
        self.setup_seconds = 0.0

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor | None]:
        """The loss, and the embeddings (N, D) to watch for collapse, if it can collapse."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Called after each optimiser step."""

    def parameter_groups(self, encoder_rate: float) -> list[tuple[float, list[nn.Parameter]]]:
        """All parameters, by their share of the learning rate."""
        of_encoder = dict.fromkeys(self.branch.encoder.parameters())
        return [(encoder_rate, list(of_encoder)), (1, [each for each in self.parameters() if each not in of_encoder])]

    def forward(self, pixels: Tensor, progress: float, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """The `loss` of uint8 images. Autocast and gradient synchronisation wrap this call."""
        return self.loss(TrainingBatch(pixels.float().div_(255), targets, progress))

    def branches(self) -> list[Branch]:
        return [child for child in self.children() if isinstance(child, Branch)]

    def phases(self) -> list[float]:
        """The progress at which each different kind of step is first taken."""
        return sorted({0, self.augment.erasure.after, self.augment.noise.after or 0} - {1})

    def compile_parts(self) -> None:
        """Compile the views and the encoders. lightly's losses index by masks, which would break the graph."""
        torch.compiler.reset()  # Earlier runs' versions would count towards the limit past which nothing is compiled.
        for name in ("anchor", "disturb"):
            setattr(self.views, name, torch.compile(getattr(self.views, name), dynamic=False))
        for branch in self.branches():
            branch.compile(dynamic=False)


def training_views(config: AugmentConfig) -> TwinViews:
    assert config.noise.std
    crop, color = RandomCrop(**asdict(config.crop)), ColorLoss(**asdict(config.color))
    noise = GaussianNoise(config.noise.p, config.noise.std, config.noise.grain or 1)
    return without_range_checks(TwinViews(crop, color, config.erasure.module(), noise))


def probe_views(config: AugmentConfig) -> nn.Module:
    """Makes views of whole images to fit a probe on. They are few, so erasure and noise are twice as likely."""
    views = training_views(config)
    noise = GaussianNoise(min(1, 2 * config.noise.p), views.noise.std, views.noise.grain)
    erasure = RandomErasing(min(1, 2 * config.erasure.p), config.erasure.area)
    return without_range_checks(nn.Sequential(RandomHorizontalFlip(p=config.crop.flip), views.color, erasure, noise))
