"""What a teacher adds to training and to the probe: its targets, a probe of its own, and pseudo-labels."""

import copy
import time
from dataclasses import replace

import numpy as np
import torch

from contrastive.config.training import PretrainConfig
from contrastive.console import say
from contrastive.data.manifest import NO_LABEL
from contrastive.data.splits import Splits, label_budget, stratified_sample, validation_share
from contrastive.hardware import on_main, seeded
from contrastive.methods.distillation import DistillationMethod
from contrastive.methods.method import Method, probe_views
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.teacher import TeacherPlan
from contrastive.probing.fitting import Fit, PseudoLabels
from contrastive.probing.probe import Probe
from contrastive.probing.teacher_cache import Teacher, TeacherOutputs
from contrastive.reporting.wording import counted

_COMPARED_LABELS, _MOST_LABELS, _MOST_PSEUDO_LABELS = 500, 10_000, 20_000
_SCORE_SCALE = 0.05
"""A probe whose held-out score is this much higher weighs e times as much."""


def distillation_method(job: TrainingJob[PretrainConfig], plan: TeacherPlan) -> Method:
    """Compute the targets that the cache lacks. The time that this takes counts towards the run's."""
    config, started = job.config, time.monotonic()
    crops = config.distill.crops or 1
    say(
        f"Teacher: {plan.weights.describe()} at {plan.teacher.images.size} px, on {len(job.indices):,} images, "
        f"{counted(crops, 'crop')} of each"
    )
    say(*(line for each in (plan.weights, job.weights) for line in each.licence_note()))
    if job.has_labels and not job.run.has_checkpoint():
        _warn_if_no_better(job, plan.teacher)
    outputs = plan.teacher.outputs(job.indices, crops)
    with seeded(config.seed):
        on_device = TeacherOutputs._make(each.to(job.accelerator.device) for each in outputs)
        method = DistillationMethod(copy.deepcopy(job.encoder), config.augment, on_device)
    method.setup_seconds = on_main(lambda: time.monotonic() - started)
    return method


def teacher_probe(job: TrainingJob, teacher: Teacher) -> Probe:
    """Of very many labelled images, it takes those that the teacher has seen already."""
    splits = job.splits
    if len(splits.train) > _MOST_LABELS // 5:
        encoded = np.intersect1d(splits.train, job.indices)
        train = np.union1d(label_budget(job.images, encoded, _MOST_LABELS), label_budget(job.images, splits.train, 1))
        splits = replace(splits, train=train, validation=validation_share(job.images, train))
    return Probe(teacher.encoder, teacher.images, splits, job.task, job.accelerator, cached=teacher.features)


def with_pseudo_labels(job: TrainingJob, student: Probe, own: Fit, teacher: Probe, taught: Fit) -> tuple[Fit, int]:
    """The student's probe again, with pseudo-labels for unlabelled images; and the number of those.

    The teacher's probe and the student's own make different mistakes, so the pseudo-labels are a weighted mean of both.
    """
    config, unlabelled = job.config, job.indices[job.images.labels[job.indices] == NO_LABEL]
    if not (config.distill.pseudo_labels and len(unlabelled)):
        return own, 0
    chosen = stratified_sample(job.images, unlabelled, _MOST_PSEUDO_LABELS)
    features = student.features_of(chosen)
    weight = torch.tensor(((own.held_out_score or 0) - (taught.held_out_score or 0)) / _SCORE_SCALE).sigmoid()
    theirs = teacher.propagated_logits(taught, teacher.features_of(chosen), config.seed)
    logits = theirs.lerp(student.propagated_logits(own, features, config.seed), weight)
    labels = PseudoLabels(chosen, features, torch.stack([job.task.probabilities(each) for each in logits]))
    augment = None if job.probe_views == 0 else probe_views(config.augment)
    return student.fit_with(labels, augment, config.seed), len(chosen)


def _warn_if_no_better(job: TrainingJob, teacher: Teacher) -> None:
    train, nothing = label_budget(job.images, job.splits.train, _COMPARED_LABELS), np.empty(0, int)
    splits = Splits(nothing, train, validation_share(job.images, train), nothing, nothing)
    start = Probe(job.encoder, job.images, splits, job.task, job.accelerator).fit().held_out_score
    probe = Probe(teacher.encoder, teacher.images, splits, job.task, job.accelerator, cached=teacher.features)
    if (score := probe.fit().held_out_score) is not None and start is not None:
        say(f"Validation {job.task.measure}: teacher {score:.1%}, starting weights {start:.1%}")
        if score <= start:
            say("The teacher is no better than the starting weights, so it may only add robustness; Ctrl-C stops this")
