"""How far a run has come, as all of its processes agree."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed


@dataclass(frozen=True)
class Length:
    """The length of a run: a number of steps, or else of seconds."""

    steps: int | None = None
    seconds: float | None = None

    def progress(self, step: int, seconds: float) -> float:
        """The share that is done after `step` steps and `seconds`."""
        return min(1, step / self.steps if self.steps else seconds / (self.seconds or 1))


class Clock:
    """Seconds of training, and whether a stop has been asked for.

    Processes must take the same decisions at the same step, so they share readings. They do so over the
    CPU, which does not make a GPU wait.
    """

    def __init__(self, seconds: float) -> None:
        self.started = time.monotonic() - seconds
        self.signal = 0
        self.group: Any = distributed.new_group(backend="gloo") if distributed.is_initialized() else None

    def read(self) -> tuple[float, int]:
        """The seconds so far, and the number of the signal that any process has received, or 0."""
        reading = torch.tensor([time.monotonic() - self.started, self.signal], dtype=torch.float64)
        if self.group:
            distributed.all_reduce(reading, distributed.ReduceOp.MAX, self.group)
        return reading[0].item(), int(reading[1])

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Note Ctrl-C and SIGTERM, so that the loop can finish its step and save."""
        stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {stop: signal.signal(stop, lambda number, _: setattr(self, "signal", number)) for stop in stops}
        try:
            yield
        finally:
            for stop, handler in before.items():
                signal.signal(stop, handler)
