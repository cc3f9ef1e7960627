"""The second stage: train the encoder, from the start or from the run's checkpoint."""

import copy
from functools import partial
from math import ceil
from typing import Any

from contrastive.config.training import PretrainConfig
from contrastive.data.batches import Batches
from contrastive.hardware import seeded
from contrastive.methods.contrastive import ContrastiveMethod
from contrastive.methods.method import Method
from contrastive.models.encoder import Encoder
from contrastive.pipeline import resume
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.runtime import Runtime
from contrastive.probing.knn import validation_knn
from contrastive.reporting.wording import counted
from contrastive.run import Run
from contrastive.training.clock import Length
from contrastive.training.loop import Hooks, Trainer
from contrastive.training.memory import views_that_fit

_FEW_STEPS = 30


def build_method(job: TrainingJob[PretrainConfig]) -> Method:
    with seeded(job.config.seed):
        return ContrastiveMethod(copy.deepcopy(job.encoder), job.config.augment, job.config.twin, job.config.loss)


def train(job: TrainingJob, run: Run, method: Method, title: str = "Pre-training") -> Encoder:
    """Train until the run's length is reached, and return the encoder as it was stored."""
    config, runtime, accelerator = job.config, job.runtime, job.runtime.accelerator
    ranks = accelerator.process_index, accelerator.num_processes
    batches = Batches(job.images, job.indices, config.batch_size, config.seed, *ranks, job.targets)
    length = Length(ceil((config.epochs or 0) * batches.per_epoch), 60 * (config.minutes or 0))
    if length.steps and length.steps < _FEW_STEPS:
        runtime.say(f"That is only {counted(length.steps, 'step')}, too few to learn much; raise --epochs")
    checkpoint = run.checkpoint()
    kept = {
        "chunk_size": _set_chunk_size(job, method, checkpoint),
        "labels": resume.label_digest(job.images.content_hashes[job.indices], job.targets),
    }
    trainer = Trainer(method, config.optimizer, accelerator, config.seed)
    if checkpoint:
        trainer.restore(checkpoint)
        runtime.say(f"Resuming from step {trainer.step}")
        runtime.on_main(lambda: run.rewind_metrics(trainer.step))
        for row in run.metrics():  # W&B cannot take rows back, so a resumed run gets a whole new record.
            runtime.tracker.log("train", row.copy)
    elif config.resume:
        runtime.say(f"No checkpoint in {run.folder}: starting afresh")
    if config.compile and trainer.progress(length) < 1:
        runtime.say("Compiling")
        runtime.say(f"Compiled in {trainer.compile(batches):.0f} s")

    with runtime.progress(title) as advance:
        hooks = Hooks(
            advance=advance,
            log=partial(_log, runtime, run),
            validate=partial(validation_knn, method.branch.encoder, job.images, job.splits, accelerator),
            save=lambda state: runtime.on_main(lambda: run.save_checkpoint(state | kept)),
            checkpoint_seconds=config.checkpoint_seconds,
        )
        trainer.run(batches, length, hooks)
    runtime.on_main(lambda: run.save_encoder(method.branch.encoder))
    accelerator.free_memory()
    return run.encoder()


def _set_chunk_size(job: TrainingJob, method: Method, checkpoint: dict[str, Any] | None) -> int:
    """Chunks change the batch norms' statistics, so a resumed run keeps its own for as long as they fit."""
    runtime, size = job.runtime, job.config.chunk_size
    if not size:
        fitting = runtime.on_main(lambda: views_that_fit(method, runtime.accelerator))
        size = min(2 * fitting, checkpoint["chunk_size"]) if checkpoint else fitting
    share = job.config.batch_size // runtime.accelerator.num_processes
    if size < share:
        runtime.say(f"Memory: each batch runs in chunks of {size} views")
    if checkpoint and min(share, checkpoint["chunk_size"]) != min(share, size):
        runtime.say("The chunk size has changed, so the weights will differ slightly from an unbroken run's")
    for branch in method.branches():
        branch.chunk_size = size
    return size


def _log(runtime: Runtime, run: Run, row: dict[str, float]) -> None:
    if runtime.is_main:
        run.log(row)
    runtime.tracker.log("train", row.copy)
    runtime.terminal.show_metrics(row)
