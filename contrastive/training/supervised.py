"""The supervised objective: both views of an image must give its label."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.models.encoder import Encoder
from contrastive.training.objective import Branch, Objective
from contrastive.training.views import AugmentConfig


class SupervisedObjective(Objective):
    """Cross-entropy on both views. The label's own activation map on the anchor guides the partner's erasure."""

    def __init__(
        self, encoder: Encoder, augment: AugmentConfig, classes: int, smoothing: float, chunk_size: int | None = None
    ) -> None:
        head = nn.Linear(encoder.map_width, classes)
        super().__init__(Branch(encoder, head, chunk_size), augment)
        self.smoothing = smoothing

    def forward(self, batch: Tensor, progress: float, labels: Tensor) -> tuple[Tensor, None]:
        images, weights = batch.float().div_(255), self.branch.get_parameter("head.weight").detach()
        anchor = self.anchor(images)
        first, maps = self.branch(anchor.images, weights[labels] - weights.mean(dim=0))
        second, _ = self.branch(self.partner(images, anchor, maps, progress))
        logits = torch.cat([first, second]).float()
        return F.cross_entropy(logits, labels.repeat(2), label_smoothing=self.smoothing), None
