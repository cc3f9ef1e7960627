"""The classifier under test, behind one interface."""

import copy

import numpy as np
import torch
import xxhash
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.data.images import ImageSet
from contrastive.errors import UserError
from contrastive.evaluation.features import frozen_copy, inference_batch

_CELLS = 4


class Subject:
    """A frozen copy of any module from float RGB in [0, 1] to logits. Images of another size are resized for it.

    A module with `.thresholds`, a probability for each class, is multi-label.
    """

    def __init__(self, model: nn.Module, classes: list[str], image_size: int, accelerator: Accelerator) -> None:
        weights = xxhash.xxh64()
        for value in model.state_dict().values():
            if isinstance(value, Tensor):
                weights.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        self.digest = weights.hexdigest()
        self.model = frozen_copy(model, accelerator.device)
        self.classes = classes
        thresholds = getattr(model, "thresholds", None)
        self.multi_label = thresholds is not None
        self.thresholds = torch.as_tensor(0.5 if thresholds is None else thresholds, device=accelerator.device)
        self.image_size = image_size
        self.accelerator = accelerator
        self.batch_size = inference_batch(image_size, accelerator.device)
        self.depth: list[Tensor] = []

    def beside(self, depth: tuple[Tensor, ...]) -> Subject:
        """This subject for one batch, whose depth stays as it is while its colour is perturbed."""
        bound, size = copy.copy(self), (self.image_size, self.image_size)
        bound.depth = [F.interpolate(each.to(self.accelerator.device), size, mode="nearest-exact") for each in depth]
        return bound

    def logits(self, images: Tensor) -> Tensor:
        """Logits (N, classes) of images (N, 3, H, W): uint8, or float in [0, 1]."""
        logits = self.model(self._fitted(images), *self.depth)
        if logits.shape != (len(images), len(self.classes)):
            raise UserError(
                f"the model gives logits of shape {tuple(logits.shape)}, but there are {len(self.classes)} classes"
            )
        return logits.float()

    def probabilities(self, images: Tensor) -> Tensor:
        return self.logits(images).sigmoid() if self.multi_label else self.logits(images).softmax(dim=1)

    def answers(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The best class's probability and number (N,); or each label's probability and whether it is said (N, C)."""
        probabilities = self.probabilities(images)
        return (probabilities, probabilities > self.thresholds) if self.multi_label else probabilities.max(dim=1)

    def truth(self, images: ImageSet, numbers: np.ndarray) -> np.ndarray:
        """The right answers for some images: classes (n,), or targets (n, C)."""
        return (images.targets_among if self.multi_label else images.labels_among)(self.classes, numbers)

    def spelt(self, answer: np.ndarray) -> str:
        """One image's answer in words."""
        if not self.multi_label:
            return self.classes[int(answer)]
        return ", ".join(self.classes[label] for label in np.flatnonzero(answer == 1)) or "no label"

    def attention(self, images: Tensor) -> Tensor:
        """Maps (N, h, w) of where the model looks.

        For a model without an `attention_map` method: how much greying out each cell of a 4×4 grid lowers
        the probability of its prediction.
        """
        if hasattr(self.model, "attention_map"):
            return self.model.attention_map(self._fitted(images), *self.depth)  # type: ignore[operator]
        images = self._fitted(images)
        whole, predicted = self.probabilities(images).max(dim=1, keepdim=True)
        cells = torch.eye(_CELLS**2, device=images.device).view(-1, 1, _CELLS, _CELLS)
        hidden = F.interpolate(cells, images.shape[-2:]).bool()
        left = torch.cat([self.probabilities(images.masked_fill(cell, 0.5)).gather(1, predicted) for cell in hidden], 1)
        return (whole - left).clamp(min=0).view(-1, _CELLS, _CELLS)

    def _fitted(self, images: Tensor) -> Tensor:
        """Float images of the model's size. Those of 8 bits are resized as a file is."""
        size = (self.image_size, self.image_size)
        if images.shape[-2:] != size and images.is_cpu and not images.is_floating_point():
            images = images.contiguous(memory_format=torch.channels_last)
            images = F.interpolate(images, size, mode="bicubic", antialias=True).contiguous()
        images = as_float(images)
        if images.shape[-2:] == size:
            return images
        return F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)


def as_float(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images / 255
