"""Distillation: the anchor twin is a frozen teacher on the clean image, and the student must match it on a view."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.config.augment import AugmentConfig
from contrastive.methods.method import Method, TrainingBatch
from contrastive.models.encoder import NetworkEncoder
from contrastive.probing.teacher_cache import TeacherOutputs


class DistillationMethod(Method):
    """The cosine distance between the teacher's centred features and the student's, after a linear head.

    The student's view lies inside a crop that the teacher saw, and the teacher's attention guides its erasure.
    """

    def __init__(self, encoder: NetworkEncoder, augment: AugmentConfig, teacher: TeacherOutputs) -> None:
        """`teacher` has a row for each training image, and is on the training device."""
        projection = nn.Linear(encoder.map_width, teacher.features.shape[-1])
        nn.init.normal_(projection.weight, std=0.01)  # It soon fits, so its early gradients do little damage.
        super().__init__(encoder, nn.Sequential(nn.BatchNorm1d(encoder.map_width), projection), augment)
        self.view_sizes = self.view_sizes[:1]
        self.teacher = teacher  # As buffers, they would be broadcast to all processes at every step.
        self.centre = teacher.features.mean(dim=(0, 1), dtype=torch.float32)

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        views, targets = self.views_and_targets(batch)
        embeddings = self.branch(views)[0].float()
        return 1 - F.cosine_similarity(embeddings, targets).mean(), embeddings.detach()

    def views_and_targets(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        crop = torch.randint_like(batch.targets, self.teacher.features.shape[1])
        features, maps, boxes = (each[batch.targets, crop] for each in self.teacher)
        crops = self.views.anchor(batch.images, self.view_sizes[0], boxes)
        views = self.views.disturb(crops, maps, boxes, noise=self.augment.started(batch.progress)[1])
        return views.images, features.float() - self.centre
