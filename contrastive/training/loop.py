"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from contrastive.config.training import OptimizerConfig
from contrastive.console import progress_bar
from contrastive.data.batches import Batches
from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.methods.method import Method
from contrastive.training.batch_norm import synchronise_batch_norms
from contrastive.training.clock import Clock, Length
from contrastive.training.collapse import collapse_signals
from contrastive.training.optimizers import build_optimizers

LOG_STEPS = 20
VALIDATIONS = 4


class StoppedError(KeyboardInterrupt):
    """A signal ended training, after a checkpoint was saved."""

    def __init__(self, signal: int, step: int) -> None:
        super().__init__(f"Stopped at step {step}; add --resume to the same command to go on")
        self.signal = signal


class Hooks(NamedTuple):
    """What the loop tells its caller. Every process calls each of them at the same step.

    Attributes:
        log: Gets a row of metrics every `LOG_STEPS` steps.
        validate: Gives further metrics, `VALIDATIONS` times in a run.
        save: Gets a state from which the run can resume, every `checkpoint_seconds` and at the end.
    """

    log: Callable[[dict[str, float]], None]
    validate: Callable[[], dict[str, float]]
    save: Callable[[dict[str, Any]], None]
    checkpoint_seconds: float


class Trainer:
    """Trains a `Method`."""

    def __init__(self, method: Method, config: OptimizerConfig, accelerator: Accelerator, seed: int) -> None:
        if accelerator.num_processes > 1 and accelerator.device.type != "cpu":
            synchronise_batch_norms(method)  # Statistics of one process's images could give the positive away.
        self.method = method.to(accelerator.device).train()
        for branch in method.branches():
            branch.encoder.train(not config.frozen_norms)
        self.config, self.accelerator, self.seed = config, accelerator, seed
        # Prepared optimisers would each update the loss scale, so that the second unscales by the wrong one.
        self.model, self.optimizers = accelerator.prepare(method), build_optimizers(method, config)
        self.step = 0
        self.seconds, self.setup_seconds = 0.0, method.setup_seconds
        self.losses = torch.zeros(2, device=accelerator.device)  # Their sum and number since the last row.

    def state(self) -> dict[str, Any]:
        """All that resuming needs. Batches and random draws follow from the step."""
        scaler = self.accelerator.scaler
        return {
            "step": self.step,
            "seconds": self.seconds,
            "compile_seconds": self.setup_seconds,
            "losses": self.losses,
            "objective": self.method.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": scaler.state_dict() if scaler else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
        self.setup_seconds = state.get("compile_seconds", 0.0)
        self.losses.copy_(state["losses"])
        self.method.load_state_dict(state["objective"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])

    def progress(self, length: Length) -> float:
        return length.progress(self.step, self.seconds, self.setup_seconds)

    def compile(self, batches: Batches) -> float:
        """Compile every kind of step now, so that none stalls the schedule. Return the seconds; nothing is learnt."""
        clock, before = Clock(0), copy.deepcopy(self.method.state_dict())
        batch, targets = next(batches.from_step(self.step, self.accelerator.device))
        self.method.compile_parts()
        with seeded(self.seed):
            for progress in self.method.phases():
                self.accelerator.backward(self.model(batch, progress, targets)[0])
                self.method.zero_grad()
        self.method.load_state_dict(before)
        seconds, _ = clock.read()
        self.setup_seconds += seconds
        return seconds

    def run(self, batches: Batches, length: Length, hooks: Hooks) -> None:
        """Train until `length` is reached."""
        clock = Clock(self.seconds)
        feed = batches.from_step(self.step, self.accelerator.device)
        progress, status = self.progress(length), ""
        saved_at, logged_at, waited = self.seconds, (self.step, self.seconds), 0.0
        with clock.catching_signals(), seeded(self.seed), progress_bar("Training") as advance:
            while progress < 1:
                asked = time.monotonic()
                batch, targets = next(feed)
                waited += time.monotonic() - asked
                embeddings = self.take_step(batch, progress, targets)
                self.seconds, signal = clock.read()
                before, progress = progress, self.progress(length)
                advance(progress, status)

                validate = int(progress * VALIDATIONS) > int(before * VALIDATIONS)
                if validate or self.step % LOG_STEPS == 0:
                    images, seconds = (self.step - logged_at[0]) * batches.size, self.seconds - logged_at[1]
                    row = self._row(batches, embeddings)
                    row |= {"images_per_second": images / seconds, "data_wait": waited / seconds}
                    status = f"loss {row['loss']:.3f}, {images / seconds:,.0f} images/s"
                    hooks.log(row | (hooks.validate() if validate else {}))
                    logged_at, waited = (self.step, clock.read()[0]), 0.0
                if signal or progress == 1 or self.seconds - saved_at >= hooks.checkpoint_seconds:
                    weights = [tensor.sum() for tensor in self.method.state_dict().values()]
                    self._require_finite(self.losses[0] + sum(weights))
                    hooks.save(self.state())
                    saved_at = self.seconds
                if signal:
                    raise StoppedError(signal, self.step)

    def take_step(self, batch: Tensor, progress: float, targets: Tensor) -> Tensor | None:
        """Learn from one batch and return the method's embeddings."""
        entropy = np.random.SeedSequence([self.seed, self.step, self.accelerator.process_index])
        torch.manual_seed(int(entropy.generate_state(1, np.uint64)[0]))
        loss, embeddings = self.model(batch, progress, targets)
        self.accelerator.backward(loss)
        scaler = self.accelerator.scaler
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * self.config.rate_factor(progress)
            scaler.step(optimizer) if scaler else optimizer.step()
            optimizer.zero_grad()
        if scaler:
            scaler.update()
        self.method.after_step()
        self.losses[0] += loss.detach()
        self.losses[1] += 1
        self.step += 1
        return embeddings

    def _row(self, batches: Batches, embeddings: Tensor | None) -> dict[str, float]:
        loss = self._require_finite(self.losses[0] / self.losses[1])
        self.losses.zero_()
        return {
            "step": self.step,
            "epoch": self.step / batches.per_epoch,
            "seconds": self.seconds,
            "loss": loss,
            "learning_rate": self.optimizers[0].param_groups[0]["lr"],
            **({} if embeddings is None else collapse_signals(embeddings)),
        }

    def _require_finite(self, value: Tensor) -> float:
        if not math.isfinite(number := value.item()):
            raise UserError(
                f"the loss became non-finite by step {self.step}; the last good checkpoint, if any, is kept. "
                "Try a lower --optimizer.rate or --hardware.precision fp32"
            )
        return number
