"""Settings of `sweep`, and those of the runs that they stand for."""

import itertools
import math
import re
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from contrastive.config.fields import Seed, UserPath, dotted, listed, settings
from contrastive.config.parsing import build
from contrastive.config.training import FinetuneConfig, PretrainConfig, TrainingConfig
from contrastive.errors import UserError

SEED_SUFFIX = "-seed"
MAX_RUNS = 1000
_OWN_KEYS = ("out", "seed", "resume", "overwrite", "evaluate")


@settings
class SweepConfig:
    out: UserPath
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


def planned_runs(config: SweepConfig) -> dict[str, TrainingConfig]:
    """Each run's settings by the name of its folder, one seed after another."""
    kind, out = FinetuneConfig if config.command == "finetune" else PretrainConfig, config.out
    grid = {key: values if isinstance(values, list) else [values] for key, values in dotted(config.grid)}
    if empty := [key for key, values in grid.items() if not values]:
        raise UserError(f"grid.{empty[0]} has no values")
    count = len(config.seeds) * max(1, len(config.variants)) * math.prod(map(len, grid.values()))
    if count > MAX_RUNS:
        raise UserError(f"the sweep has {count:,} runs, and the limit is {MAX_RUNS:,}")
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
