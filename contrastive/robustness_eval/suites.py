"""Test sets: which images are scored, and how each perturbed version of them is had."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
import xxhash
from torch import Tensor

from augment.corruptions import corrupt
from augment.corruptions.beyond import BEYOND, occlude_attended, perturb
from contrastive.config.report import ATTENDED
from contrastive.data.images import ImageSet
from contrastive.data.splits import stratified_sample
from contrastive.probing.tasks import label_key
from contrastive.robustness_eval import attacks
from contrastive.robustness_eval.model import ModelUnderTest

SEVERITIES = (1, 2, 3, 4, 5)
MIXED = "mixed"
"""A different standard corruption for each image."""
MODEL_DEPENDENT = (ATTENDED, *attacks.STEPS)
RESEMBLING = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "low_light"),
    "color": ("brightness", "contrast", "saturate", "color_loss", "illumination"),
    "erasure": ("occlusion", ATTENDED),
    "crop": ("scale",),
}
"""By training augmentation, the perturbations that it prepares a model for."""


@dataclass
class Batch:
    """Some of a suite's images, in front of a model.

    Attributes:
        pixels: The clean RGB, uint8 (N, 3, H, W).
    """

    model: ModelUnderTest
    indices: np.ndarray
    pixels: Tensor
    targets: Tensor

    @cached_property
    def attention(self) -> Tensor:
        return self.model.attention(self.pixels)

    @cached_property
    def grey(self) -> Tensor:
        """The positions in the batch of the images that have no colour."""
        return (self.pixels == self.pixels[:, :1]).flatten(1).all(dim=1).nonzero()[:, 0]


Perturbation = Callable[[Batch, int], Tensor]
"""A batch and a severity to images (N, 3, H, W): uint8 or, for an attack, float in [0, 1]."""


@dataclass(frozen=True)
class Suite:
    """Labelled test images and the perturbations to score them under.

    Attributes:
        indices: The images of `images` that are scored.
        sample_size: How many of them come first, and have the classes in proportion. The rest are of rare classes,
            and count only in figures by class.
        recipe: All that decides the perturbed pixels, apart from the images.
    """

    images: ImageSet
    indices: np.ndarray
    sample_size: int
    perturbations: dict[str, Perturbation] = field(default_factory=dict)
    origin: Literal["generated", "released"] = "generated"
    recipe: str = ""

    @classmethod
    def of_all(cls, images: ImageSet, indices: np.ndarray) -> Suite:
        """These images, clean, in an order that depends on their content alone."""
        return cls(images, stratified_sample(images, indices, len(indices)), len(indices))

    def batch(self, model: ModelUnderTest, positions: np.ndarray) -> Batch:
        indices, device = self.indices[positions], model.accelerator.device
        targets = torch.as_tensor(model.task.targets(self.images, indices), device=device)
        bound = model.with_extra_channels(self.images.read_extra_channels(indices))
        return Batch(bound, indices, self.images.read(indices).to(device), targets)

    def fingerprint(self, with_size: bool = True) -> str:
        """Equal for two suites only if they hold the same images, with the same labels, perturbed alike."""
        hashes, size = self.images.content_hashes[self.indices].tolist(), self.images.size if with_size else None
        content = (hashes, label_key(self.images, self.indices), self.sample_size, size, self.origin, self.recipe)
        return xxhash.xxh64_hexdigest(ascii(content).encode())


def stored(read: Callable[[int, np.ndarray], Tensor]) -> Perturbation:
    """A perturbation whose images are read from files, by severity and index."""
    return lambda batch, severity: read(severity, batch.indices).to(batch.pixels.device)


def generate(name: str, seed: int, batch: Batch, severity: int) -> Tensor:
    """The perturbation `name`, computed from the clean images."""
    if name in attacks.STEPS:
        return attacks.attack(batch.model.logits, batch.model.task, batch.pixels / 255, batch.targets, name, severity)
    with torch.autocast(batch.pixels.device.type, enabled=False):
        if name == ATTENDED:
            pixels = occlude_attended(batch.pixels, batch.attention, severity, seed)
        else:
            pixels = (perturb if name in BEYOND else corrupt)(batch.pixels, name, severity, seed)
    if len(batch.grey):  # A camera with one channel has one channel of noise. A mean of three would weaken it.
        pixels[batch.grey] = pixels[batch.grey, 1:2]
    return pixels
