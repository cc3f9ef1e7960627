"""Training and scoring each arm of a study with each seed, without repeating what is done."""

import argparse
import contextlib
import io
import json
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from torch import Tensor

import contrastive
from benchmarks.harness import Figures, now
from contrastive import hardware
from contrastive.config.parsing import build
from contrastive.config.training import TrainingConfig
from contrastive.files import Output
from contrastive.run import Run
from contrastive.training.loop import Trainer

Changes = dict[str, Any]
BATCH = 128
RANDOM_ERASING: Changes = {"augment.erasure.method": "random"}
_TIMED_STEPS = 20


def add_options(parser: argparse.ArgumentParser, views: int) -> None:
    parser.add_argument("--data", required=True, help="CIFAR-10, by name or as a folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--views", type=int, default=views, help="training views in a run")
    parser.add_argument("--jobs", type=int, default=hardware.default_threads(), help="runs at a time, a core each")


def configured(kind: type, options: argparse.Namespace, changes: Changes) -> Any:
    shared = {"data": options.data, "evaluate": False, "wandb.mode": "disabled", "hardware.threads": 1}
    return build(kind, shared, changes)


def kept(file: Path, work: Callable[[], Figures]) -> Figures:
    """What `work` gives, which is worked out only once."""
    if not file.exists():
        Output(file).write(json.dumps(work(), indent=1))
    return json.loads(file.read_text())


def step_costs(steps: dict[str, tuple[Trainer, Tensor, Any]]) -> Figures:
    """Each trainer's mean seconds for its batch, over a run's stages. They take turns, as machines' speeds drift."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for progress in np.linspace(0, 1, _TIMED_STEPS + 2):
        for name, (trainer, batch, labels) in steps.items():
            start = now()
            trainer.take_step(batch, progress, labels)
            times[name].append(now() - start)
    return {name: statistics.fmean(sorted(seconds)[:-2]) for name, seconds in times.items()}


def run_all(
    arms: dict[str, TrainingConfig], options: argparse.Namespace, score: Callable[[Any], Figures]
) -> dict[str, dict[str, list[float]]]:
    """Each arm's figures, as lists by seed. `score` gets the settings of a trained run."""
    runs = {
        (name, seed): replace(config, seed=seed, out=options.out / f"{name.replace(' ', '_')}-seed{seed}")
        for seed in options.seeds
        for name, config in arms.items()
    }
    parallel = Parallel(options.jobs, pre_dispatch="n_jobs", batch_size=1)
    done = dict(zip(runs, parallel(delayed(_figures)(config, score) for config in runs.values()), strict=True))
    return {
        name: {key: [done[name, seed][key] for seed in options.seeds] for key in done[name, options.seeds[0]]}
        for name in arms
    }


def _figures(config: TrainingConfig, score: Callable[[Any], Figures]) -> Figures:
    assert config.out
    run, train = Run(config.out), getattr(contrastive, type(config).__name__.removesuffix("Config").lower())

    def work() -> Figures:
        with contextlib.redirect_stdout(io.StringIO()):
            train(replace(config, resume=run.has_checkpoint()))
            return score(config)

    figures = kept(run.folder / "study.json", work)
    print(run.folder.name, json.dumps(figures), flush=True)
    return figures


def difference(first: list[float], second: list[float]) -> str:
    """How many points `first` is ahead, seed by seed: the mean and its standard error."""
    gaps = 100 * (np.array(first) - second)
    return f"{gaps.mean():+.1f}" + (f" ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.1f}" if len(gaps) > 1 else "")
