"""The benchmarks of docs/distillation.md. Run nothing else meanwhile. A result kept in OUT is not measured again."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

import contrastive
from benchmarks import distillation_race
from benchmarks.few_labels import write_table
from benchmarks.harness import NO_WANDB, Figures, Results, now
from benchmarks.students import scores, train_and_score, with_cache
from contrastive.config.training import DistillConfig, PretrainConfig
from contrastive.data.splits import validation_share
from contrastive.pipeline.distillation import teacher_probe
from contrastive.pipeline.prepare import prepare
from contrastive.pipeline.probe import build_probe
from contrastive.probing.features import extract_features

PARTS = ("student", "teacher", "all-labels", "timm", "race")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a labelled folder with train/ and test/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2])
    parser.add_argument("--peer-python", type=Path, help="for the race: a Python that has lightly-train and timm")
    options = parser.parse_args()

    def settings(data: Path, name: str) -> PretrainConfig:
        out = options.out / name
        return PretrainConfig(data=data, teacher=Path("dinov2"), minutes=options.minutes, out=out, wandb=NO_WANDB)

    results, table = Results(options.out / "results.json"), options.out / "labels.csv"
    config = settings(write_table(options.data, table, options.labels), "student")
    cache = options.out / "cache"
    labelled = replace(settings(options.data, "all"), distill=DistillConfig(images=10_000))
    if "student" in options.parts:
        results.measure("student", with_cache, cache, train_and_score, config)
    if "teacher" in options.parts:
        results.measure("teacher", with_cache, cache, _teacher, config)
        results.measure("teacher, other labels", with_cache, cache, _other_labels, labelled, options.labels)
    if "all-labels" in options.parts:
        results.measure("student, all labels", with_cache, cache, _probe, labelled, config.out)
        results.measure("teacher, all labels", with_cache, cache, _teacher, labelled)
    if "timm" in options.parts:
        results.measure("timm", _against_timm, config)
    if "race" in options.parts:
        distillation_race.run(options, config, results)


def _teacher(config: PretrainConfig) -> Figures:
    job = prepare(config)
    assert job.teacher
    probe = teacher_probe(job, job.teacher.teacher)
    return {"labels": len(probe.splits.train)} | scores(job, probe, probe.fit())


def _other_labels(config: PretrainConfig, labels: int) -> Figures:
    """The teacher's clean accuracy over ten draws of as many labels."""
    job, random, found = prepare(config), np.random.default_rng(1), []
    assert job.teacher
    classes = [job.indices[job.images.labels[job.indices] == each] for each in range(len(job.images.classes))]
    for _ in range(10):
        train = np.sort(np.concatenate([random.permutation(each)[: labels // len(classes)] for each in classes]))
        splits = replace(job.splits, train=train, validation=validation_share(job.images, train))
        probe = teacher_probe(replace(job, splits=splits), job.teacher.teacher)
        found.append(probe.score(probe.fit().layer, splits.test))
    return {"clean": np.mean(found).item(), "deviation": np.std(found, ddof=1).item()}


def _probe(config: PretrainConfig, student: Path) -> Figures:
    """Training uses no labels, so one student serves for any number of them."""
    job = prepare(config)
    probe = build_probe(job, contrastive.load_encoder(student), job.probe_views)
    return scores(job, probe, probe.fit())


@torch.no_grad()
def _against_timm(config: PretrainConfig) -> Figures:
    """The teacher's images per second here and in plain timm, in turns, and how far their features differ."""
    job = prepare(config)
    assert job.teacher
    encoder, images, device = job.teacher.teacher.encoder, job.teacher.teacher.images, job.accelerator.device
    plain: Any = timm.create_model(encoder.architecture.backbone, pretrained=True, num_classes=0, img_size=images.size)
    mean, std = (torch.tensor(plain.pretrained_cfg[key], device=device)[:, None, None] for key in ("mean", "std"))
    seconds, plain = {"ours": 0.0, "timm": 0.0}, plain.eval().to(device)
    for indices in job.indices[:384].reshape(3, -1):
        start = now()
        ours = extract_features(encoder, images, indices, job.accelerator)
        middle = now()
        with job.accelerator.autocast():
            theirs = torch.cat([plain((part - mean) / std) for part in images.inputs(indices, device).split(32)])
        seconds = {"ours": seconds["ours"] + middle - start, "timm": seconds["timm"] + now() - middle}
    return {name: 384 / each for name, each in seconds.items()} | {
        "difference": (ours - theirs.cpu()).abs().max().item()
    }


if __name__ == "__main__":
    main()
