"""Train a grid of settings with several seeds, and compare the runs."""

import itertools
import re
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from joblib import Parallel, delayed
from pydantic import Field, PositiveInt

import contrastive
from contrastive import hardware
from contrastive.arguments import build, dotted
from contrastive.commands.compare import SEED_SUFFIX, CompareConfig, compare
from contrastive.commands.context import Context, plain
from contrastive.commands.training_config import TrainingConfig
from contrastive.commands.training_run import FREE_TO_CHANGE
from contrastive.data.images import find_images
from contrastive.errors import UserError
from contrastive.evaluation.comparison import Comparison
from contrastive.files import write_whole
from contrastive.reporting.pages import COMPARISON_MARK
from contrastive.run import Run, check_free
from contrastive.settings import Seed, differences, listed, settings

_OWN_KEYS = ("out", "seed", "resume", "overwrite", "evaluate")


@settings
class SweepConfig:
    out: Path
    """The folder for the runs and their comparison."""
    command: Literal["pretrain", "finetune"] = "pretrain"
    """What each run is."""
    seeds: Annotated[list[Seed], listed, Field(min_length=1)] = field(default_factory=lambda: [0, 1, 2])
    """Every combination is run with each of these."""
    jobs: PositiveInt = 1
    """Runs at a time. They share the cores."""
    base: dict[str, Any] = field(default_factory=dict)
    """Settings of every run, such as --base.data photos."""
    variants: dict[str, Any] = field(default_factory=dict)
    """Named changes to the base, such as --variants.quiet.augment.noise.p 0."""
    grid: dict[str, Any] = field(default_factory=dict)
    """Values to try with every variant, such as --grid.optimizer.rate 0.007 0.014."""


def sweep(config: SweepConfig) -> Comparison:
    """Carry out the runs that are not finished yet, then write `comparison.html` beside them."""
    out = config.out.expanduser()
    runs = planned_runs(config)
    if len(runs) < 2:
        raise UserError("a sweep needs two runs or more: add seeds, variants or a grid")
    if not all(isinstance(run.data, Path | None) for run in runs.values()):
        raise UserError("a sweep takes its data by name, not as a Dataset")
    context = Context(next(iter(runs.values())).hardware)
    if config.jobs > 1 and context.accelerator.num_processes > 1:
        raise UserError("jobs must be 1 when a launcher starts several processes")
    for data, labels in {(run.data, run.labels) for run in runs.values()}:
        source = find_images(data, labels)
        if len(source.classes) < 2:
            raise UserError(f"{source.name} needs labelled images of two classes or more, to compare the runs by")
    comparing = CompareConfig(runs=[out / name for name in runs], out=out / "comparison.html")
    check_free(comparing.out, False, COMPARISON_MARK)
    context.on_main(lambda: _record(out / "sweep.yaml", runs))

    waiting = [run for name, run in runs.items() if not Run(out / name).report.exists()]
    context.terminal.say(f"Sweep: {len(runs)} runs, of which {len(runs) - len(waiting)} are finished")
    if config.jobs > 1:
        share = max(1, hardware.default_threads() // config.jobs)
        waiting = [
            replace(run, hardware=replace(run.hardware, threads=run.hardware.threads or share)) for run in waiting
        ]
    Parallel(config.jobs, pre_dispatch="n_jobs", batch_size=1)(delayed(_carry_out)(config.command, r) for r in waiting)
    return context.on_main(lambda: compare(comparing))


def planned_runs(config: SweepConfig) -> dict[str, TrainingConfig]:
    """Each run's settings by the name of its folder, one seed after another."""
    kind, out = getattr(contrastive, f"{config.command.title()}Config"), config.out.expanduser()
    grid = {key: values if isinstance(values, list) else [values] for key, values in dotted(config.grid)}
    if empty := [key for key, values in grid.items() if not values]:
        raise UserError(f"grid.{empty[0]} has no values")
    defaults = {"wandb.group": out.resolve().name} | ({"validate": True} if config.command == "finetune" else {})
    runs: dict[str, TrainingConfig] = {}
    for seed, (variant, changes), *values in itertools.product(
        config.seeds, (config.variants or {"": None}).items(), *grid.values()
    ):
        if not isinstance(changes, dict | None):
            raise UserError(f"variants.{variant} must hold lines of `name: value`")
        point = dict(zip(grid, values, strict=True))
        layers = [dict(dotted(config.base)), dict(dotted(changes or {})), point]
        if own := [key for layer in layers for key in layer if key in _OWN_KEYS]:
            raise UserError(f"a sweep sets each run's {own[0]} itself; it has the settings out and seeds")
        name = _name(variant, point) + SEED_SUFFIX + str(seed)
        if name in runs:
            raise UserError(f"two runs of the sweep would both be {name}")
        runs[name] = build(kind, defaults, *layers, {"out": out / name, "seed": seed})
    return runs


def _name(variant: str, point: dict[str, Any]) -> str:
    values = {key: "_".join(map(str, value)) if isinstance(value, list) else value for key, value in point.items()}
    words = filter(None, [variant, *(f"{key}={value}" for key, value in values.items())])
    return re.sub(r"[^\w.,=+-]+", "_", ",".join(words)) or "base"


def _record(file: Path, runs: dict[str, TrainingConfig]) -> None:
    """Note what each run was asked to be, so that one with other settings is never taken for finished."""
    asked = (yaml.safe_load(file.read_bytes()) if file.exists() else None) or {}
    for name, run in runs.items():
        started = Run(file.parent / name).has_checkpoint()
        if started and name not in asked:
            raise UserError(f"{run.out} is not a run of this sweep; choose another --out")
        if started and (changes := differences(asked[name], plain(run), FREE_TO_CHANGE)):
            raise UserError(f"{run.out} was run with other settings ({changes}); delete it or choose another --out")
    write_whole(file, yaml.safe_dump(asked | {name: plain(run) for name, run in runs.items()}, allow_unicode=True))


def _carry_out(command: str, config: TrainingConfig) -> None:
    assert config.out
    getattr(contrastive, command)(replace(config, resume=Run(config.out).has_checkpoint()))
