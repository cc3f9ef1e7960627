"""The supervised objective: a view of an image must give its label."""

from dataclasses import replace
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.models.encoder import Encoder
from contrastive.training.objective import Branch, Objective
from contrastive.training.views import AugmentConfig


class SupervisedObjective(Objective):
    """Cross-entropy on one view of each image. Only those that are erased take a second pass, for their label's map."""

    def __init__(
        self, encoder: Encoder, augment: AugmentConfig, classes: int, smoothing: float, chunk_size: int | None = None
    ) -> None:
        head = nn.Linear(encoder.map_width, classes)
        super().__init__(Branch(encoder, head, chunk_size), augment)
        self.smoothing = smoothing
        self.erasure = replace(augment.erasure, p=1).module()

    def forward(self, batch: Tensor, progress: float, labels: Tensor) -> tuple[Tensor, None]:
        views, (erase, noise) = self.anchor(batch.float().div_(255)).images, self.augment.started(progress)
        if count := ceil(erase * self.augment.erasure.p * len(views)):  # A batch is in random order already.
            views = torch.cat([self._erased(views[:count], labels[:count]), views[count:]])
        logits, _ = self.branch(self.views.noise(views) if noise else views)
        return F.cross_entropy(logits.float(), labels, label_smoothing=self.smoothing), None

    def _erased(self, views: Tensor, labels: Tensor) -> Tensor:
        weights, maps = self.branch.get_parameter("head.weight").detach(), None
        if self.augment.erasure.method == "guided":
            _, maps = self.branch(views, weights[labels] - weights.mean(dim=0))
        with torch.autocast(views.device.type, enabled=False):
            return self.erasure(views, maps)
