"""Settings for the training views."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from augment import AttentionErasure, Cutout, RandomErasing
from augment.erasure import AREA, SHARE, Erasure
from contrastive.config.fields import Share, ShareBounds, settings


@settings
class CropConfig:
    area: ShareBounds | None = None
    """Bounds of the fraction of the image that a crop covers. Default: 0.3 to 1, or less for a view scale under 0.75;
    0.7 to 1 in finetune."""
    max_aspect: Annotated[float, Field(ge=1)] = 1.33
    """Largest ratio between a crop's sides."""
    flip: Share = 0.5
    """Probability of mirroring."""


@settings
class ErasureConfig:
    method: Literal["guided", "random", "cutout"] = "guided"
    """Attention-guided erasure, or one of the baselines that do not look at the image."""
    p: Share = 0.25
    """Probability of erasing part of a view; 0 switches erasure off."""
    after: Share = 0.1
    """Fraction of the run that passes before attention maps are trusted and erasure starts."""
    share: ShareBounds = SHARE
    """Bounds of the fraction of the attention that guided erasure hides."""
    area: ShareBounds = AREA
    """Bounds of the fraction of the view that is erased."""

    def __post_init__(self) -> None:
        self.module()  # It checks the bounds.

    def module(self) -> Erasure:
        if self.method == "guided":
            return AttentionErasure(None, self.p, self.share, self.area)
        return {"random": RandomErasing, "cutout": Cutout}[self.method](self.p, self.area)


@settings
class ColorConfig:
    p: Share = 0.8
    """Probability of colour jitter."""
    brightness: Share = 0.5
    """Jitter multiplies brightness by a factor within 1 ± this."""
    contrast: Share = 0.5
    """Likewise for contrast."""
    saturation: Share = 0.5
    """Likewise for saturation."""
    hue: Annotated[NonNegativeFloat, Field(le=0.5)] = 0.1
    """Jitter turns the hue by at most this fraction of a circle."""
    fade: Share = 0.1
    """Probability of losing part of the saturation."""
    gray: Share = 0.15
    """Probability of losing all of it."""
    drop_channel: Share = 0.02
    """Probability of losing red, green or blue."""


@settings
class NoiseConfig:
    p: Share = 0.5
    """Probability of Gaussian noise on a view; 0 switches noise off."""
    after: Share | None = None
    """Fraction of training before noise starts. Default: 0.75, or 0 from hub weights."""
    std: ShareBounds | None = None
    """Bounds of its standard deviation, where white is 1. Default: 0 to 0.1, or to 0.2 from hub weights."""
    grain: Annotated[float, Field(ge=1)] | None = None
    """Side of its cells in pixels. Default: 1; with a teacher, the factor by which the images are enlarged."""


@settings
class AugmentConfig:
    view_scale: Annotated[float, Field(ge=0.25, le=1)] | None = None
    """Side of the training views, as a fraction of the image size. Default: half, at least 24 px; 1 in finetune."""
    crop: CropConfig = field(default_factory=CropConfig)
    erasure: ErasureConfig = field(default_factory=ErasureConfig)
    color: ColorConfig = field(default_factory=ColorConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)

    def started(self, progress: float) -> tuple[bool, bool]:
        """Whether erasure, and noise, have begun when the fraction `progress` of a run has passed."""
        return progress >= self.erasure.after, progress >= (self.noise.after or 0)

    def view_size(self, image_size: int) -> int:
        """The side of a view in pixels: a multiple of 8."""
        assert self.view_scale
        return max(16, 8 * round(self.view_scale * image_size / 8))

    def in_use(self) -> list[str]:
        """The names of the augmentations that are switched on."""
        color = max(self.color.p, self.color.fade, self.color.gray, self.color.drop_channel)
        rates = {"crop": self.crop.area != (1, 1), "erasure": self.erasure.p, "color": color, "noise": self.noise.p}
        return [name for name, p in rates.items() if p > 0]
