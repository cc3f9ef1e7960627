"""The contrastive objective: twin encoders must agree on two views of an image."""

import copy
from typing import Annotated, Literal

import torch
from lightly.models.modules import SimCLRProjectionHead
from lightly.models.utils import update_momentum
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from contrastive.models.encoder import Encoder, activation_map
from contrastive.settings import settings
from contrastive.training.losses import GatheredLoss, LossConfig
from contrastive.training.views import AugmentConfig


@settings
class TwinConfig:
    weights: Literal["shared", "momentum"] = "shared"
    """Whether the anchor's encoder is the partner's, or a moving average of it."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Share of its weights that the momentum twin keeps at each step."""
    hidden: PositiveInt = 384
    """Width of the projection head's hidden layer."""
    embedding: PositiveInt = 128
    """Width of the projection head's output."""


class Branch(nn.Module):
    """One twin: views (N, 3, H, W) to embeddings (N, D) and attention maps (N, h, w).

    Args:
        chunk_size: Views that the encoder holds activations for at a time. The rest are recomputed in the
            backward pass, once the whole batch's loss is known, so every negative still counts.
    """

    def __init__(self, encoder: Encoder, config: TwinConfig, chunk_size: int | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = SimCLRProjectionHead(encoder.map_width, config.hidden, config.embedding)
        self.chunk_size = chunk_size

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        if self.chunk_size is None or len(views) <= self.chunk_size:
            features, maps = self._encode(views)
        else:
            chunks = views.tensor_split(-(-len(views) // self.chunk_size))
            parts = [checkpoint(self._encode, chunk, use_reentrant=False) for chunk in chunks]
            features, maps = (torch.cat(part) for part in zip(*parts, strict=True))
        return self.head(features), maps

    def _encode(self, views: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.encoder.feature_map(views)
        return self.encoder.pool(maps), activation_map(maps)


class TwinObjective(nn.Module):
    """A uint8 batch (N, 3, H, W) and the run's progress from 0 to 1, to the loss and the embeddings (N, D)."""

    def __init__(
        self,
        encoder: Encoder,
        augment: AugmentConfig,
        twin: TwinConfig,
        loss: LossConfig,
        chunk_size: int | None = None,
    ) -> None:
        super().__init__()
        self.augment = augment
        self.views = augment.views(encoder.image_size)
        self.branch = Branch(encoder, twin, chunk_size)
        self.twin = copy.deepcopy(self.branch).requires_grad_(False) if twin.weights == "momentum" else None
        self.momentum = twin.momentum
        self.loss = GatheredLoss(loss)

    def forward(self, batch: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        if self.twin:
            with torch.no_grad():
                update_momentum(self.branch, self.twin, self.momentum)
        images = batch.float().div_(255)
        anchor = self.views.anchor(images, self.augment.view_size(batch.shape[-1]))
        first, maps = (self.twin or self.branch)(anchor.images)
        partner = self.views.partner(images, anchor, maps, erase=progress >= self.augment.erase_after)
        second, _ = self.branch(partner.images)
        return self.loss(first, second), first.detach()

    def compile_parts(self) -> None:
        """Compile the views and the encoders. lightly's losses index by masks, which would break the graph."""
        for name in ("anchor", "partner"):
            setattr(self.views, name, torch.compile(getattr(self.views, name), dynamic=False))
        for branch in filter(None, (self.branch, self.twin)):
            branch.compile(dynamic=False)
