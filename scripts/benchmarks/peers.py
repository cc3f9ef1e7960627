"""SimCLR as lightly's users write it: its transform in a DataLoader, its head and its loss."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torchvision
from accelerate import Accelerator
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from lightly.utils.lars import LARS
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.harness import now
from contrastive.data.images import ImageSet
from contrastive.models.conv_encoder import ConvEncoder


class Recipe(NamedTuple):
    optimizer: str
    rate: float
    temperature: float

    def __str__(self) -> str:
        return f"{self.optimizer} {self.rate:g}, temperature {self.temperature:g}"


class Pictures(Dataset):
    """Already decoded images as PIL pictures, so that the peer pays for no decoding either."""

    def __init__(self, images: ImageSet, indices: np.ndarray, transform: SimCLRTransform) -> None:
        self.pixels = images.read(indices).permute(0, 2, 3, 1).contiguous().numpy()
        self.transform = transform

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, number: int) -> list:
        return self.transform(Image.fromarray(self.pixels[number]))


class Pooled(nn.Module):
    """The part of our encoder's features that pre-training acts on. The probe gets all of them."""

    def __init__(self, encoder: ConvEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.features_and_attention(images)[0]


def strong_transform(size: int) -> SimCLRTransform:
    """Half-strength colour jitter, no blur and crops of at least a fifth, which suit short runs on small images."""
    return SimCLRTransform(input_size=size, cj_strength=0.5, gaussian_blur=0, min_scale=0.2, normalize=None)


class Peer:
    """lightly's documented example or, given an encoder and a recipe, the same at its strongest.

    That adds mixed precision, channels-last, warm-up and cosine decay.
    """

    def __init__(
        self,
        images: ImageSet,
        indices: np.ndarray,
        accelerator: Accelerator,
        batch_size: int,
        encoder: ConvEncoder | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        self.accelerator, self.recipe, self.batch_size = accelerator, recipe, batch_size
        self.encoder: nn.Module
        if encoder is None:
            transform = SimCLRTransform(input_size=images.size, gaussian_blur=0, normalize=None)
            backbone = list(torchvision.models.resnet18().children())[:-1]
            normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
            self.encoder, width = nn.Sequential(normalise, *backbone, nn.Flatten()), 512
            vars(self.encoder).update(image_size=images.size, width=width, map_width=width)  # What the probe asks.
        else:
            transform, self.encoder, width = strong_transform(images.size), encoder, encoder.map_width
        self.pictures = Pictures(images, indices, transform)
        self.model = (
            nn.Sequential(Pooled(encoder) if encoder else self.encoder, SimCLRProjectionHead(width, 512, 128))
            .to(accelerator.device)
            .train()
        )
        self.loss = NTXentLoss(recipe.temperature) if recipe else NTXentLoss()
        self.optimizer = _optimizer(self.model, recipe)
        self.cores = torch.get_num_threads()
        self.batches = self._loader(workers=0)

    def choose_workers(self) -> int:
        """Time a few ways to share the cores between loading and training, at a rate of zero, and keep the fastest."""
        rate = self.optimizer.param_groups[0]["lr"]
        self.optimizer.param_groups[0]["lr"] = 0
        best = min(sorted({0, self.cores // 2, self.cores}), key=self._step_seconds)
        self.batches, self.optimizer.param_groups[0]["lr"] = self._loader(best), rate
        return best

    def _step_seconds(self, workers: int) -> float:
        self.batches = self._loader(workers)
        for _ in range(2 * workers + 2):  # Use up what was fetched ahead.
            self.step(None)
        steps, start = 2 * workers + 6, now()
        for _ in range(steps):
            self.step(None)
        return (now() - start) / steps

    def step(self, progress: float | None) -> None:
        if self.recipe and progress is not None:
            factor = min(1, 0.05 + progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2
            self.optimizer.param_groups[0]["lr"] = self.recipe.rate * factor
        device = self.accelerator.device
        precision = {"bf16": torch.bfloat16}.get(self.accelerator.mixed_precision) if self.recipe else None
        with torch.autocast(device.type, precision, enabled=precision is not None):
            embeddings = [self.model(view.to(device, non_blocking=True)).float() for view in next(self.batches)]
        self.loss(*embeddings).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _loader(self, workers: int) -> Iterator[list[Tensor]]:
        torch.set_num_threads(self.cores - workers if 0 < workers < self.cores else self.cores)
        sampler = RandomSampler(self.pictures, num_samples=10**9)
        runtime = "fork" if workers else None
        pinned = self.accelerator.device.type == "cuda"
        return iter(
            DataLoader(
                self.pictures,
                self.batch_size,
                sampler=sampler,
                num_workers=workers,
                pin_memory=pinned,
                multiprocessing_context=runtime,
            )
        )


def _optimizer(model: nn.Module, recipe: Recipe | None) -> torch.optim.Optimizer:
    if recipe is None:
        return torch.optim.SGD(model.parameters(), lr=0.06)
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(model.parameters(), recipe.rate, weight_decay=0.05, fused=True)
    if recipe.optimizer == "lars":  # At a weight decay of 0, lightly's LARS skips its trust ratio.
        return LARS(model.parameters(), recipe.rate, momentum=0.9, weight_decay=1e-6)
    return torch.optim.SGD(model.parameters(), recipe.rate, momentum=0.9, weight_decay=5e-4, nesterov=True)
