"""What each augmentation, and other losses, do for a student. It is scored on held-out training images."""

import argparse
import contextlib
import io
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from joblib import Parallel, delayed

from benchmarks.few_labels import write_table
from benchmarks.harness import Figures, print_table
from contrastive import hardware
from contrastive.config.training import PretrainConfig
from contrastive.methods.distillation import DistillationMethod
from contrastive.models.encoder import Encoder
from contrastive.pipeline.distillation import teacher_probe, with_pseudo_labels
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.prepare import prepare
from contrastive.pipeline.probe import as_classifier, build_probe
from contrastive.pipeline.train import build_method, train
from contrastive.reporting.wording import over_seeds
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import predict_suite
from contrastive.robustness_eval.side_by_side import mixed_suite
from contrastive.robustness_eval.suites import MIXED
from studies import arms
from studies.distillation_losses import InfoNCE, Mixup, PatchTerm, QueueKL

DEFAULT = "default"
_NO_COLOUR = dict.fromkeys((f"augment.color.{name}" for name in ("p", "fade", "gray", "drop_channel")), 0)
AUGMENTATIONS: dict[str, arms.Changes] = {
    "random erasing": arms.RANDOM_ERASING,
    "no erasure": {"augment.erasure.p": 0},
    "no noise": {"augment.noise.p": 0},
    "no colour loss": _NO_COLOUR,
}
LOSSES = {"InfoNCE": InfoNCE, "queue KL": QueueKL, "mixup": Mixup, "patch term": PatchTerm}
MEASURES = ("clean", "corrupted", "occluded", "discoloured", "no pseudo-labels")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="a labelled folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=120)
    parser.add_argument("--held-out", type=int, default=400, help="training images to score on")
    parser.add_argument("--teacher", default="dinov2")
    parser.add_argument("--epochs", type=float, default=8)
    parser.add_argument("--image-size", type=int, help="the student's, and that of the perturbed images")
    parser.add_argument("--arms", nargs="+", choices=[*AUGMENTATIONS, *LOSSES], default=[*AUGMENTATIONS, *LOSSES])
    parser.add_argument("--jobs", type=int, default=hardware.default_threads(), help="runs at a time, a core each")


def run(options: argparse.Namespace) -> None:
    names, runs = [DEFAULT, *options.arms], {}
    for seed in options.seeds:
        table = write_table(options.data, options.out / f"labels-{seed}.csv", options.labels, seed, options.held_out)
        shared = {name: getattr(options, name) for name in ("teacher", "epochs", "image_size")}
        shared |= {"data": table, "seed": seed, "evaluate": True, "report.image_size": options.image_size}
        for name in names:
            changes = {"out": options.out / f"{name.replace(' ', '_')}-seed{seed}", **AUGMENTATIONS.get(name, {})}
            config = arms.configured(PretrainConfig, options, shared | changes)
            runs[name, seed] = delayed(_kept)(config, LOSSES.get(name, DistillationMethod))
    done = dict(zip(runs, Parallel(options.jobs, batch_size=1)(runs.values()), strict=True))
    figures = {name: {key: [done[name, seed][key] for seed in options.seeds] for key in MEASURES} for name in names}
    rows = [[DEFAULT, *map(over_seeds, figures[DEFAULT].values())]]
    rows += [[name, *(arms.difference(figures[name][m], figures[DEFAULT][m]) for m in MEASURES)] for name in names[1:]]
    print_table(["", *MEASURES], rows)


def _kept(config: PretrainConfig, kind: type) -> Figures:
    assert config.out
    figures = arms.kept(config.out / "study.json", lambda: train_and_score(config, kind))
    print(config.out.name, figures, flush=True)
    return figures


def train_and_score(config: PretrainConfig, kind: type = DistillationMethod) -> Figures:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch("contrastive.pipeline.distillation.DistillationMethod", kind),
    ):
        job = prepare(replace(config, overwrite=True))
        with job.open_run() as folder:
            if isinstance(method := build_method(job), PatchTerm):
                method.add_patches(job)
            start = time.monotonic()
            encoder = train(job, folder, method)
            return {"seconds": time.monotonic() - start} | _score(job, encoder)


def _score(job: TrainingJob, encoder: Encoder) -> Figures:
    assert job.teacher and job.test_sets
    probe, teacher = build_probe(job, encoder, job.probe_views), teacher_probe(job, job.teacher.teacher)
    own = probe.fit()
    fit, _ = with_pseudo_labels(job, probe, own, teacher, teacher.fit())
    model, suite = ModelUnderTest("", as_classifier(probe, fit), job.accelerator), mixed_suite(job.test_sets.sample)
    figures = {
        "clean": probe.score(fit.layer, job.splits.test),
        "no pseudo-labels": probe.score(own.layer, job.splits.test),
    }
    others = {name: job.test_sets.sample.perturbations[name] for name in ("occlusion", "color_loss")}
    (scored,) = predict_suite([model], replace(suite, perturbations=suite.perturbations | others))
    names = {"corrupted": MIXED, "occluded": "occlusion", "discoloured": "color_loss"}
    return figures | {measure: float(scored.per_image_score([name]).mean()) for measure, name in names.items()}
