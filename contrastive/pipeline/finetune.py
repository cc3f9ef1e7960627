"""What fine-tuning does in place of a probe: it starts from one, and keeps it unless it does as well."""

import copy
from dataclasses import replace

import numpy as np

from contrastive.config.training import FinetuneConfig
from contrastive.console import say
from contrastive.hardware import on_main, seeded
from contrastive.methods.method import Method
from contrastive.methods.supervised import SupervisedMethod
from contrastive.models.classifier import Classifier, padded_head
from contrastive.models.encoder import Encoder
from contrastive.pipeline.job import Job, TrainingJob
from contrastive.pipeline.probe import Start, build_probe, scored, store
from contrastive.pipeline.resume import run_to_resume
from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting.wording import percent
from contrastive.run import Run

_NEIGHBOURS = 5000
_CLEARLY_WORSE = 0.01


def with_stored_validation(config: FinetuneConfig) -> FinetuneConfig:
    """A resumed run keeps its own choice of validation images, as format 1 had another default."""
    resumed = run_to_resume(config) if config.validate is None else None
    return replace(config, validate=resumed.config().get("validate")) if resumed else config


def start_finetuning(job: TrainingJob[FinetuneConfig]) -> tuple[Method, Start]:
    """The method, and the probe to beat. That also learns from the validation images that its labels paid for."""
    config, validation = job.config, job.splits.validation
    beyond_budget = bool(config.label_count and config.validate)
    held_back = validation[(job.images.source_splits[validation] == "train") & (not beyond_budget)]
    probing = replace(job, splits=replace(job.splits, train=np.union1d(job.splits.train, held_back)))
    probe = build_probe(probing, job.encoder, job.probe_views)
    with seeded(config.seed):
        method = SupervisedMethod(copy.deepcopy(job.encoder), config.augment, job.task, config.label_smoothing)
    if not job.weights.untrained:  # Batch statistics change untrained features beyond a probe's recognition.
        method.start_from(probe.fit_pooled(config.seed).layer)
    return method, Start(scored(probe, probe.fit(config.seed)))


def store_the_better(
    job: Job, run: Run, encoder: Encoder, method: Method, start: Start
) -> tuple[Classifier, ProbeResult]:
    """Store the fine-tuned classifier, calibrated; or the start, if fine-tuning validates clearly worse than that."""
    weight, bias = (method.branch.head.get_parameter(name).cpu() for name in ("weight", "bias"))
    layer, probe = padded_head(weight, bias, encoder.width), build_probe(job, encoder, 0, _NEIGHBOURS)
    fit = job.task.calibrate(layer, *probe.logits(layer, job.splits.validation))._replace(width=encoder.map_width)
    tuned, frozen = fit.validation_score, getattr(start.probed.result, f"validation_{job.task.key}")
    if tuned is None or frozen is None or tuned >= frozen - _CLEARLY_WORSE:
        return store(job, run, scored(probe, fit), start, fitted_on_views=False)

    say(
        f"Validation {job.task.measure} is {percent(tuned)} after fine-tuning and {percent(frozen)} for a probe on the "
        f"starting weights ({len(job.splits.validation):,} images), so the run keeps that probe. Train for longer"
    )

    def restore() -> None:
        run.save_encoder(job.encoder)
        run.describe_encoder(job.encoder.architecture, job.weights.provenance().augmentations)

    on_main(restore)
    kept = start.probed._replace(result=replace(start.probed.result, kept_start=True))
    return store(job, run, kept, start, fitted_on_views=job.probe_views != 0)
