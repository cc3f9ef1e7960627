"""Several models on the same few perturbed images, where some are too slow to score on all of them."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from contrastive.config.report import GROUPS
from contrastive.data.splits import stratified_sample
from contrastive.probing.statistics import Bootstrap
from contrastive.robustness_eval.metrics import ModelSummary, score_clean
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import predict_suite
from contrastive.robustness_eval.suites import MIXED, Batch, Suite

_MOST_IMAGES = 500
_TIMINGS = 7


def mixed_suite(suite: Suite) -> Suite:
    """Some of a suite's images, with the standard corruptions that it has shared out evenly among them."""
    names = [name for name in suite.perturbations if name in GROUPS["standard"]]
    indices = stratified_sample(suite.images, suite.indices[: suite.sample_size], _MOST_IMAGES)
    turn = dict(zip(indices.tolist(), range(len(indices)), strict=True))

    def mixed(batch: Batch, severity: int) -> Tensor:
        pixels, chosen = batch.pixels.clone(), np.array([turn[index] + 3 * severity for index in batch.indices])
        for which in np.unique(chosen % len(names)):
            rows = torch.from_numpy(np.flatnonzero(chosen % len(names) == which))
            some = Batch(batch.model, batch.indices[rows.numpy()], batch.pixels[rows], batch.targets[rows])
            pixels[rows] = suite.perturbations[names[which]](some, severity)
        return pixels

    return replace(suite, indices=indices, sample_size=len(indices), perturbations={MIXED: mixed} if names else {})


def side_by_side(models: dict[str, ModelUnderTest], suite: Suite) -> list[ModelSummary]:
    """A row for each of the `models`, which are given by role."""
    mixed, rows = mixed_suite(suite), []
    bootstrap = Bootstrap(mixed.sample_size)
    for (role, model), scored in zip(models.items(), predict_suite(list(models.values()), mixed), strict=True):
        megabytes = 4e-6 * model.used_parameters
        corrupted = bootstrap.mean(scored.per_image_score([MIXED])) if mixed.perturbations else None
        clean, size = score_clean("", scored).accuracy, model.input.image_size
        rows.append(
            ModelSummary(role, model.name, size, megabytes, _latency(model), mixed.sample_size, clean, corrupted)
        )
    return rows


@torch.no_grad()
def _latency(model: ModelUnderTest) -> float:
    size, seconds = model.input.image_size, []
    image = torch.zeros(1, model.input.channels, size, size, device=model.accelerator.device)
    with model.accelerator.autocast():
        for _ in range(_TIMINGS):
            start = time.perf_counter()
            model.module(image).cpu()
            seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds))
