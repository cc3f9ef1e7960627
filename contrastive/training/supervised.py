"""The supervised objective: a view of an image must give its label."""

from dataclasses import replace
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from augment.unit_range import without_range_checks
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
        self.erasure = without_range_checks(replace(augment.erasure, p=1).module())

    def start_from(self, probe: nn.Linear) -> None:
        """Take the weights of a head that was fitted on the frozen encoder, and which ignores any further features."""
        width = self.branch.encoder.map_width
        self.branch.head.load_state_dict({"weight": probe.weight[:, :width], "bias": probe.bias})

    def forward(self, batch: Tensor, progress: float, labels: Tensor) -> tuple[Tensor, None]:
        views, (erase, noise) = self.anchor(batch.float().div_(255)).images, self.augment.started(progress)
        if count := ceil(erase * self.augment.erasure.p * len(views)):  # A batch is in random order already.
            views = torch.cat([self._erased(views[:count], labels[:count]), views[count:]])
        logits, _ = self.branch(self.views.noise(views) if noise else views)
        return F.cross_entropy(logits.float(), labels, label_smoothing=self.smoothing), None

    def _erased(self, views: Tensor, labels: Tensor) -> Tensor:
        maps = None
        if self.augment.erasure.method == "guided":
            _, maps = self.branch(views, class_directions(self.branch.get_parameter("head.weight"), labels))
        with torch.autocast(views.device.type, enabled=False):
            return self.erasure(views, maps)


def class_directions(weights: Tensor, labels: Tensor) -> Tensor:
    """For each label (N,), the direction (N, D) in which a head's weights (classes, D) favour it over the others."""
    return weights.detach()[labels] - weights.detach().mean(dim=0)
