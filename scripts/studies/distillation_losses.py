"""The rivals of distillation's cosine loss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from augment.crop import resample
from contrastive.methods.distillation import DistillationMethod
from contrastive.methods.method import TrainingBatch
from contrastive.pipeline.job import TrainingJob
from contrastive.probing.features import extract_features

_TEMPERATURE, _QUEUE, _GRID = 0.1, 4096, 4


class InfoNCE(DistillationMethod):
    """Each view must pick its own target among the batch's."""

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        views, targets = self.views_and_targets(batch)
        embeddings = self.branch(views)[0].float()
        logits = F.normalize(embeddings) @ F.normalize(targets).T / _TEMPERATURE
        return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device)), embeddings.detach()


class QueueKL(DistillationMethod):
    """Each view must have its target's similarities to other images' targets. They are all known, so none is stale."""

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        views, targets = self.views_and_targets(batch)
        embeddings, features = self.branch(views)[0].float(), self.teacher.features
        queue = F.normalize(features[torch.randperm(len(features))[:_QUEUE], 0].float() - self.centre)
        ours, theirs = (F.normalize(each) @ queue.T / _TEMPERATURE for each in (embeddings, targets))
        return F.cross_entropy(ours, theirs.softmax(dim=1)), embeddings.detach()


class Mixup(DistillationMethod):
    """Views are blended in pairs, and their targets alike."""

    def views_and_targets(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        views, targets = super().views_and_targets(batch)
        share, targets = 0.5 * torch.rand(len(views), 1, device=views.device) ** 2, F.normalize(targets)
        return views.lerp(views.roll(1, 0), share[..., None, None]), targets.lerp(targets.roll(1, 0), share)


class PatchTerm(DistillationMethod):
    """Each position of the student's feature map must also match the teacher's patch tokens at that place."""

    def add_patches(self, job: TrainingJob) -> None:
        assert job.teacher
        teacher = job.teacher.teacher
        patches = extract_features(_Patches(teacher.encoder), teacher.images, job.indices, job.accelerator).float()
        self.patches = (patches - patches.mean(dim=(0, 2, 3), keepdim=True)).to(job.accelerator.device)
        self.patch_head = nn.Linear(job.encoder.map_width, patches.shape[1])

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        features, attention, boxes = (each[batch.targets, 0] for each in self.teacher)
        views = self.views.disturb(self.views.anchor(batch.images, self.view_sizes[0]), attention, boxes)
        encoder: Any = self.branch.encoder
        maps = encoder.feature_map(views.images)
        embeddings = self.branch.head(encoder.pooling(maps.flatten(2).mT)).float()
        patches = resample(self.patches[batch.targets], views.boxes, maps.shape[-1]).movedim(1, -1)
        local = F.cosine_similarity(self.patch_head(maps.movedim(1, -1)), patches, dim=-1).mean()
        return 2 - local - F.cosine_similarity(embeddings, features - self.centre).mean(), embeddings.detach()


class _Patches(nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(self.encoder.feature_map(images), _GRID)
