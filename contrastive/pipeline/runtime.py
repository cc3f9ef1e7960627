"""A process that is set up to run a command, alone or as one of several."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from contrastive import hardware
from contrastive.config.runtime import HardwareConfig, WandbConfig
from contrastive.reporting.terminal import Terminal
from contrastive.reporting.tracking import Tracker
from contrastive.run import Run


class Runtime:
    """The device, the terminal and W&B. Only the main process prints and logs."""

    def __init__(self, config: HardwareConfig, wandb: WandbConfig | None = None) -> None:
        self.accelerator = hardware.start(config)
        self.device, self.is_main = self.accelerator.device, self.accelerator.is_main_process
        self.terminal = Terminal(speaks=self.is_main)
        self.say, self.progress = self.terminal.say, self.terminal.progress
        self.tracker = Tracker(wandb if wandb and self.is_main else WandbConfig(mode="disabled"), self.say)
        self.notes: set[str] = set()

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Do `work` once, in the main process; the others wait for its result."""
        return hardware.on_main(self.accelerator, work)

    def choose_run(self, out: Path | None, title: str) -> Run:
        """The folder `out`, or a new one named after `title`."""
        return Run(out) if out else self.on_main(lambda: Run.fresh(title))

    @contextmanager
    def lock_run(self, run: Run) -> Iterator[None]:
        with ExitStack() as stack:
            self.on_main(lambda: stack.enter_context(run.locked()))
            yield
