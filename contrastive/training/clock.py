"""How far a run has come, as all of its processes agree."""

import itertools
import json
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import distributed

_CLOCKS = itertools.count()


@dataclass(frozen=True)
class Length:
    """The length of a run: a number of steps, or else of seconds."""

    steps: int | None = None
    seconds: float | None = None

    def progress(self, step: int, seconds: float, setup_seconds: float = 0) -> float:
        """The share that is done after `step` steps and `seconds` of training.

        Training has the time that compiling and a teacher's pass leave, but at least half of the length.
        """
        if self.steps:
            return min(1, step / self.steps)
        assert self.seconds
        return min(1, seconds / max(self.seconds - setup_seconds, self.seconds / 2))


class Clock:
    """Seconds of training, and whether a stop has been asked for.

    Processes must take the same decisions at the same step, so all take the main one's readings. These travel through
    the store that the processes met at: that makes no GPU wait, and needs no connection that could fail to be made.
    """

    def __init__(self, seconds: float) -> None:
        self.started = time.monotonic() - seconds
        self.signal = 0
        self.store: Any = None
        if distributed.is_initialized() and distributed.group.WORLD:
            self.store = distributed.PrefixStore(f"clock-{next(_CLOCKS)}", distributed.group.WORLD.get_group_store())

    def read(self) -> tuple[float, int]:
        """The seconds so far, and the number of the signal that any process has received, or 0."""
        if self.store and (rank := distributed.get_rank()):
            if self.signal:
                self.store.set("signal", str(self.signal))
            seconds, stop = json.loads(self.store.queue_pop(f"readings-{rank}"))
            return seconds, stop
        reading = time.monotonic() - self.started, self.signal or (self.store.add("signal", 0) if self.store else 0)
        for rank in range(1, distributed.get_world_size() if self.store else 1):
            self.store.queue_push(f"readings-{rank}", json.dumps(reading))
        return reading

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
