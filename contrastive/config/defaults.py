"""The defaults that depend on the data, the encoder or the hardware. Later code takes settings as they come."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from contrastive.config.augment import AugmentConfig
from contrastive.config.common import DataConfig
from contrastive.config.training import DistillConfig, FinetuneConfig, OptimizerConfig, PretrainConfig, TrainingConfig
from contrastive.errors import UserError

_RATES = {"muon": 0.014, "adamw": 0.003, "sgd": 0.3}
_DECAYS = {"muon": 0.05, "adamw": 0.05, "sgd": 5e-4}
_HUB_RATE = 0.05
_SUPERVISED_MUON_RATE = 0.03
_FEW_IMAGES = 1000
STUDENT = "timm:mobilenetv3_large_100.ra_in1k"
_TEACHER_TIME, _MOST_CROPS = 0.35, 8


def resolve_data[C: DataConfig](config: C, origin: str) -> C:
    """The settings with the data at `origin` named so that it is found from any folder."""
    labels = config.labels.resolve() if isinstance(config.labels, Path) else config.labels
    return replace(config, data=Path(origin), labels=labels)


def default_encoder(device: torch.device) -> str:
    return "small" if device.type == "cpu" else "resnet18"


def student_size(device: torch.device, usual: int) -> int:
    """A pretrained student's image size, given its `usual` one for training."""
    return min(usual, 160 if device.type == "cpu" else 224)


def default_image_size(native: int, device: torch.device, trained: int | None = None, trains_hub: bool = False) -> int:
    """The size that the weights were `trained` at, or else the images' `native` one, as far as the hardware affords.

    Args:
        trains_hub: Whether hub weights are to be trained. A CPU would spend most of that time on enlarged images.
    """
    size = trained or max(32, min(8 * round(native / 8), 64 if device.type == "cpu" else 224))
    return min(size, max(128, 32 * round(native / 16))) if trains_hub and device.type == "cpu" else size


def dinov2_size(native: int, device: torch.device) -> int:
    """DINOv2's own 518 px cost 11 to 20 times as much. Under 8 × 8 patches, its accuracy falls quickly."""
    return 112 if native <= 112 else 154 if device.type == "cpu" else 224


def default_probe_views(asked: int | None, gains_from_views: bool) -> int | None:
    """Augmented views of each image for a probe. None is one, up to a limit."""
    return 0 if asked is None and not gains_from_views else asked


def resolve_augment(
    config: AugmentConfig, image_size: int, from_hub: bool = False, supervised: bool = False
) -> AugmentConfig:
    """Smaller views take smaller crops. A supervised head is not fitted again on whole images, so its views are large.

    From scratch, early noise slows the learning of features. Hub weights have those, and lack the robustness.
    """
    scale = config.view_scale or (1 if supervised else min(1, max(0.5, 24 / image_size)))
    largest = min(1, scale / 0.75)
    area = config.crop.area or (round((0.7 if supervised else 0.3) * largest, 2), round(largest, 2))
    after, std = (0.0, (0.0, 0.2)) if from_hub else (0.75, (0.0, 0.1))
    noise = _filled(config.noise, after=after, std=std)
    return replace(config, view_scale=scale, crop=replace(config.crop, area=area), noise=noise)


def resolve_optimizer(config: OptimizerConfig, from_hub: bool = False, supervised: bool = False) -> OptimizerConfig:
    name = config.name or ("adamw" if from_hub else "muon")
    return _filled(
        config,
        name=name,
        rate=_SUPERVISED_MUON_RATE if supervised and name == "muon" else _RATES[name],
        encoder_rate=_HUB_RATE if from_hub else 1,
        frozen_norms=from_hub,
        weight_decay=_DECAYS[name],
    )


def resolve_length[C: TrainingConfig](config: C, count: int) -> C:
    if config.epochs or config.minutes:
        return config
    if count < _FEW_IMAGES and not getattr(config, "teacher", None):
        return replace(config, epochs=200)
    return replace(config, minutes=1 if str(config.data) == "demo" else 10)


def resolve_distill(config: PretrainConfig, count: int, image_size: int, images_per_second: float) -> DistillConfig:
    """How many of `count` images the teacher sees, and how often. Further crops gain less than further images."""
    if config.minutes:
        affordable = 60 * config.minutes * _TEACHER_TIME * images_per_second
        images, crops = max(_FEW_IMAGES // 4, int(affordable)), int(0.6 * affordable / count)
    else:
        images, crops = count, int((config.epochs or 0) / 8)
    filled = _filled(config.distill, images=images, crops=min(max(crops, 1), _MOST_CROPS), pseudo_labels=True)
    return replace(filled, images=min(filled.images, count), image_size=image_size)


def resolve_student(config: PretrainConfig, size: int, native: int, from_hub: bool) -> PretrainConfig:
    """A teacher's targets are good from the first step, so the student can learn fast, from disturbed views at once."""
    augment, grain = config.augment, round(max(1, size / native), 1)
    noise = _filled(augment.noise, after=0.0, grain=grain, std=(0.0, 0.2 if grain == 1 else 0.12))
    augment = replace(augment, crop=_filled(augment.crop, area=(0.4, 1.0)), noise=noise)
    config = replace(config, augment=_filled(augment, view_scale=0.8 if size > 128 else 0.75))
    if from_hub:
        config = replace(config, optimizer=_filled(config.optimizer, encoder_rate=0.2, frozen_norms=False))
    return config


def resolve_training[C: TrainingConfig](
    config: C, count: int, image_size: int, from_hub: bool, accelerator: Accelerator
) -> C:
    """Fill in the length, the batch size, the views and the optimiser, for `count` training images."""
    processes, device, supervised = accelerator.num_processes, accelerator.device, isinstance(config, FinetuneConfig)
    if count < 2 * processes:
        raise UserError(f"training needs at least {2 * processes} training images, but {config.data} has {count}")
    if config.batch_size and (config.batch_size % processes or config.batch_size < 2 * processes):
        raise UserError(f"batch_size {config.batch_size} does not give {processes} processes equal shares of 2 or more")
    on_cpu = (32 if getattr(config, "teacher", None) else 64) if from_hub else 128
    usual = on_cpu if device.type == "cpu" else (512 if image_size <= 32 else 256)
    config = resolve_length(config, count)
    return replace(
        _filled(config, compile=device.type == "cuda" and (config.minutes or 3) >= 3),
        image_size=image_size,
        batch_size=min(config.batch_size or max(usual, 32 * processes), count) // processes * processes,
        augment=resolve_augment(config.augment, image_size, from_hub, supervised),
        optimizer=resolve_optimizer(config.optimizer, from_hub, supervised),
    )


def _filled(config: Any, **defaults: Any) -> Any:
    """The settings with `defaults` in place of None."""
    return replace(config, **{name: value for name, value in defaults.items() if getattr(config, name) is None})
