"""The second stage: train the encoder, from the start or from the run's checkpoint."""

import copy
from functools import partial
from math import ceil
from typing import Any

from contrastive.config.training import PretrainConfig
from contrastive.console import say
from contrastive.data.batches import Batches
from contrastive.hardware import on_main, seeded
from contrastive.methods.contrastive import ContrastiveMethod
from contrastive.methods.method import Method
from contrastive.models.encoder import Encoder
from contrastive.pipeline import resume
from contrastive.pipeline.distillation import distillation_method
from contrastive.pipeline.job import TrainingJob
from contrastive.probing.knn import validation_knn
from contrastive.reporting.wording import counted
from contrastive.run import Run
from contrastive.training.clock import Length
from contrastive.training.loop import Hooks, Trainer
from contrastive.training.memory import views_that_fit

_FEW_STEPS = 30


def build_method(job: TrainingJob[PretrainConfig]) -> Method:
    if job.teacher:
        return distillation_method(job, job.teacher)
    with seeded(job.config.seed):
        return ContrastiveMethod(copy.deepcopy(job.encoder), job.config.augment, job.config.twin, job.config.loss)


def train(job: TrainingJob, run: Run, method: Method) -> Encoder:
    """Train until the run's length is reached, and return the encoder as it was stored."""
    config, accelerator = job.config, job.accelerator
    ranks = accelerator.process_index, accelerator.num_processes
    batches = Batches(job.images, job.indices, config.batch_size, config.seed, *ranks, job.targets)
    length = Length(ceil((config.epochs or 0) * batches.per_epoch), 60 * (config.minutes or 0))
    if length.steps and length.steps < _FEW_STEPS:
        say(f"That is only {counted(length.steps, 'step')}, too few to learn much; raise --epochs")
    checkpoint = run.checkpoint()
    kept = {
        "chunk_size": _set_chunk_size(job, method, checkpoint),
        "labels": resume.label_digest(job.images.content_hashes[job.indices], job.targets),
    }
    trainer = Trainer(method, config.optimizer, accelerator, config.seed)
    if checkpoint:
        trainer.restore(checkpoint)
        say(f"Resuming from step {trainer.step}")
        on_main(lambda: run.rewind_metrics(trainer.step))
        for row in run.metrics():  # W&B cannot take rows back, so a resumed run gets a whole new record.
            job.tracker.log("train", row.copy)
    elif config.resume:
        say(f"No checkpoint in {run.folder}: starting afresh")
    if config.compile and trainer.progress(length) < 1:
        say("Compiling")
        say(f"Compiled in {trainer.compile(batches):.0f} s")

    def log(row: dict[str, float]) -> None:
        if accelerator.is_main_process:
            run.log(row)
        job.tracker.log("train", row.copy)
        if "knn_accuracy" in row:
            say(
                f"Step {row['step']}: validation kNN accuracy {row['knn_accuracy']:.1%} of {row['knn_images']:,} images"
            )

    def save(state: dict[str, Any]) -> None:
        on_main(lambda: run.save_checkpoint(state | kept))

    validate = partial(validation_knn, method.branch.encoder, job.images, job.splits, accelerator)
    trainer.run(batches, length, Hooks(log, validate, save, config.checkpoint_seconds))
    on_main(lambda: run.save_encoder(method.branch.encoder))
    accelerator.free_memory()
    return run.encoder()


def _set_chunk_size(job: TrainingJob, method: Method, checkpoint: dict[str, Any] | None) -> int:
    """Chunks change the batch norms' statistics, so a resumed run keeps its own for as long as they fit."""
    size = job.config.chunk_size
    if not size:
        fitting = on_main(lambda: views_that_fit(method, job.accelerator))
        size = min(2 * fitting, checkpoint["chunk_size"]) if checkpoint else fitting
    share = job.config.batch_size // job.accelerator.num_processes
    if size < share:
        say(f"Memory: each batch runs in chunks of {size} views")
    if checkpoint and min(share, checkpoint["chunk_size"]) != min(share, size):
        say("The chunk size has changed, so the weights will differ slightly from an unbroken run's")
    for branch in method.branches():
        branch.chunk_size = size
    return size
