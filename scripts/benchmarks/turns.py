"""Letting several runs share the machine in turns, so that a drift in its speed falls on all of them alike."""

import time
from collections.abc import Callable
from multiprocessing.managers import SyncManager
from typing import Any
from unittest import mock

from benchmarks.harness import Figures, now
from contrastive.training.clock import Clock

ROUNDS = 30


class Turns:
    """Only one run works at a time. None starts a thirtieth of its length before all have done the last."""

    def __init__(self, manager: SyncManager, runs: int) -> None:
        self.machine, self.round_over = manager.Lock(), manager.Barrier(runs)
        self.rounds = 0

    def take(self, work: Callable[..., Figures], *arguments: Any) -> Figures:
        """Call `work` with these turns and `arguments`."""
        with self.machine:
            try:
                return work(self, *arguments)
            except BaseException:
                self.round_over.abort()
                raise

    def reach(self, progress: float) -> float:
        """Give way to the others if a round is over, and return the seconds of waiting."""
        waited = 0.0
        while self.rounds < min(int(progress * ROUNDS), ROUNDS - 1):
            self.rounds, start = self.rounds + 1, now()
            self.machine.release()
            try:
                self.round_over.wait()
            finally:
                self.machine.acquire()
            waited += time.perf_counter() - start
        return waited

    def in_our_loop(self, seconds: float) -> Any:
        """A context in which our training loop takes these turns, with its clock stopped while it waits."""
        turns = self

        class TurnClock(Clock):
            def read(self) -> tuple[float, int]:
                reading = super().read()
                self.started += turns.reach(reading[0] / seconds)
                return reading

        return mock.patch("contrastive.training.loop.Clock", TurnClock)
