"""Train a grid of settings with several seeds, and compare the runs."""

from dataclasses import replace
from pathlib import Path

from joblib import Parallel, delayed

import contrastive
from contrastive import hardware
from contrastive.commands.compare import CompareConfig, compare
from contrastive.config.sweep import SweepConfig, planned_runs
from contrastive.config.training import TrainingConfig
from contrastive.console import say
from contrastive.errors import UserError
from contrastive.files import Output
from contrastive.pipeline.sweep_record import data_digests, record_runs
from contrastive.reporting.pages import COMPARISON_SIGNATURE
from contrastive.robustness_eval.comparison import Comparison
from contrastive.run import Run


def sweep(config: SweepConfig) -> Comparison:
    """Train the runs that are not finished yet, then write `comparison.html` beside them."""
    out = config.out
    if not (config.base or config.variants or config.grid):
        raise UserError("the sweep has no settings; give at least its data, as base.data")
    runs = planned_runs(config)
    if len(runs) < 2:
        raise UserError("a sweep needs two runs or more: add seeds, variants or a grid")
    if not all(isinstance(run.data, Path | None) for run in runs.values()):
        raise UserError("a sweep takes its data by name, not as a Dataset")
    accelerator = hardware.start(next(iter(runs.values())).hardware)
    if config.jobs > 1 and accelerator.num_processes > 1:
        raise UserError("jobs must be 1 when a launcher starts several processes")
    digests = data_digests(runs)
    comparing = CompareConfig(runs=[out / name for name in runs], out=out / "comparison.html")
    Output(comparing.out, signature=COMPARISON_SIGNATURE).check("move it")
    hardware.on_main(lambda: record_runs(out, runs, digests))

    waiting = [run for name, run in runs.items() if not Run(out / name).report.exists()]
    say(f"Sweep: {len(runs)} runs, of which {len(runs) - len(waiting)} are finished")
    share = max(1, hardware.default_threads() // config.jobs) if config.jobs > 1 else None
    train = delayed(getattr(contrastive, config.command))
    Parallel(config.jobs, pre_dispatch="n_jobs", batch_size=1)(train(_continued(run, share)) for run in waiting)
    if waiting and data_digests(runs) != digests:
        raise UserError("the data changed during the sweep, so its runs do not compare; choose another --out")
    return hardware.on_main(lambda: compare(comparing))


def _continued(run: TrainingConfig, threads: int | None) -> TrainingConfig:
    shared = replace(run.hardware, threads=run.hardware.threads or threads)
    return replace(run, hardware=shared, resume=Run(str(run.out)).has_checkpoint())
