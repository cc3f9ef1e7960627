"""The last stage: score a classifier on perturbed test sets, and write the report."""

from dataclasses import replace
from typing import NamedTuple

import xxhash
from pydantic import TypeAdapter

from contrastive.config.report import ReportConfig
from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.models.classifier import Classifier
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.probe import Start
from contrastive.pipeline.runtime import Runtime
from contrastive.pipeline.test_sets import TestSets, select_test_sets
from contrastive.probing.statistics import Bootstrap
from contrastive.report_folder import Report
from contrastive.reporting.pages import report_page
from contrastive.reporting.tracking import report_summary
from contrastive.robustness_eval import metrics
from contrastive.robustness_eval.examples import find_examples
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import Predictions, predict_suite
from contrastive.robustness_eval.suites import Suite
from contrastive.run import Run


class Models(NamedTuple):
    """The model to report on, the `run` that holds it, and the probes on its starting weights, as in `Start`."""

    model: ModelUnderTest
    run: Run | None = None
    encoder: str | None = None
    start: ModelUnderTest | None = None
    start_with_views: ModelUnderTest | None = None


def report(job: TrainingJob, run: Run, classifier: Classifier, start: Start) -> RobustnessResult:
    """Report on the classifier that a training job has stored, beside the probe on its starting weights."""
    runtime, images, provenance = job.runtime, job.images, run.provenance(with_head=True)
    sets = select_test_sets(
        runtime,
        job.config.report,
        images.decoded.source,
        job.task,
        classifier.input,
        provenance.history,
        lambda: images,
    )
    model = ModelUnderTest.of(run.name, classifier, runtime.accelerator, provenance)
    starts = [
        ModelUnderTest.of(job.origin.describe(), each, runtime.accelerator) if each else None
        for each in (start.probed.classifier, start.with_views)
    ]
    models = Models(model, run, classifier.encoder.architecture.backbone, *starts)
    return write_report(runtime, job.config.report, sets, models, run.report)


def write_report(
    runtime: Runtime, config: ReportConfig, sets: TestSets, models: Models, out: Report
) -> RobustnessResult:
    """Score, then write the report in or below `out`, and show it."""
    model, run, baseline = models.model, models.run, None
    if config.baseline:
        baseline = ModelUnderTest.of(Run(config.baseline).name, Run(config.baseline).classifier(), runtime.accelerator)
    probe, rows = (run.probe_scores(), run.metrics()) if run else (None, [])

    def predict(suite: Suite, roles: dict[str, ModelUnderTest], title: str = "Scoring") -> dict[str, Predictions]:
        with runtime.progress(title) as advance:
            return dict(zip(roles, predict_suite(list(roles.values()), suite, advance), strict=True))

    roles = {role: each for role, each in {"model": model, "start": models.start, "baseline": baseline}.items() if each}
    perturbed = predict(sets.sample, roles | ({"start": models.start_with_views} if models.start_with_views else {}))
    clean = predict(sets.whole, roles, "Scoring all clean images")
    predictions = {role: replace(perturbed[role], whole=clean[role]) for role in roles}
    for role, suite in {"shift": sets.shifted, "duplicates": sets.duplicates}.items():
        predictions |= predict(suite, {role: model}) if suite else {}

    def write() -> tuple[RobustnessResult, Report]:
        result = _result(sets, models, baseline, predictions)
        place = out.place_for(result.key, result.test_set.name)
        if not result.start and (earlier := place.earlier().get("start")):  # Only training can measure it.
            result = replace(result, start=TypeAdapter(metrics.StartScores).validate_python(earlier))
        examples = find_examples(model, sets.sample, predictions["model"], sets.splits.left_out)
        place.save(result.as_json(), predictions["model"].as_arrays(), report_page(result, examples, probe, rows))
        return result, place

    result, place = runtime.on_main(write)
    runtime.tracker.log("robustness", report_summary, result, place.page if runtime.tracker.config.images else None)
    runtime.terminal.show_robustness(result, probe)
    runtime.say(f"Report: {place.page}")
    return result


def _result(
    sets: TestSets, models: Models, baseline: ModelUnderTest | None, scored: dict[str, Predictions]
) -> RobustnessResult:
    model, start, ours, suite = models.model, models.start, scored["model"], sets.sample
    assert ours.whole
    augmentations, bootstrap = model.provenance.augmentations, Bootstrap(suite.sample_size)
    extras = sets.shifted and sets.shifted.fingerprint(), baseline and baseline.digest
    key = suite.fingerprint(), sets.whole.fingerprint(), list(suite.perturbations), model.digest, extras
    views = models.start_with_views is not None
    return RobustnessResult(
        model=model.name,
        encoder=models.encoder,
        weights=model.digest,
        key=xxhash.xxh64_hexdigest(ascii(key).encode()),
        test_set=_describe(sets, model),
        training_augmentations=augmentations,
        clean=metrics.score_clean(suite.images.name, ours),
        clean_all=metrics.score_clean(suite.images.name, ours.whole),
        clean_with_copies=metrics.score_together(ours.whole, scored["duplicates"]) if sets.duplicates else None,
        corrupted=metrics.score_corrupted(ours, augmentations, bootstrap),
        start=metrics.score_start(start.name, ours, scored["start"], bootstrap, views) if start else None,
        baseline=metrics.score_baseline(baseline.name, ours, scored["baseline"], bootstrap) if baseline else None,
        shift=metrics.score_clean(sets.shifted.images.name, scored["shift"]) if sets.shifted else None,
        perturbations=metrics.score_perturbations(ours, augmentations, bootstrap),
        per_class=metrics.score_classes(ours, model.task.classes),
    )


def _describe(sets: TestSets, model: ModelUnderTest) -> metrics.TestSet:
    suite, pretrained = sets.sample, sets.sample.images.with_hashes(model.provenance.history.pretrained)
    return metrics.TestSet(
        name=suite.images.name,
        origin=suite.origin,
        images=suite.sample_size,
        available=len(sets.whole.indices),
        image_size=suite.images.size,
        copies_dropped=len(sets.splits.left_out),
        pretrained_on=int(pretrained[suite.indices[: suite.sample_size]].sum()),
        fingerprint=suite.fingerprint(),
        measure=model.task.measure,
        depth=model.input.channels > COLOR_CHANNELS,
        rare_class_images=len(suite.indices) - suite.sample_size,
        whole_fingerprint=sets.whole.fingerprint(with_size=False),
    )
