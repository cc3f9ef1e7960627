"""Measuring one thing in a process of its own, and keeping the result."""

import contextlib
import gc
import io
import json
import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import ForkServerContext
from pathlib import Path
from typing import Any

import psutil
import torch

from contrastive.files import Output

Figures = dict[str, Any]
NO_WANDB: Any = {"mode": "disabled"}


class Results:
    """Measurements by name, stored in a JSON file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.figures: dict[str, Figures] = json.loads(file.read_text()) if file.exists() else {}

    def measure(self, name: str, work: Callable[..., Figures], *arguments: Any) -> Figures:
        """What `work` returns, with the peak memory of its process, unless that is known already."""
        if name not in self.figures:
            self.measure_together({name: (work, *arguments)})
        return self.figures[name]

    def measure_together(self, calls: dict[str, tuple]) -> None:
        """Measure several calls, each a function and its arguments, in processes that all start at once."""
        with ProcessPoolExecutor(len(calls), processes(), max_tasks_per_child=1) as pool:
            futures = {name: pool.submit(_watched, *call) for name, call in calls.items()}
        for name, future in futures.items():
            self.figures[name] = future.result()
            Output(self.file, overwrite=True).write(json.dumps(self.figures, indent=1))
            print(name, json.dumps(self.figures[name]), flush=True)


def processes() -> ForkServerContext:
    """Makes processes that need not import the libraries again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.peers", "contrastive.commands.pretrain"])
    return context


def _watched(work: Callable[..., Figures], *arguments: Any) -> Figures:
    """Peak resident memory counts mapped files, such as the image cache; private memory does not."""
    peaks, done, process = {"memory_gb": 0.0, "private_gb": 0.0}, threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.2):
            memory = process.memory_info()
            peaks["memory_gb"] = max(peaks["memory_gb"], memory.rss / 1e9)
            peaks["private_gb"] = max(peaks["private_gb"], (memory.rss - getattr(memory, "shared", 0)) / 1e9)

    gc.freeze()  # As the command line does after its imports; peers gain from it alike.
    threading.Thread(target=watch, daemon=True).start()
    with contextlib.redirect_stdout(io.StringIO()):
        figures = work(*arguments)
    done.set()
    return figures | peaks | ({"gpu_gb": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_available() else {})


def now() -> float:
    """The time, once the device has caught up."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(work: Callable[[], object], budget: float = 1.5) -> float:
    """The median time of `work` after a warm-up, over at least three calls and about `budget` seconds."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = now()
        work()
        times.append(now() - start)
    return statistics.median(times)


def print_table(titles: list[str], rows: Iterable[list[str]]) -> None:
    """Print a Markdown table."""
    print("", *("| " + " | ".join(row) + " |" for row in [titles, ["---"] * len(titles), *rows]), "", sep="\n")
