"""Settings for the training views."""

from collections.abc import Callable
from dataclasses import asdict, field, replace
from typing import Annotated, Literal

import torch
from kornia.augmentation import RandomHorizontalFlip
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from augment import AttentionErasure, ColorLoss, Cutout, GaussianNoise, RandomCrop, RandomErasing, TwinViews
from augment.erasure import AREA, SHARE, Erasure
from augment.unit_range import without_range_checks
from contrastive.settings import Share, ShareBounds, settings


@settings
class CropConfig:
    area: ShareBounds | None = None
    """Bounds of the share of the image that a crop covers. Default: 0.3 to 1, or less for a view scale under 0.75;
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
    """Probability of erasing part of the partner view; 0 switches erasure off."""
    after: Share = 0.1
    """Share of the run that passes before attention maps are trusted and erasure starts."""
    share: ShareBounds = SHARE
    """Bounds of the share of the attention that guided erasure hides."""
    area: ShareBounds = AREA
    """Bounds of the share of the view that is erased."""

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
    """Jitter turns the hue by at most this share of a circle."""
    fade: Share = 0.1
    """Probability of losing part of the saturation."""
    gray: Share = 0.15
    """Probability of losing all of it."""
    drop_channel: Share = 0.02
    """Probability of losing red, green or blue."""


@settings
class NoiseConfig:
    p: Share = 0.5
    """Probability of Gaussian noise on the partner view; 0 switches noise off."""
    after: Share | None = None
    """Share of the run that passes before noise starts. Default: 0.75, or 0 from hub weights."""
    std: ShareBounds | None = None
    """Bounds of its standard deviation, where white is 1. Default: 0 to 0.1, or to 0.2 from hub weights."""

    def with_defaults(self, from_hub: bool = False) -> NoiseConfig:
        """From scratch, early noise slows the learning of features. Hub weights have those, and lack the robustness."""
        after, std = (0.0, (0.0, 0.2)) if from_hub else (0.75, (0.0, 0.1))
        return replace(self, after=after if self.after is None else self.after, std=self.std or std)


@settings
class AugmentConfig:
    view_scale: Annotated[float, Field(ge=0.25, le=1)] | None = None
    """Side of the training views, as a share of the image size. Default: a half, but at least 24 px; 1 in finetune."""
    crop: CropConfig = field(default_factory=CropConfig)
    erasure: ErasureConfig = field(default_factory=ErasureConfig)
    color: ColorConfig = field(default_factory=ColorConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)

    def with_defaults(self, image_size: int, from_hub: bool = False, supervised: bool = False) -> AugmentConfig:
        """These settings with every default filled in. Smaller views take smaller crops.

        A supervised head is not fitted again on whole images, so its views stay close to those.
        """
        scale = self.view_scale or (1 if supervised else self._scale(image_size))
        largest = min(1, scale / 0.75)
        area = self.crop.area or (round((0.7 if supervised else 0.3) * largest, 2), round(largest, 2))
        return replace(
            self, view_scale=scale, crop=replace(self.crop, area=area), noise=self.noise.with_defaults(from_hub)
        )

    def views(self, image_size: int) -> TwinViews:
        """The module that makes these views."""
        filled = self.with_defaults(image_size)
        assert filled.noise.std
        views = TwinViews(
            RandomCrop(**asdict(filled.crop)),
            ColorLoss(**asdict(self.color)),
            self.erasure.module(),
            GaussianNoise(self.noise.p, filled.noise.std),
        )
        return without_range_checks(views)

    def started(self, progress: float) -> tuple[bool, bool]:
        """Whether erasure, and noise, have begun when the share `progress` of a run has passed."""
        return progress >= self.erasure.after, progress >= (self.noise.after or 0)

    def for_head(self, image_size: int) -> nn.Module:
        """Makes views of whole images to fit a head on. They are few, so erasure and noise are twice as likely."""
        views = self.views(image_size)
        noise = GaussianNoise(min(1, 2 * self.noise.p), views.noise.std)
        erasure = RandomErasing(min(1, 2 * self.erasure.p), self.erasure.area)
        return without_range_checks(nn.Sequential(RandomHorizontalFlip(p=self.crop.flip), views.color, erasure, noise))

    def for_maps(self, image_size: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Makes a full-size view of each image with no erasure, to tell a map which differences do not matter."""
        views = self.views(image_size).to(device)
        return lambda images: views.noise(views.anchor(images, image_size).images)

    def view_size(self, image_size: int) -> int:
        """The side of a view in pixels: a multiple of 8."""
        return max(16, 8 * round(self._scale(image_size) * image_size / 8))

    def in_use(self) -> list[str]:
        """The names of the augmentations that are switched on."""
        color = max(self.color.p, self.color.fade, self.color.gray, self.color.drop_channel)
        odds = {"crop": self.crop.area != (1, 1), "erasure": self.erasure.p, "color": color, "noise": self.noise.p}
        return [name for name, p in odds.items() if p > 0]

    def _scale(self, image_size: int) -> float:
        return self.view_scale or min(1, max(0.5, 24 / image_size))
