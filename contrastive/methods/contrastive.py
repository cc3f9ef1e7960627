"""Contrastive learning: twin encoders must agree on two views of an image."""

import copy

import torch
from lightly.models.modules import SimCLRProjectionHead
from lightly.models.utils import update_momentum
from torch import Tensor

from contrastive.config.augment import AugmentConfig
from contrastive.config.training import LossConfig, TwinConfig
from contrastive.methods.losses import GatheredLoss
from contrastive.methods.method import Method, TrainingBatch
from contrastive.models.conv_encoder import ConvEncoder


class ContrastiveMethod(Method):
    """The contrastive loss between the twins' embeddings of the two views. It uses no labels."""

    def __init__(self, encoder: ConvEncoder, augment: AugmentConfig, twin: TwinConfig, loss: LossConfig) -> None:
        super().__init__(encoder, SimCLRProjectionHead(encoder.map_width, twin.hidden, twin.embedding), augment)
        self.twin = copy.deepcopy(self.branch).requires_grad_(False) if twin.weights == "momentum" else None
        self.momentum = twin.momentum
        self.criterion = GatheredLoss(loss)
        self.after_step()  # The twin is updated ahead of every step, the first included.

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        anchor = self.views.anchor(batch.images, self.view_sizes[0])
        first, maps = (self.twin or self.branch)(anchor.images)
        partner = self.views.partner(batch.images, anchor, maps, *self.augment.started(batch.progress))
        second, _ = self.branch(partner.images)
        return self.criterion(first, second), first.detach()

    @torch.no_grad()
    def after_step(self) -> None:
        if self.twin:
            update_momentum(self.branch, self.twin, self.momentum)
