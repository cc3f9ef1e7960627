"""Supervised learning: a view of an image must give its targets."""

from dataclasses import replace
from math import ceil

import torch
from torch import Tensor, nn

from augment.unit_range import without_range_checks
from contrastive.config.augment import AugmentConfig
from contrastive.methods.method import Method, TrainingBatch
from contrastive.models.encoder import NetworkEncoder
from contrastive.probing.tasks.task import Task


class SupervisedMethod(Method):
    """The task's loss on one view of each image. Those that are erased take a second pass, for their label's map."""

    def __init__(self, encoder: NetworkEncoder, augment: AugmentConfig, task: Task, smoothing: float) -> None:
        super().__init__(encoder, nn.Linear(encoder.map_width, len(task.classes)), augment)
        self.task = task
        self.smoothing = smoothing
        self.erasure = without_range_checks(replace(augment.erasure, p=1).module())

    def start_from(self, probe: nn.Linear) -> None:
        """Take the weights of a head that was fitted on the frozen encoder, and which ignores any further features."""
        width = self.branch.encoder.map_width
        self.branch.head.load_state_dict({"weight": probe.weight[:, :width], "bias": probe.bias})

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, None]:
        views = self.views.anchor(batch.images, self.view_sizes[0]).images
        erase, noise = self.augment.started(batch.progress)
        if erase and (count := ceil(self.augment.erasure.p * len(views))):  # A batch is in random order already.
            views = torch.cat([self._erased(views[:count], batch.targets[:count]), views[count:]])
        logits, _ = self.branch(self.views.noise(views) if noise else views)
        return self.task.loss(logits.float(), batch.targets, self.smoothing), None

    def _erased(self, views: Tensor, targets: Tensor) -> Tensor:
        maps = None
        if self.augment.erasure.method == "guided":
            _, maps = self.branch(views, self.task.evidence(self.branch.get_parameter("head.weight").detach(), targets))
        with torch.autocast(views.device.type, enabled=False):
            return self.erasure(views, maps)
