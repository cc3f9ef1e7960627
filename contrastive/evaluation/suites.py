"""Test sets: which images are scored, and how each perturbed version of them is had."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch
import xxhash
from torch import Tensor

from augment.corruptions import EXTRA, STANDARD, corrupt
from augment.corruptions.beyond import BEYOND, occlude_attended, perturb
from contrastive.data.images import ImageSet
from contrastive.data.splits import stratified_sample
from contrastive.errors import UserError
from contrastive.evaluation import attacks
from contrastive.evaluation.subject import Subject

SEVERITIES = (1, 2, 3, 4, 5)
ATTENDED = "attended_occlusion"
GROUPS = {
    "standard": STANDARD,
    "extra": EXTRA,
    "beyond": (BEYOND[0], ATTENDED, *BEYOND[1:]),
    "adversarial": tuple(attacks.STEPS),
}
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
        positions: Their positions in the suite.
        pixels: The clean images, uint8 (N, 3, H, W).
    """

    subject: Subject
    positions: np.ndarray
    pixels: Tensor
    labels: Tensor

    @cached_property
    def attention(self) -> Tensor:
        return self.subject.attention(self.pixels)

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
        numbers: The images of `images` that are scored.
        sample_size: How many of them come first, and have the classes in proportion. The rest are of rare classes,
            and count only in figures by class.
        recipe: All that decides the perturbed pixels, apart from the images.
    """

    images: ImageSet
    numbers: np.ndarray
    sample_size: int
    perturbations: dict[str, Perturbation] = field(default_factory=dict)
    origin: Literal["generated", "released"] = "generated"
    recipe: str = ""

    @classmethod
    def of_all(cls, images: ImageSet, numbers: np.ndarray) -> Suite:
        """These images, clean, in an order that depends on their content alone."""
        return cls(images, stratified_sample(images, numbers, len(numbers)), len(numbers))

    def batch(self, subject: Subject, positions: np.ndarray) -> Batch:
        numbers, device = self.numbers[positions], subject.accelerator.device
        labels = torch.as_tensor(subject.truth(self.images, numbers), device=device)
        return Batch(
            subject.beside(self.images.read_depth(numbers)), positions, self.images.read(numbers).to(device), labels
        )

    def fingerprint(self, with_size: bool = True) -> str:
        """Equal for two suites only if they hold the same images, with the same labels, perturbed alike."""
        classes, targets = self.images.classes, self.images.targets
        if targets is None:
            labels: list = [classes[label] for label in self.images.labels[self.numbers]]
        else:
            labels = [classes, targets[self.numbers].tolist()]
        identities, size = self.images.identities[self.numbers].tolist(), self.images.size if with_size else None
        content = (identities, labels, self.sample_size, size, self.origin, self.recipe)
        return xxhash.xxh64_hexdigest(ascii(content).encode())


def expand_names(names: list[str]) -> list[str]:
    """Names of perturbations and of their groups, to the perturbations in their usual order."""
    known = [name for group in GROUPS.values() for name in group]
    if unknown := [name for name in names if name not in (*GROUPS, *known)]:
        raise UserError(f"unknown perturbation {', '.join(unknown)}; choose from {', '.join([*GROUPS, *known])}")
    wanted = {member for name in names for member in GROUPS.get(name, (name,))}
    return [name for name in known if name in wanted]


def generated(name: str, seed: int) -> Perturbation:
    """The perturbation `name`, computed from the clean images."""
    return partial(_generate, name, seed)


def _generate(name: str, seed: int, batch: Batch, severity: int) -> Tensor:
    if name in attacks.STEPS:
        return attacks.attack(batch.subject.logits, batch.pixels / 255, batch.labels, name, severity)
    with torch.autocast(batch.pixels.device.type, enabled=False):
        if name == ATTENDED:
            pixels = occlude_attended(batch.pixels, batch.attention, severity, seed)
        else:
            pixels = (perturb if name in BEYOND else corrupt)(batch.pixels, name, severity, seed)
    if len(batch.grey):  # A camera with one channel has one channel of noise. A mean of three would weaken it.
        pixels[batch.grey] = pixels[batch.grey, 1:2]
    return pixels
