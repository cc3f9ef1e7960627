"""The third stage: fit a classifier on a frozen encoder, and store it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from contrastive.config.defaults import default_probe_views
from contrastive.console import say
from contrastive.hardware import is_main_process, on_main
from contrastive.methods.method import probe_views
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import Encoder
from contrastive.pipeline.distillation import teacher_probe, with_pseudo_labels
from contrastive.pipeline.job import Job, TrainingJob
from contrastive.probing.fitting import Fit
from contrastive.probing.probe import Probe
from contrastive.probing.statistics import paired_gain
from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting.terminal import show_probe
from contrastive.reporting.tracking import probe_summary
from contrastive.run import Run

_LABEL_SHARES = (0.01, 0.1)


class Probed(NamedTuple):
    """A classifier, its scores, and its score on each test image."""

    classifier: Classifier
    result: ProbeResult
    per_image_score: np.ndarray


class Start(NamedTuple):
    """The probe on the weights that training began with, which shows what training gained.

    Attributes:
        with_views: If only the trained encoder's probe gets augmented views by default, one that gets them too. It
            is the one to beat on perturbed images, or the gain from the views would be credited to training.
        teacher: A probe on the teacher, if there is one, and its fit.
    """

    probed: Probed
    with_views: Classifier | None = None
    teacher: tuple[Probe, Fit] | None = None


def fit_probe(job: Job, run: Run, encoder: Encoder, start: Start | None = None) -> tuple[Classifier, ProbeResult]:
    probe = build_probe(job, encoder, job.probe_views)
    fit = probe.fit(job.config.seed)
    figures: dict[str, Any] = {}
    if start and start.teacher and isinstance(job, TrainingJob) and job.teacher:
        teacher, taught = start.teacher
        fit, figures["pseudo_labelled_images"] = with_pseudo_labels(job, probe, fit, teacher, taught)
        figures |= {"teacher": job.teacher.weights.describe()}
        figures[f"teacher_{job.task.key}"] = teacher.score(taught.layer, job.splits.test)
    probed = scored(probe, fit, _LABEL_SHARES)
    probed = probed._replace(result=replace(probed.result, **figures))
    stored = store(job, run, probed, start, fitted_on_views=job.probe_views != 0)
    if is_main_process() and (artifacts := job.head.artifacts(fit.network)):
        say(f"Label graph: {run.save_label_graph(*artifacts)}")
    return stored


def probe_starting_weights(job: TrainingJob) -> Start:
    """What `probe` would give for the starting weights, and for the teacher."""
    probe, seed = build_probe(job, job.encoder), job.config.seed
    by_default = default_probe_views(job.probe_views, job.weights.gains_from_views())
    plain = scored(probe, probe.fit(seed)) if by_default != job.probe_views else None
    probe.add_views(probe_views(job.config.augment), job.probe_views)
    augmented = scored(probe, probe.fit(seed))
    start = Start(plain, augmented.classifier) if plain else Start(augmented)
    if job.teacher:
        start = start._replace(teacher=(teacher := teacher_probe(job, job.teacher.teacher), teacher.fit(seed)))
    return start


def build_probe(job: Job, encoder: Encoder, views: int | None = 0, neighbours: int | None = None) -> Probe:
    probe = Probe(encoder, job.images, job.splits, job.task, job.accelerator, job.head, neighbours)
    probe.add_views(probe_views(job.config.augment), views)
    return probe


def scored(probe: Probe, fit: Fit, label_shares: Sequence[float] = ()) -> Probed:
    scores = probe.per_image_score(fit.layer, probe.splits.test)
    return Probed(as_classifier(probe, fit), probe.result(fit, label_shares), scores)


def as_classifier(probe: Probe, fit: Fit) -> Classifier:
    return Classifier(probe.encoder, fit.layer, probe.task.classes, fit.thresholds)


def store(
    job: Job, run: Run, probed: Probed, start: Start | None, fitted_on_views: bool
) -> tuple[Classifier, ProbeResult]:
    """Store a head with its scores and the images behind it, and show the scores."""
    seen, key = run.provenance().seen, job.task.key
    pretrained_on = int(job.images.with_hashes(seen.pretrained)[job.splits.test].sum())
    figures: dict[str, Any] = {"test_images_pretrained_on": pretrained_on}
    if start:
        before = start.probed.per_image_score
        figures["starting_weights"] = job.weights.describe()
        figures[f"starting_{key}"] = float(before.mean())
        figures[f"untrained_{key}"] = float(before.mean()) if job.weights.untrained else None
        figures["gain_over_start"] = paired_gain(probed.per_image_score, before)
    result = replace(probed.result, **figures)
    augmentations = [name for name in job.config.augment.in_use() if fitted_on_views and name != "crop"]

    def save() -> None:
        run.save_seen_images(seen.after_fitting(job.images, job.splits))
        run.save_head(probed.classifier, asdict(result), augmentations)

    on_main(save)
    show_probe(result)
    job.tracker.log("probe", probe_summary, result)
    return probed.classifier, result
