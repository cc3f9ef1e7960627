"""Batched image augmentations: a batch in, a batch out, on the batch's device."""

from augment.blind_erasure import Cutout, RandomErasing
from augment.color import ColorLoss
from augment.corruptions import corrupt
from augment.crop import RandomCrop
from augment.erasure import AttentionErasure
from augment.noise import GaussianNoise
from augment.views import TwinViews

__all__ = [
    "AttentionErasure",
    "ColorLoss",
    "Cutout",
    "GaussianNoise",
    "RandomCrop",
    "RandomErasing",
    "TwinViews",
    "corrupt",
]
