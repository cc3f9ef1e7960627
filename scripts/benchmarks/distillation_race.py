"""Time to accuracy against lightly-train's distillation, with the same teacher, student, size and probe."""

import argparse
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors

from benchmarks.few_labels import write_table
from benchmarks.harness import Figures, Results
from benchmarks.students import scores, student_probe, train_and_score, with_cache
from contrastive.config.training import PretrainConfig
from contrastive.pipeline.prepare import prepare

RATES = (0.0005, 0.003, 0.02)
"""Its default, and higher ones. It scales them by the root of the batch size over 1,536."""
_BATCH, _GRID_STEPS, _HELD_OUT = 32, 20, 400


def run(options: argparse.Namespace, config: PretrainConfig, results: Results) -> None:
    """The rate is chosen on held-out training images. Each of our runs starts with an empty cache."""
    tuning = replace(config, data=write_table(options.data, options.out / "tuning.csv", options.labels, 0, _HELD_OUT))
    grid = {rate: results.measure(f"rate {rate}", _peer, options, tuning, rate, _GRID_STEPS) for rate in RATES}
    best = max(RATES, key=lambda rate: sum(grid[rate][each] for each in ("no pseudo-labels", "clean", "corrupted")))
    steps = round(60 * options.minutes * (_GRID_STEPS - 1) / grid[best]["seconds"])
    results.measure("lightly-train", _peer, options, config, best, steps)
    for share in (3, 10):
        ours = replace(config, minutes=options.minutes / share, out=options.out / f"ours-{share}")
        results.measure(f"ours, in 1/{share}", with_cache, options.out / f"cache-{share}", train_and_score, ours)


def _peer(options: argparse.Namespace, config: PretrainConfig, rate: float, steps: int) -> Figures:
    job, out = prepare(replace(config, minutes=None, epochs=1)), options.out / f"peer-{rate}-{steps}"
    assert job.teacher
    encoder: Any = job.encoder
    settings = {
        "student": job.weights.backbone,
        "teacher": job.teacher.weights.backbone,
        "size": job.teacher.teacher.images.size,
        "images": str(options.data / "train"),
        "out": str(out),
        "epochs": -(-steps * _BATCH // len(job.indices)) + 1,
        "steps": steps,
        "batch_size": _BATCH,
        "rate": rate,
        "precision": "32-true"
        if job.accelerator.mixed_precision == "no"
        else f"{job.accelerator.mixed_precision}-mixed",
    }
    script = Path(__file__).with_name("lightly_train_run.py")
    with out.with_name(f"{out.name}.log").open("w") as log:
        subprocess.run([options.peer_python, "-P", script, json.dumps(settings)], stdout=log, stderr=log, check=True)
    with safetensors.safe_open(out / "student.safetensors", "pt") as stored:
        encoder.backbone.network.load_state_dict({name: stored.get_tensor(name) for name in stored.keys()})  # noqa: SIM118
        figures = {"seconds": float(stored.metadata()["seconds"]), "steps": steps}
    probe, own, fit = student_probe(job, encoder.eval())
    return figures | {"no pseudo-labels": probe.score(own.layer, job.splits.test)} | scores(job, probe, fit)
