"""The contrastive objective: twin encoders must agree on two views of an image."""

import copy
from typing import Annotated, Literal

import torch
from lightly.models.modules import SimCLRProjectionHead
from lightly.models.utils import update_momentum
from pydantic import Field, PositiveInt
from torch import Tensor

from contrastive.models.encoder import Encoder
from contrastive.settings import settings
from contrastive.training.losses import GatheredLoss, LossConfig
from contrastive.training.objective import Branch, Objective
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


class TwinObjective(Objective):
    """The contrastive loss between the twins' embeddings of the two views. It uses no labels."""

    def __init__(
        self,
        encoder: Encoder,
        augment: AugmentConfig,
        twin: TwinConfig,
        loss: LossConfig,
        chunk_size: int | None = None,
    ) -> None:
        head = SimCLRProjectionHead(encoder.map_width, twin.hidden, twin.embedding)
        super().__init__(Branch(encoder, head, chunk_size), augment)
        self.twin = copy.deepcopy(self.branch).requires_grad_(False) if twin.weights == "momentum" else None
        self.momentum = twin.momentum
        self.loss = GatheredLoss(loss)

    def forward(self, batch: Tensor, progress: float, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if self.twin:
            with torch.no_grad():
                update_momentum(self.branch, self.twin, self.momentum)
        images = batch.float().div_(255)
        anchor = self.anchor(images)
        first, maps = (self.twin or self.branch)(anchor.images)
        second, _ = self.branch(self.partner(images, anchor, maps, progress))
        return self.loss(first, second), first.detach()
