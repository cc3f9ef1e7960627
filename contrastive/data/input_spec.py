"""What a model takes as input: its size, its channels, and how deep images' values are scaled."""

import math
from dataclasses import field

import numpy as np
import torch
from torch import Tensor

from contrastive.config.fields import settings
from contrastive.errors import UserError

type Range = tuple[float, float]

COLOR_CHANNELS = 3
USUAL_WHITES = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
NO_BOUNDS = (math.nan, math.nan, math.nan)
_TAIL = 0.001


@settings
class Scaling:
    """The values that become black and white, for a whole data set. 8-bit images are left as they are."""

    integer: Range | None = None
    """For images of whole numbers."""
    floating: Range | None = None
    """For images of floats."""
    per_image: bool = False
    """Format 1's rule instead: each image takes the narrowest usual range that holds it, and lies on white."""

    def range_for(self, values: np.ndarray) -> Range:
        """The range for one image's values. Without one for its kind, that is the image's own."""
        if found := self.floating if values.dtype.kind == "f" else self.integer:
            return found
        low, high = min(float(values.min()), 0), float(values.max())
        return low, low + next((white for white in USUAL_WHITES if high - low <= white), high - low)

    def fitted(self, bounds: np.ndarray) -> Scaling:
        """A scaling for images with these `bounds_of` (N, 3). A range that is set stays if it suits them."""
        if self.per_image:
            return self
        integer, floating = (_range_of(bounds[bounds[:, 0] == kind, 1:]) for kind in (0, 1))
        return Scaling(integer=_suited(self.integer, integer), floating=_suited(self.floating, floating))

    def completed(self, bounds: np.ndarray) -> Scaling:
        """A trained model's scaling, for new images with these `bounds_of`. Only a range that it lacks is measured."""
        if self.per_image:
            return self
        measured = Scaling().fitted(bounds)
        for kind in (0, 1):
            if cause := self.mismatch(kind, *_extremes(bounds, kind)):
                raise UserError(f"the images have {cause}; convert them to that scale")
        return Scaling(integer=self.integer or measured.integer, floating=self.floating or measured.floating)

    def mismatch(self, floating: float, least: float, most: float) -> str | None:
        """Why a model would see only a blank for values with these `bounds_of`, if it would."""
        known = self.floating if floating else self.integer
        if not (known and least <= most and (most < known[0] or least > known[1])):
            return None
        return (
            f"values from {least:g} to {most:g}, but the model was trained on values from {known[0]:g} to {known[1]:g}"
        )

    def describe(self) -> list[str]:
        ranges = {"16-bit": self.integer, "Float": self.floating}
        return [
            f"{kind} images: {span[0]:g} is black and {span[1]:g} is white" for kind, span in ranges.items() if span
        ]


def _extremes(bounds: np.ndarray, kind: int) -> Range:
    rows = bounds[bounds[:, 0] == kind]
    return rows[:, 1].min(initial=math.inf), rows[:, 2].max(initial=-math.inf)


def bounds_of(values: np.ndarray) -> tuple[float, float, float]:
    """Whether an image's values are floats, and the least and the greatest, apart from dead and hot pixels."""
    step = max(1, round((values.size / 2**18) ** 0.5))
    ordered = np.sort(values[::step, ::step], axis=None)
    skipped = min(math.ceil(_TAIL * len(ordered)), (len(ordered) - 1) // 2)
    return values.dtype.kind == "f", float(ordered[skipped]), float(ordered[-1 - skipped])


def _range_of(bounds: np.ndarray) -> Range | None:
    """The range of images with `bounds` (N, 2), without those that lie far outside the rest's."""
    if not len(bounds):
        return None
    lows, highs = bounds.T
    low, high = float(np.quantile(lows, 0.1, method="higher")), float(np.quantile(highs, 0.9, method="lower"))
    reach = 4 * (high - low) if high > low else math.inf
    low, high = float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())
    for white in USUAL_WHITES:  # Such data then looks as it does in 8 bits.
        if low >= -0.05 * white and high <= 1.05 * white and high - low >= 0.5 * white:
            return 0, white
    step = 2.0 ** math.floor(math.log2((high - low or abs(high) or 1) / 16))
    return step * math.floor(low / step), step * (math.floor(high / step) + 1)


def _suited(known: Range | None, measured: Range | None) -> Range | None:
    """`known`, unless it would clip much of `measured` or leave it few grey levels."""
    if not (known and measured):
        return known or measured
    shared = min(known[1], measured[1]) - max(known[0], measured[0])
    return known if shared >= max(0.75 * (measured[1] - measured[0]), (known[1] - known[0]) / 8) else measured


@settings
class InputSpec:
    """Models take float (N, channels, image_size, image_size) in [0, 1]: RGB, then any extra channels.

    Augmentations and perturbations change RGB alone.
    """

    image_size: int
    scaling: Scaling = field(default_factory=Scaling)
    """How the values of 16-bit and float images are brought to [0, 1]."""
    depth: tuple[str, str] | None = None
    """If depth is the fourth channel: the patterns of a colour file's name and of its depth file's."""

    @property
    def channels(self) -> int:
        return COLOR_CHANNELS + bool(self.depth)


def join_channels(color: Tensor, extra: Tensor | None) -> Tensor:
    """Float RGB (N, 3, H, W), followed by the extra channels if there are any."""
    return color if extra is None else torch.cat([color, extra.to(color.device)], dim=1)
