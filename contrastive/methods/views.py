"""The augmentation modules that resolved settings describe."""

from dataclasses import asdict

from kornia.augmentation import RandomHorizontalFlip
from torch import nn

from augment import ColorLoss, GaussianNoise, RandomCrop, RandomErasing, TwinViews
from augment.unit_range import without_range_checks
from contrastive.config.augment import AugmentConfig


def training_views(config: AugmentConfig) -> TwinViews:
    assert config.noise.std
    crop, color = RandomCrop(**asdict(config.crop)), ColorLoss(**asdict(config.color))
    noise = GaussianNoise(config.noise.p, config.noise.std)
    return without_range_checks(TwinViews(crop, color, config.erasure.module(), noise))


def probe_views(config: AugmentConfig) -> nn.Module:
    """Makes views of whole images to fit a probe on. They are few, so erasure and noise are twice as likely."""
    views = training_views(config)
    noise = GaussianNoise(min(1, 2 * config.noise.p), views.noise.std)
    erasure = RandomErasing(min(1, 2 * config.erasure.p), config.erasure.area)
    return without_range_checks(nn.Sequential(RandomHorizontalFlip(p=config.crop.flip), views.color, erasure, noise))
