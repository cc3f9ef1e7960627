"""Logging to Weights & Biases: online when the user is logged in, else offline, and never fatally."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import wandb

from contrastive.config.common import WandbConfig
from contrastive.console import say
from contrastive.hardware import is_main_process
from contrastive.probing.statistics import Estimate
from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting.wording import figures, side_by_side_table
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.suites import SEVERITIES

_GIVING_UP = "W&B failed, and the run goes on without it"
_CONNECT_SECONDS = 20
_FINISH_SECONDS = 60
"""How long a finished run waits for its uploads. W&B's own default is to outwait any outage."""


class Tracker:
    """Logs to W&B while a run is open. A failure of W&B is reported, and logging stops."""

    def __init__(self, config: WandbConfig) -> None:
        self.config = config
        self.run: wandb.Run | None = None

    @contextmanager
    def open(self, folder: Path, settings: dict[str, Any]) -> Iterator[None]:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        modes = ["offline"]
        with self._tolerating_failure("W&B could not go online"):
            modes = self._modes_to_try()
        for mode in modes:
            with self._tolerating_failure("W&B could not go online" if mode == "online" else _GIVING_UP):
                self._start(mode, folder, settings)
                break
        exit_code = 1
        try:
            yield
            exit_code = 0
        except KeyboardInterrupt:  # A launcher hands the signal to W&B's own process too, which may be gone by now.
            for closing in (partial(self.run.finish, exit_code=1), wandb.teardown) if self.run else ():
                with suppress(Exception):
                    closing()
            self.run = None
            raise
        finally:
            if self.run:
                with self._tolerating_failure():
                    self.run.finish(exit_code=exit_code)

    def log(self, section: str, content: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        """Log what `content(*arguments)` gives. It is called only if a run is open, and may fail as W&B may."""
        if self.run:
            with self._tolerating_failure():
                self.run.log({f"{section}/{name}": value for name, value in content(*arguments).items()})

    def _modes_to_try(self) -> list[str]:
        if not is_main_process():
            return []
        asked = os.environ.get("WANDB_MODE") if self.config.mode == "auto" else self.config.mode
        mode = asked or wandb.setup().settings.mode  # That is where `wandb offline` shows.
        if mode != "online":
            return [] if mode == "disabled" else ["offline"]
        if _logged_in():
            return ["online", "offline"]
        if asked:
            say("W&B cannot go online, as you are not logged in; run `wandb login`")
        return ["offline"]

    def _start(self, mode: str, folder: Path, settings: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.run = wandb.init(
            project=self.config.project or os.environ.get("WANDB_PROJECT", "robust-contrastive"),
            name=os.environ.get("WANDB_NAME", folder.resolve().name),
            group=self.config.group,
            dir=folder.resolve(),  # Online, W&B fails on a relative one.
            config=settings,
            mode=mode,  # type: ignore[arg-type]
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                save_code=False,
                disable_git=True,
                init_timeout=_CONNECT_SECONDS,
                finish_timeout=_FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        self.run.define_metric("train/*", step_metric="train/step")
        say(f"W&B: {self.run.url}" if mode == "online" else f"W&B: offline, in {folder / 'wandb'}")

    @contextmanager
    def _tolerating_failure(self, outcome: str = _GIVING_UP) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            say(f"{outcome}: {' '.join(str(error).split())}")


def _logged_in() -> bool:
    """Ask W&B, which looks for credentials only while its own setting is online."""
    if wandb.run:  # Beside a program's own run, W&B refuses the question.
        return not wandb.run.offline
    settings = wandb.setup().settings
    before = settings.mode, settings.silent
    settings.mode, settings.silent = "online", True
    try:
        return wandb.login(prompt=False, verify=False)
    finally:
        settings.mode, settings.silent = before


def probe_summary(result: ProbeResult) -> dict[str, Any]:
    stored = asdict(result)
    logged = {name: value for name, value in stored.items() if isinstance(value, int | float)} | result.logged()
    logged["classes"] = [{"class": name, **scores} for name, scores in stored["per_class"].items()]
    return {name: _table(value) if isinstance(value, list) else value for name, value in logged.items()}


def report_summary(result: RobustnessResult, page: Path | None) -> dict[str, Any]:
    logged: dict[str, Any] = {
        "clean_accuracy": result.clean_accuracy,
        "corrupted_accuracy": result.corrupted_accuracy,
        "origin": result.test_set.origin,
        "test_images": result.test_set.images,
        "summary": _table([_figure(title, value) for title, value in figures(result).items()]),
    }
    if result.side_by_side:
        titles, rows = side_by_side_table(result.side_by_side)
        logged["side_by_side"] = wandb.Table(columns=["Model", *titles[1:]], data=rows)
    if curves := result.accuracy:
        measure = result.test_set.measure
        means = _table([{"perturbation": n, "accuracy": s.mean.value} for n, s in result.perturbations.items()])
        logged["table"] = _table(list(_severity_rows(result)))
        logged["curves"] = wandb.plot.line_series([*SEVERITIES], [*curves.values()], [*curves], measure, "severity")
        logged["means"] = wandb.plot.bar(means, "perturbation", "accuracy", f"Mean {measure}")
    return logged | ({"page": wandb.Html(page.read_text(encoding="utf-8"), inject=False)} if page else {})


def _table(rows: list[dict[str, Any]]) -> wandb.Table:
    return wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows[: wandb.Table.MAX_ROWS]])


def _figure(title: str, value: float | Estimate | None) -> dict[str, Any]:
    cells = asdict(value) if isinstance(value, Estimate) else {"value": value, "low": None, "high": None}
    return {"figure": title} | cells


def _severity_rows(result: RobustnessResult) -> Iterator[dict[str, Any]]:
    for (name, scores), level in product(result.perturbations.items(), range(len(SEVERITIES))):
        row = {key: value[level] if isinstance(value, list) else value for key, value in asdict(scores).items()}
        row["low"], row["high"] = row.pop("interval")
        del row["mean"]
        yield {"perturbation": name, "severity": level + 1} | row
