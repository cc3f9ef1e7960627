"""The classifier under test, behind one interface."""

import copy
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional as F

from contrastive.data.input_spec import InputSpec, join_channels
from contrastive.errors import UserError
from contrastive.models.classifier import Classifier
from contrastive.probing.features import frozen_copy, weights_digest
from contrastive.probing.tasks import task_of
from contrastive.probing.tasks.task import Task
from contrastive.run import Provenance, StoredClassifier

_CELLS = 4


class ModelUnderTest:
    """A frozen copy of any module from images to logits. RGB of another size is resized for it."""

    def __init__(
        self, name: str, module: Any, accelerator: Accelerator, task: Task | None = None, size: int = 0
    ) -> None:
        """A `Classifier` knows its task and its input. For another module, give the `task` and the image `size`."""
        self.name, self.accelerator, self.task = name, accelerator, task or task_of(module)
        self.input = module.input if isinstance(module, Classifier) else InputSpec(image_size=size)
        self.encoder = module.encoder.architecture.backbone if isinstance(module, Classifier) else None
        self.provenance = module.provenance if isinstance(module, StoredClassifier) else Provenance()
        self.used_parameters = sum(each.numel() for each in module.parameters() if each.requires_grad)
        self.digest = weights_digest(module)
        self.module: Any = frozen_copy(module, accelerator.device)
        self.extra_channels: Tensor | None = None

    def with_extra_channels(self, channels: Tensor | None) -> ModelUnderTest:
        """This model for one batch, whose extra channels stay as they are while its RGB is perturbed."""
        bound = copy.copy(self)
        if channels is not None:
            channels = channels.to(self.accelerator.device)
            bound.extra_channels = F.interpolate(channels, self.input.image_size, mode="nearest-exact")
        return bound

    def logits(self, images: Tensor) -> Tensor:
        """Logits (N, classes) of RGB (N, 3, H, W): uint8, or float in [0, 1]."""
        logits, classes = self.module(join_channels(self._resized(images), self.extra_channels)), len(self.task.classes)
        if logits.shape != (len(images), classes):
            raise UserError(f"the model gives logits of shape {tuple(logits.shape)}, but there are {classes} classes")
        return logits.float()

    def attention(self, images: Tensor) -> Tensor:
        """Maps (N, h, w) of where the model looks.

        For a model without an `attention_map` method: how much greying out each cell of a 4×4 grid lowers
        the probability of its prediction.
        """
        if hasattr(self.module, "attention_map"):
            return self.module.attention_map(join_channels(self._resized(images), self.extra_channels))
        images = self._resized(images)
        whole, predicted = self.task.probabilities(self.logits(images)).max(dim=1, keepdim=True)
        cells = torch.eye(_CELLS**2, device=images.device).view(-1, 1, _CELLS, _CELLS)
        hidden = (self.logits(images.masked_fill(cell, 0.5)) for cell in F.interpolate(cells, images.shape[-2:]).bool())
        left = torch.cat([self.task.probabilities(logits).gather(1, predicted) for logits in hidden], dim=1)
        return (whole - left).clamp(min=0).view(-1, _CELLS, _CELLS)

    def _resized(self, images: Tensor) -> Tensor:
        """Float images of the model's size. Those of 8 bits are resized as a file is."""
        size = (self.input.image_size,) * 2
        if images.shape[-2:] != size and images.is_cpu and not images.is_floating_point():
            images = images.contiguous(memory_format=torch.channels_last)
            images = F.interpolate(images, size, mode="bicubic", antialias=True).contiguous()
        images = as_float(images)
        if images.shape[-2:] == size:
            return images
        return F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)


def as_float(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images / 255
