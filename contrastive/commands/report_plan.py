"""Planning and carrying out a robustness report, for `robustness` and for the last stage of training."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash
from pydantic import TypeAdapter

from contrastive.commands.context import Context
from contrastive.commands.report_config import ReportConfig
from contrastive.commands.report_inputs import ReportInputs
from contrastive.evaluation import robustness as scoring
from contrastive.evaluation.examples import find_examples
from contrastive.evaluation.predictions import Predictions, predict_suite
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.statistics import Bootstrap
from contrastive.evaluation.subject import Subject
from contrastive.evaluation.suites import Suite
from contrastive.report_folder import Report
from contrastive.reporting.pages import report_page
from contrastive.reporting.tracking import Tracker
from contrastive.run import Provenance, Run


@dataclass(frozen=True)
class Candidate:
    """A classifier, with what is known of its past."""

    name: str
    subject: Subject
    provenance: Provenance = field(default_factory=Provenance)
    probe: dict[str, Any] | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)
    encoder: str | None = None

    @classmethod
    def of_run(cls, run: Run, context: Context) -> Candidate:
        classifier, name = run.classifier(), run.folder.resolve().name
        subject = Subject(classifier, classifier.classes, classifier.image_size, context.accelerator)
        return cls(name, subject, classifier.provenance, run.probe_scores(), run.metrics(), run.architecture().backbone)


class ReportPlan:
    """A report on `candidate`, which training took from the classifier `start`, if that is given.

    On perturbed images, `start_with_views` takes its place.
    """

    def __init__(
        self,
        context: Context,
        config: ReportConfig,
        inputs: ReportInputs,
        candidate: Candidate,
        start: Candidate | None = None,
        start_with_views: Candidate | None = None,
    ) -> None:
        self.context, self.inputs, self.candidate, self.start = context, inputs, candidate, start
        self.start_with_views = start_with_views
        self.baseline = Candidate.of_run(Run(config.baseline), context) if config.baseline else None

    def carry_out(self, report: Report, tracker: Tracker) -> RobustnessResult:
        """Score, then write the report in or below `report` and show it."""
        candidate, inputs = self.candidate, self.inputs
        others = {role: each for role, each in {"start": self.start, "baseline": self.baseline}.items() if each}
        models = {"model": candidate} | others
        stand_in = {"start": self.start_with_views} if self.start_with_views else {}
        perturbed = self._predict(models | stand_in, inputs.suite, "Scoring")
        clean = self._predict(models, inputs.whole, "Scoring all clean images")
        predictions = {role: replace(perturbed[role], whole=clean[role]) for role in models}
        for role, suite in {"shift": inputs.shifted, "left out": inputs.left_out}.items():
            if suite:
                predictions[role] = self._predict({"model": candidate}, suite, "Scoring")["model"]

        def write() -> tuple[RobustnessResult, Report]:
            result = self._result(predictions)
            place = report.place_for(result.key, inputs.suite.images.name)
            if not result.start and (earlier := place.earlier().get("start")):  # Only training can measure it.
                result = replace(result, start=TypeAdapter(scoring.StartScores).validate_python(earlier))
            examples = find_examples(candidate.subject, inputs.suite, predictions["model"], inputs.splits.left_out)
            page = report_page(result, examples, candidate.probe, candidate.metrics)
            place.save(result.as_json(), predictions["model"].as_arrays(), page)
            return result, place

        result, place = self.context.on_main(write)
        tracker.log_robustness(result, place.page)
        self.context.terminal.show_robustness(result, candidate.probe)
        self.context.terminal.say(f"Report: {place.page}")
        return result

    def _predict(self, models: dict[str, Candidate], suite: Suite, title: str) -> dict[str, Predictions]:
        with self.context.terminal.progress(title) as advance:
            subjects = [model.subject for model in models.values()]
            return dict(zip(models, predict_suite(subjects, suite, advance), strict=True))

    def _result(self, scored: dict[str, Predictions]) -> RobustnessResult:
        inputs, subject, provenance = self.inputs, self.candidate.subject, self.candidate.provenance
        suite, predictions, name = inputs.suite, scored["model"], inputs.suite.images.name
        assert predictions.whole
        bootstrap = Bootstrap(suite.sample_size)
        extras = inputs.shifted and inputs.shifted.fingerprint(), self.baseline and self.baseline.subject.digest
        key = suite.fingerprint(), inputs.whole.fingerprint(), list(suite.perturbations), subject.digest, extras
        pretrained_on = suite.images.known_from(provenance.history.pretrained)[suite.numbers[: suite.sample_size]]
        return RobustnessResult(
            model=self.candidate.name,
            encoder=self.candidate.encoder,
            weights=subject.digest,
            key=xxhash.xxh64_hexdigest(ascii(key).encode()),
            test_set=scoring.TestSet(
                name=name,
                origin=suite.origin,
                images=suite.sample_size,
                available=len(inputs.whole.numbers),
                image_size=suite.images.size,
                copies_dropped=len(inputs.splits.left_out),
                pretrained_on=int(np.sum(pretrained_on)),
                fingerprint=suite.fingerprint(),
                measure="mAP" if subject.multi_label else "accuracy",
                depth=bool(suite.images.decoded.source.depth_files),
                rare_class_images=len(suite.numbers) - suite.sample_size,
                whole_fingerprint=inputs.whole.fingerprint(with_size=False),
            ),
            training_augmentations=provenance.augmentations,
            clean=scoring.score_clean(name, predictions),
            clean_all=scoring.score_clean(name, predictions.whole),
            clean_with_copies=scoring.score_together(predictions.whole, scored["left out"])
            if inputs.left_out
            else None,
            corrupted=scoring.score_corrupted(predictions, provenance.augmentations, bootstrap),
            start=scoring.score_start(
                self.start.name, predictions, scored["start"], bootstrap, bool(self.start_with_views)
            )
            if self.start
            else None,
            baseline=scoring.score_baseline(self.baseline.name, predictions, scored["baseline"], bootstrap)
            if self.baseline
            else None,
            shift=scoring.score_clean(inputs.shifted.images.name, scored["shift"]) if inputs.shifted else None,
            perturbations=scoring.score_perturbations(predictions, provenance.augmentations, bootstrap),
            per_class=scoring.score_classes(predictions, subject.classes),
        )
