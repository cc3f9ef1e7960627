"""Running `pretrain`'s stages for a student, with a short report: one corruption for each image and severity."""

import contextlib
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import Figures, now
from contrastive.config.training import PretrainConfig
from contrastive.methods.method import Method
from contrastive.models.encoder import Encoder
from contrastive.pipeline.distillation import teacher_probe, with_pseudo_labels
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.prepare import prepare
from contrastive.pipeline.probe import as_classifier, build_probe, scored, store
from contrastive.pipeline.train import build_method, train
from contrastive.probing.fitting import Fit
from contrastive.probing.probe import Probe
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import predict_suite
from contrastive.robustness_eval.side_by_side import mixed_suite
from contrastive.robustness_eval.suites import MIXED


def train_and_score(
    config: PretrainConfig, build: Callable[[TrainingJob], Method] = build_method, further: Sequence[str] = ()
) -> Figures:
    """Train a student, store its classifier, and score it, under some `further` perturbations too."""
    with contextlib.redirect_stdout(io.StringIO()):
        job = prepare(replace(config, overwrite=True))
        with job.open_run() as run:
            start = now()
            encoder = train(job, run, build(job))
            figures = {"seconds": now() - start, "images": len(job.indices), "epochs": run.metrics()[-1]["epoch"]}
            probe, own, fit = student_probe(job, encoder)
            store(job, run, scored(probe, fit), None, fitted_on_views=True)
    return figures | {"no pseudo-labels": probe.score(own.layer, job.splits.test)} | scores(job, probe, fit, further)


def student_probe(job: TrainingJob, encoder: Encoder) -> tuple[Probe, Fit, Fit]:
    """The probe, with its fits without and with pseudo-labels."""
    assert job.teacher
    probe, teacher = build_probe(job, encoder, job.probe_views), teacher_probe(job, job.teacher.teacher)
    own = probe.fit()
    return probe, own, with_pseudo_labels(job, probe, own, teacher, teacher.fit())[0]


def scores(job: TrainingJob, probe: Probe, fit: Fit, further: Sequence[str] = ()) -> Figures:
    assert job.test_sets
    model, sample = ModelUnderTest("", as_classifier(probe, fit), job.accelerator), job.test_sets.sample
    suite = mixed_suite(sample)
    perturbations = suite.perturbations | {name: sample.perturbations[name] for name in further}
    (predicted,) = predict_suite([model], replace(suite, perturbations=perturbations))
    figures = {name: float(predicted.per_image_score([name]).mean()) for name in perturbations}
    return {"clean": probe.score(fit.layer, job.splits.test), "corrupted": figures.pop(MIXED), **figures}


def with_cache(folder: Path, work: Callable[..., Figures], *arguments: Any) -> Figures:
    """Call `work` with a cache of its own, so that a timed run includes the teacher's pass."""
    with mock.patch.dict(os.environ, CONTRASTIVE_CACHE=str(folder)):
        return work(*arguments)
