"""Lines, tables and progress bars in the terminal. Nothing in a user's names is read as markup."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

_SECONDS_BETWEEN_LINES = 15
CONSOLE = Console(markup=False, highlight=False, emoji=False)
"""It is quiet in all processes but the main one."""


def say(*lines: str) -> None:
    for line in lines:
        CONSOLE.print(line.encode(errors="replace").decode(), soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Gives a function that takes the share done, and maybe a status. With no title it shows nothing.

    In a log file the bar is a line now and then.
    """
    columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left  {task.fields[status]}")
    live = CONSOLE.is_terminal or (CONSOLE.is_jupyter and find_spec("ipywidgets") is not None)
    bar = Progress(title, *columns, console=CONSOLE, refresh_per_second=2, transient=True, disable=not (live and title))
    task, said_at = bar.add_task(title, total=1, status=""), time.monotonic()

    def advance(done: float, status: str = "") -> None:
        nonlocal said_at
        bar.update(task, completed=done, status=status)
        if title and not live and time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            said_at, left = time.monotonic(), timedelta(seconds=bar.tasks[0].time_remaining or 0)
            say(f"{title} {done:.0%}, {left} left  {status}".rstrip())

    with bar:
        yield advance


def show_table(titles: list[str], rows: Iterable[list[str]]) -> None:
    columns = [Column(title, justify="right" if n else "left", overflow="fold") for n, title in enumerate(titles)]
    table = Table(
        *columns, box=box.SIMPLE, show_header=any(titles), collapse_padding=True, show_edge=False, pad_edge=False
    )
    for row in rows:
        table.add_row(*row)
    CONSOLE.print(table)
    CONSOLE.print()
