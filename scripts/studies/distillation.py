"""What each augmentation, and other losses, do for a student. It is scored on held-out training images."""

import argparse
from pathlib import Path
from unittest import mock

from joblib import Parallel, delayed

from benchmarks.few_labels import write_table
from benchmarks.harness import Figures, print_table
from benchmarks.students import train_and_score
from contrastive import hardware
from contrastive.config.training import PretrainConfig
from contrastive.methods.distillation import DistillationMethod
from contrastive.methods.method import Method
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.train import build_method
from contrastive.reporting.wording import over_seeds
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
_FURTHER = "occlusion", "color_loss"
MEASURES = ("clean", "corrupted", *_FURTHER, "no pseudo-labels")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="a labelled folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=120)
    parser.add_argument("--held-out", type=int, default=300, help="training images to score on")
    parser.add_argument("--teacher", default="dinov2")
    parser.add_argument("--epochs", type=float, default=2)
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
    def build(job: TrainingJob) -> Method:
        with mock.patch("contrastive.pipeline.distillation.DistillationMethod", kind):
            if isinstance(method := build_method(job), PatchTerm):
                method.add_patches(job)
            return method

    assert config.out
    figures = arms.kept(config.out / "study.json", lambda: train_and_score(config, build, _FURTHER))
    print(config.out.name, figures, flush=True)
    return figures
