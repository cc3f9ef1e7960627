"""Train a grid of settings with several seeds, and compare the runs."""

import itertools
import math
import re
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import xxhash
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
from contrastive.data.decode import THUMBNAIL
from contrastive.errors import UserError
from contrastive.evaluation.comparison import Comparison
from contrastive.files import Output, has_signature, reading
from contrastive.reporting.pages import COMPARISON_SIGNATURE
from contrastive.run import NEWER_SETTINGS, STORED_SETTINGS, Run
from contrastive.settings import Seed, UserPath, differences, listed, settings

_OWN_KEYS = ("out", "seed", "resume", "overwrite", "evaluate")
MAX_RUNS = 1000
_RECORD, _RECORD_TITLE = "sweep-record.yaml", "# What robust-contrastive asked of each run of this sweep.\n"
_FORMAT_1_RECORD = "sweep.yaml"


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


def sweep(config: SweepConfig) -> Comparison:
    """Carry out the runs that are not finished yet, then write `comparison.html` beside them."""
    out = config.out
    if not (config.base or config.variants or config.grid):
        raise UserError("the sweep has no settings; give at least its data, as base.data")
    runs = planned_runs(config)
    if len(runs) < 2:
        raise UserError("a sweep needs two runs or more: add seeds, variants or a grid")
    if not all(isinstance(run.data, Path | None) for run in runs.values()):
        raise UserError("a sweep takes its data by name, not as a Dataset")
    context = Context(next(iter(runs.values())).hardware)
    if config.jobs > 1 and context.accelerator.num_processes > 1:
        raise UserError("jobs must be 1 when a launcher starts several processes")
    digests = _data_digests(context, runs)
    comparing = CompareConfig(runs=[out / name for name in runs], out=out / "comparison.html")
    _check_free(Output(comparing.out, signature=COMPARISON_SIGNATURE))
    context.on_main(lambda: _record(out, runs, digests))

    waiting = [run for name, run in runs.items() if not Run(out / name).report.exists()]
    context.terminal.say(f"Sweep: {len(runs)} runs, of which {len(runs) - len(waiting)} are finished")
    if config.jobs > 1:
        share = max(1, hardware.default_threads() // config.jobs)
        waiting = [
            replace(run, hardware=replace(run.hardware, threads=run.hardware.threads or share)) for run in waiting
        ]
    Parallel(config.jobs, pre_dispatch="n_jobs", batch_size=1)(delayed(_carry_out)(config.command, r) for r in waiting)
    if waiting and _data_digests(context, runs) != digests:
        raise UserError("the data changed during the sweep, so its runs do not compare; choose another --out")
    return context.on_main(lambda: compare(comparing))


def _data_digests(context: Context, runs: dict[str, TrainingConfig]) -> dict[str, str]:
    """For each run, a hash of its images, with their labels, splits and groups, wherever the files lie."""
    digests = {}
    for key, run in {(run.data, run.labels, run.task): run for run in runs.values()}.items():
        source = run.source()
        if len(source.classes) < 2:
            raise UserError(f"{source.name} needs labelled images of two classes or more, to compare the runs by")
        images = context.load(source, THUMBNAIL)
        entries = (source.entries[number]._replace(name="") for number in images.entries)
        rows = sorted(ascii(row) for row in zip(images.identities.tolist(), entries, strict=True))
        digests[key] = xxhash.xxh64_hexdigest("".join(rows).encode())
    return {name: digests[run.data, run.labels, run.task] for name, run in runs.items()}


def planned_runs(config: SweepConfig) -> dict[str, TrainingConfig]:
    """Each run's settings by the name of its folder, one seed after another."""
    kind, out = getattr(contrastive, f"{config.command.title()}Config"), config.out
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


def _check_free(file: Output) -> None:
    if not file.is_free():
        raise UserError(f"{file.path} is not a sweep's; move it, or choose another --out")


def _record(out: Path, runs: dict[str, TrainingConfig], digests: dict[str, str]) -> None:
    """Note what each run was asked to be, so that one with other settings or data is never taken for finished."""
    record = Output(out / _RECORD, signature=(_RECORD_TITLE.encode(),))
    _check_free(record)
    asked, earlier = {}, record.path if record.path.exists() else out / _FORMAT_1_RECORD
    with reading(earlier):
        if earlier == record.path or has_signature(earlier, (SEED_SUFFIX.encode(), *STORED_SETTINGS)):
            asked = {
                name: each for name, each in yaml.safe_load(earlier.read_bytes()).items() if isinstance(each, dict)
            }
    for name, run in runs.items():
        started = Run(out / name).has_checkpoint()
        if started and name not in asked:
            raise UserError(f"{run.out} is not a run of this sweep; choose another --out")
        if started and (changes := differences(NEWER_SETTINGS | asked[name], plain(run), FREE_TO_CHANGE)):
            raise UserError(f"{run.out} was run with other settings ({changes}); delete it or choose another --out")
        if started and asked[name].get("data_digest", digests[name]) != digests[name]:
            raise UserError(f"{run.out} was trained on other images or labels; delete it or choose another --out")
    asked |= {name: plain(run) | {"data_digest": digests[name]} for name, run in runs.items()}
    record.write(_RECORD_TITLE + yaml.safe_dump(asked, allow_unicode=True))


def _carry_out(command: str, config: TrainingConfig) -> None:
    assert config.out
    getattr(contrastive, command)(replace(config, resume=Run(config.out).has_checkpoint()))
