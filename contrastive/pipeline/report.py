"""The last stage: score a classifier on perturbed test sets, and write the report."""

from dataclasses import replace

import xxhash
from pydantic import TypeAdapter

from contrastive.config.report import ReportConfig
from contrastive.console import say
from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.hardware import on_main
from contrastive.models.classifier import Classifier
from contrastive.pipeline.job import TrainingJob
from contrastive.pipeline.probe import Start, as_classifier
from contrastive.pipeline.test_sets import TestSets
from contrastive.probing.statistics import Bootstrap
from contrastive.report_folder import Report
from contrastive.reporting.pages import report_page
from contrastive.reporting.terminal import show_robustness
from contrastive.reporting.tracking import Tracker, report_summary
from contrastive.robustness_eval import metrics
from contrastive.robustness_eval.examples import find_examples
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import Predictions, predict_suite
from contrastive.robustness_eval.side_by_side import side_by_side
from contrastive.run import Run


def report(job: TrainingJob, run: Run, classifier: Classifier, start: Start) -> RobustnessResult:
    """Report on the classifier that a training job has stored, beside the probe on its starting weights."""
    assert job.test_sets
    name, starts = job.weights.describe(), {"start": start.probed.classifier, "start with views": start.with_views}
    models = {role: ModelUnderTest(name, each, job.accelerator) for role, each in starts.items() if each}
    models["model"] = ModelUnderTest(run.name, classifier, job.accelerator)
    models["model"].provenance = run.provenance(with_head=True)
    if job.teacher and start.teacher:
        teacher = as_classifier(*start.teacher)
        models["teacher"] = ModelUnderTest(job.teacher.weights.describe(), teacher, job.accelerator)
    return write_report(job.config.report, job.test_sets, models, run, run.report, job.tracker)


def write_report(
    config: ReportConfig,
    sets: TestSets,
    models: dict[str, ModelUnderTest],
    run: Run | None,
    out: Report,
    tracker: Tracker,
) -> RobustnessResult:
    """Score the `models`, given by role, then write the report in or below `out`, and show it."""
    model, (probe, rows) = models["model"], (run.probe_scores(), run.metrics()) if run else (None, [])
    if config.baseline:
        baseline = Run(config.baseline)
        models = models | {"baseline": ModelUnderTest(baseline.name, baseline.classifier(), model.accelerator)}
    roles: list[str] = [role for role in ("model", "start", "baseline") if role in models]
    perturbed = predict_suite([models.get(f"{role} with views", models[role]) for role in roles], sets.sample)
    clean = predict_suite([models[role] for role in roles], sets.whole)
    predictions = {role: replace(each, whole=whole) for role, each, whole in zip(roles, perturbed, clean, strict=True)}
    others = {"shift": sets.shifted, "duplicates": sets.duplicates}
    predictions |= {name: predict_suite([model], suite)[0] for name, suite in others.items() if suite}
    summaries = []
    if "teacher" in models:
        compared = {"Starting weights": models["start"], "Student": model, "Teacher": models["teacher"]}
        summaries = side_by_side(compared, sets.sample)

    def write() -> tuple[RobustnessResult, Report]:
        result = replace(_result(sets, models, predictions), side_by_side=summaries)
        place = out.place_for(result.key, result.test_set.name)
        if not result.start and (earlier := place.earlier()).get("start"):  # Only training can measure these.
            start = TypeAdapter(metrics.StartScores).validate_python(earlier["start"])
            kept = TypeAdapter(list[metrics.ModelSummary]).validate_python(earlier.get("side_by_side", []))
            result = replace(result, start=start, side_by_side=kept)
        examples = find_examples(model, sets.sample, predictions["model"], sets.splits.left_out)
        place.save(result.as_json(), predictions["model"].as_arrays(), report_page(result, examples, probe, rows))
        return result, place

    result, place = on_main(write)
    tracker.log("robustness", report_summary, result, place.page if tracker.config.images else None)
    show_robustness(result, probe)
    say(f"Report: {place.page}")
    return result


def _result(sets: TestSets, models: dict[str, ModelUnderTest], scored: dict[str, Predictions]) -> RobustnessResult:
    model, start, baseline = models["model"], models.get("start"), models.get("baseline")
    ours, suite, views = scored["model"], sets.sample, "start with views" in models
    assert ours.whole
    augmentations, bootstrap = model.provenance.augmentations, Bootstrap(suite.sample_size)
    extras = sets.shifted and sets.shifted.fingerprint(), baseline and baseline.digest
    key = suite.fingerprint(), sets.whole.fingerprint(), list(suite.perturbations), model.digest, extras
    return RobustnessResult(
        model=model.name,
        encoder=model.encoder,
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
    suite, pretrained = sets.sample, sets.sample.images.with_hashes(model.provenance.seen.pretrained)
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
