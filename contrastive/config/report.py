"""The settings of a robustness report."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import PositiveInt

from augment.corruptions import EXTRA, STANDARD
from augment.corruptions.beyond import BEYOND
from contrastive.config.fields import ImageSize, Seed, UserPath, listed, settings
from contrastive.errors import UserError

ATTENDED = "attended_occlusion"
GROUPS = {
    "standard": STANDARD,
    "extra": EXTRA,
    "beyond": (BEYOND[0], ATTENDED, *BEYOND[1:]),
    "adversarial": ("fgsm", "pgd"),
}
LARGEST_TEST_SIZE = 160
"""Larger images are shrunk to this before they are perturbed, which takes time in proportion to their area."""


@settings
class ReportConfig:
    test_images: PositiveInt | Literal["all"] = 1000
    """Size of the stratified sample of test images, or all."""
    perturbations: Annotated[list[str], listed] = field(default_factory=lambda: ["standard", "extra", "beyond"])
    """Names of perturbations, or of their groups: standard, extra, beyond, adversarial."""
    attacks: bool = False
    """Add FGSM and PGD, which are slow."""
    corrupted: UserPath | None = None
    """Score this released set, laid out like CIFAR-10-C or ImageNet-C, instead of generating perturbations."""
    shifted: UserPath | None = None
    """Also score this second test folder, with the same class names, as a natural shift."""
    baseline: UserPath | None = None
    """The run to measure mCE against."""
    image_size: ImageSize | None = None
    """Side in pixels at which images are perturbed. Default: their own, up to 160, whatever the model."""
    seed: Seed = 0
    """Seed of the sample and of the perturbations."""

    def __post_init__(self) -> None:
        expand_names(self.perturbations)


def expand_names(names: list[str]) -> list[str]:
    """Names of perturbations and of their groups, to the perturbations in their usual order."""
    known = [name for group in GROUPS.values() for name in group]
    if unknown := [name for name in names if name not in (*GROUPS, *known)]:
        raise UserError(f"unknown perturbation {', '.join(unknown)}; choose from {', '.join([*GROUPS, *known])}")
    wanted = {member for name in names for member in GROUPS.get(name, (name,))}
    return [name for name in known if name in wanted]
