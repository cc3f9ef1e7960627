"""Loading a teacher, and deciding how much of the time it gets."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from contrastive.config import defaults
from contrastive.config.training import PretrainConfig, TrainingConfig
from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.data.splits import Splits
from contrastive.errors import UserError
from contrastive.loading import EncoderSource
from contrastive.models.encoder import Encoder
from contrastive.pipeline import resume
from contrastive.probing.teacher_cache import Teacher


class TeacherPlan(NamedTuple):
    """A job's teacher, and where its weights came from."""

    weights: EncoderSource
    teacher: Teacher


def load_teacher(config: TrainingConfig, native: int, device: torch.device) -> tuple[EncoderSource, Encoder] | None:
    """It comes first, so that a failed download costs no other work."""
    if not (isinstance(config, PretrainConfig) and config.teacher):
        return None
    weights = EncoderSource(config.teacher)
    encoder = weights.load(config.distill.image_size or weights.default_size(native, device), config.seed)
    if encoder.channels != COLOR_CHANNELS:
        raise UserError(f"the teacher {weights.name} needs channels beyond RGB, which a student does not have")
    return weights, encoder


def plan_distillation(config: PretrainConfig, plan: TeacherPlan, splits: Splits) -> tuple[PretrainConfig, np.ndarray]:
    """The settings with the teacher's filled in, and the images to train on. Labelled ones are taken first."""
    teacher, images, count = plan.teacher, plan.teacher.images, len(splits.pretrain)
    config = defaults.resolve_length(config, count)
    if run := resume.run_to_resume(config):  # These followed from a timing, which would not repeat.
        stored = run.config().get("distill", {})
        kept = {name: getattr(config.distill, name) or stored.get(name) for name in ("images", "crops")}
        config = replace(config, distill=replace(config.distill, **kept))
    speed = teacher.images_per_second() if config.minutes else 0
    distill = defaults.resolve_distill(config, max(count, 2), images.size, speed)
    # A larger choice holds a smaller one, so a second run finds the first one's outputs in the cache.
    order = np.lexsort((images.content_hashes[splits.pretrain], ~np.isin(splits.pretrain, splits.train)))
    chosen = np.sort(splits.pretrain[order[: distill.images]])
    return replace(config, teacher=Path(plan.weights.name), distill=distill), chosen
