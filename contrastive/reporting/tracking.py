"""Logging to Weights & Biases: online when the user is logged in, else offline, and never fatally."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

import wandb

from contrastive.evaluation.multi_label import MultiLabelResult
from contrastive.evaluation.probe import ProbeResult
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.statistics import Estimate
from contrastive.evaluation.suites import SEVERITIES
from contrastive.reporting.wording import figures
from contrastive.settings import settings

_GIVING_UP = "W&B failed, and the run goes on without it"
_CONNECT_SECONDS = 20
_FINISH_SECONDS = 60
"""How long a finished run waits for its uploads. W&B's own default is to outwait any outage."""


@settings
class WandbConfig:
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """Auto follows W&B's own setting; without one it is online if you are logged in, else offline in the run folder."""
    project: str | None = None
    """The W&B project. Default: WANDB_PROJECT, else robust-contrastive."""
    group: str | None = None
    """The W&B group. Default: none; in a sweep, its folder's name."""
    images: bool = False
    """Also send the report page, which holds some of your images."""


class Tracker:
    """One W&B run, for use in a `with` block. A failure of W&B is reported through `say`, and logging stops."""

    def __init__(
        self, config: WandbConfig, folder: Path, logged_config: dict[str, Any], say: Callable[[str], None]
    ) -> None:
        self.config = config
        self.folder = folder
        self.logged_config = logged_config
        self.say = say
        self.run: wandb.Run | None = None

    def __enter__(self) -> Tracker:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        attempts = ["offline"]
        with self._tolerating_failure("W&B could not go online"):
            attempts = self._modes_to_try()
        for attempt in attempts:
            with self._tolerating_failure("W&B could not go online" if attempt == "online" else _GIVING_UP):
                self._open(attempt)
                break
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.run and error and issubclass(error, KeyboardInterrupt):
            # A launcher hands the signal to W&B's own process too, which may be gone by now.
            for closing in (partial(self.run.finish, exit_code=1), wandb.teardown):
                with suppress(Exception):
                    closing()
        elif self.run:
            with self._tolerating_failure():
                self.run.finish(exit_code=int(error is not None))

    def log_metrics(self, row: dict[str, float]) -> None:
        self._send(lambda: {"train/" + name: value for name, value in row.items()})

    def log_probe(self, result: ProbeResult | MultiLabelResult) -> None:
        def content() -> dict[str, Any]:
            scalars = {name: value for name, value in asdict(result).items() if isinstance(value, int | float)}
            classes = _table([{"class": name, **asdict(scores)} for name, scores in result.per_class.items()])
            own = _of_one_label(result) if isinstance(result, ProbeResult) else _of_several_labels(result)
            return {"probe/" + name: value for name, value in (scalars | own | {"classes": classes}).items()}

        self._send(content)

    def log_robustness(self, result: RobustnessResult, page: Path) -> None:
        def content() -> dict[str, Any]:
            headline = {"clean_accuracy": result.clean_accuracy, "corrupted_accuracy": result.corrupted_accuracy}
            logged: dict[str, Any] = headline | {
                "origin": result.test_set.origin,
                "test_images": result.test_set.images,
            }
            logged["summary"] = _table([_figure(title, value) for title, value in figures(result).items()])
            if result.perturbations:
                logged["table"] = _table(_severity_rows(result))
                logged["curves"] = wandb.plot.line_series(
                    list(SEVERITIES),
                    list(result.accuracy.values()),
                    list(result.accuracy),
                    result.test_set.measure,
                    "severity",
                )
                means = _table([{"perturbation": n, "accuracy": s.mean.value} for n, s in result.perturbations.items()])
                logged["means"] = wandb.plot.bar(means, "perturbation", "accuracy", f"Mean {result.test_set.measure}")
            if self.config.images:
                logged["page"] = wandb.Html(page.read_text(encoding="utf-8"), inject=False)
            return {"robustness/" + name: value for name, value in logged.items()}

        self._send(content)

    def _modes_to_try(self) -> list[str]:
        asked = os.environ.get("WANDB_MODE") if self.config.mode == "auto" else self.config.mode
        mode = asked or wandb.setup().settings.mode  # That is where `wandb offline` shows.
        if mode != "online":
            return [] if mode == "disabled" else ["offline"]
        if _logged_in():
            return ["online", "offline"]
        if asked:
            self.say("W&B cannot go online, as you are not logged in; run `wandb login`")
        return ["offline"]

    def _open(self, mode: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.run = wandb.init(
            project=self.config.project or os.environ.get("WANDB_PROJECT", "robust-contrastive"),
            name=os.environ.get("WANDB_NAME", self.folder.resolve().name),
            group=self.config.group,
            dir=self.folder.resolve(),  # Online, W&B fails on a relative one.
            config=self.logged_config,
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
        self.say(f"W&B: {self.run.url}" if mode == "online" else f"W&B: offline, in {self.folder / 'wandb'}")

    def _send(self, content: Callable[[], dict[str, Any]]) -> None:
        if self.run:
            with self._tolerating_failure():
                self.run.log(content())

    @contextmanager
    def _tolerating_failure(self, outcome: str = _GIVING_UP) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            self.say(f"{outcome}: {' '.join(str(error).split())}")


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


def _of_one_label(result: ProbeResult) -> dict[str, Any]:
    confusion = [
        {"true": true, "predicted": predicted, "images": count}
        for true, row in zip(result.classes, result.confusion, strict=True)
        for predicted, count in zip(result.classes, row, strict=True)
        if count
    ]
    confusion.sort(key=lambda cell: -cell["images"])  # type: ignore[operator]
    few_labels = {f"accuracy_{100 * few.share:g}_percent": few.accuracy for few in result.few_labels}
    return few_labels | {"confusion": _table(confusion)}


def _of_several_labels(result: MultiLabelResult) -> dict[str, float]:
    means = {"per_class": result.per_class_mean, "overall": result.overall}
    return {f"{kind}_{name}": value for kind, rates in means.items() for name, value in asdict(rates).items()}


def _table(rows: list[dict[str, Any]]) -> wandb.Table:
    return wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows[: wandb.Table.MAX_ROWS]])


def _figure(title: str, value: float | Estimate | None) -> dict[str, Any]:
    return {"figure": title} | (
        asdict(value) if isinstance(value, Estimate) else {"value": value, "low": None, "high": None}
    )


def _severity_rows(result: RobustnessResult) -> list[dict[str, Any]]:
    return [
        {
            "perturbation": name,
            "severity": level + 1,
            "group": scores.group,
            "resembles_training": scores.resembles_training,
            "accuracy": scores.accuracy[level],
            "low": scores.interval[level][0],
            "high": scores.interval[level][1],
            "macro_accuracy": scores.macro_accuracy[level],
            "flip_rate": scores.flip_rate[level],
            "calibration_error": scores.calibration_error[level],
        }
        for name, scores in result.perturbations.items()
        for level in range(len(SEVERITIES))
    ]
