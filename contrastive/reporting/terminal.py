"""Progress and results in the terminal."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting.wording import (
    describe_comparison,
    describe_test_set,
    figures,
    leak_notes,
    over_seeds,
    percent,
    points,
    summary,
    training_outcome,
    validation_score,
)
from contrastive.robustness_eval.comparison import Comparison
from contrastive.robustness_eval.metrics import RobustnessResult

_SECONDS_BETWEEN_LINES = 15


class Terminal:
    """Prints text as it is: nothing in a user's names is read as markup. Only the main process should speak."""

    def __init__(self, speaks: bool = True) -> None:
        self.console = Console(quiet=not speaks, markup=False, highlight=False, emoji=False)
        self.status = ""

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line.encode(errors="replace").decode(), soft_wrap=True)

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float], None]]:
        """A bar with the time left, moved by the share done. In a log file it is a line now and then."""
        columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left  {task.fields[status]}")
        live = self.console.is_terminal or (self.console.is_jupyter and find_spec("ipywidgets") is not None)
        bar = Progress(title, *columns, console=self.console, refresh_per_second=2, transient=True, disable=not live)
        task, said_at = bar.add_task(title, total=1, status=""), time.monotonic()

        def advance(done: float) -> None:
            nonlocal said_at
            bar.update(task, completed=done, status=self.status)
            if not live and time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
                said_at, left = time.monotonic(), timedelta(seconds=bar.tasks[0].time_remaining or 0)
                self.say(f"{title} {done:.0%}, {left} left  {self.status}".rstrip())

        try:
            with bar:
                yield advance
        finally:
            self.status = ""

    def show_metrics(self, row: dict[str, float]) -> None:
        """Put the latest training metrics beside the bar."""
        self.status = f"loss {row['loss']:.3f}, {row['images_per_second']:,.0f} images/s"
        if "knn_accuracy" in row:
            accuracy = percent(row["knn_accuracy"])
            self.say(f"Step {row['step']}: validation kNN accuracy {accuracy} of {row['knn_images']:,} images")

    def show_probe(self, result: ProbeResult) -> None:
        name, scores = result.headline()
        name = "Classifier" if result.penalty is None else name
        self.say("", f"{name}: {result.train_images:,} labelled images, {result.test_images:,} test images")
        self.say(*leak_notes(result.test_copies_dropped, result.test_images_pretrained_on))
        if labels := result.label_table():
            rows = [[label, f"{count:,}", *map(percent, rates), f"{cut:.2f}"] for label, count, cut, *rates in labels]
            self._table(["", "Images", "AP", "Precision", "Recall", "F1", "Threshold"], rows)
        self._table(["", ""], ([title, percent(value)] for title, value in scores.items() if value is not None))

    def show_robustness(self, result: RobustnessResult, probe: dict[str, Any] | None) -> None:
        self.say("", describe_test_set(result.test_set))
        rows = []
        for name, scores in result.perturbations.items():
            title = f"{name} *" if scores.resembles_training else name
            rows.append([title, *(f"{100 * share:.1f}" for share in scores.accuracy), percent(scores.mean)])
        self._table(["Severity", *"12345", "Mean (95% interval)"], rows)
        if any(scores.resembles_training for scores in result.perturbations.values()):
            self.say("  * resembles a training augmentation")
        self._table(["", ""], ([title, percent(value)] for title, value in figures(result).items()))
        self.say(*summary(result), *training_outcome(result, probe))

    def show_comparison(self, comparison: Comparison) -> None:
        self.say(describe_comparison(comparison))
        names, overall = comparison.runs, comparison.overall
        if len(names) == 2:
            rows = [
                [title, *map(over_seeds, row.accuracy), points(row.difference[0])]
                for title, row in (overall | comparison.perturbations).items()
            ]
            self._table(["", "1", "2", "Difference (95% interval)"], rows)
        self.say(*(f"{number}: {name}" for number, name in enumerate(names, 1)))
        rows = [
            [str(n + 1), validation_score(comparison, n), *(over_seeds(row.accuracy[n]) for row in overall.values())]
            for n in range(len(names))
        ]
        self._table(["", "Validation", *overall], rows)

    def _table(self, titles: list[str], rows: Iterable[list[str]]) -> None:
        columns = [Column(title, justify="right" if n else "left", overflow="fold") for n, title in enumerate(titles)]
        table = Table(
            *columns, box=box.SIMPLE, show_header=any(titles), collapse_padding=True, show_edge=False, pad_edge=False
        )
        for row in rows:
            table.add_row(*row)
        self.console.print(table)
        self.console.print()
