"""Planning and carrying out a robustness report, for `robustness` and for the last stage of `pretrain`."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import xxhash
from pydantic import PositiveInt

from contrastive.commands.context import Context
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, find_images
from contrastive.data.rgbd import with_depth
from contrastive.data.source import Source
from contrastive.data.splits import scored_images, stratified_sample
from contrastive.errors import UserError
from contrastive.evaluation import robustness as scoring
from contrastive.evaluation.examples import find_examples
from contrastive.evaluation.predictions import Predictions, predict_suite
from contrastive.evaluation.released import open_released
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.statistics import Bootstrap
from contrastive.evaluation.subject import Subject
from contrastive.evaluation.suites import GROUPS, Suite, expand_names, generated
from contrastive.reporting.pages import report_page
from contrastive.reporting.tracking import Tracker
from contrastive.run import Provenance, Report, Run
from contrastive.settings import ImageSize, Seed, listed, settings

_RELEASED_ARE_SINGLE = "released sets have one label for each image; leave out --corrupted for multi-label data"


@settings
class ReportConfig:
    test_images: PositiveInt | Literal["all"] = 1000
    """Size of the stratified sample of test images, or all."""
    perturbations: Annotated[list[str], listed] = field(default_factory=lambda: ["standard", "extra", "beyond"])
    """Names of perturbations, or of their groups: standard, extra, beyond, adversarial."""
    attacks: bool = False
    """Add FGSM and PGD, which are slow."""
    corrupted: Path | None = None
    """Score this released set, laid out like CIFAR-10-C or ImageNet-C, instead of generating perturbations."""
    shifted: Path | None = None
    """Also score this second test folder, with the same class names, as a natural shift."""
    baseline: Path | None = None
    """The run to measure mCE against."""
    image_size: ImageSize | None = None
    """Side in pixels at which images are perturbed. Default: the model's, or the images' if that is smaller."""
    seed: Seed = 0
    """Seed of the sample and of the perturbations."""

    def __post_init__(self) -> None:
        expand_names(self.perturbations)

    def check(self, images: ImageSet, test: np.ndarray) -> None:
        """Fail now, and not after hours of training, if a report on the images `test` could not be made."""
        if self.corrupted and images.targets is not None:
            raise UserError(_RELEASED_ARE_SINGLE)
        if self.corrupted:
            open_released(self.corrupted.expanduser())
        if self.shifted:
            find_images(self.shifted, "folders")
        if self.baseline:
            _check_baseline(Run(self.baseline), images, test)


def _check_baseline(baseline: Run, images: ImageSet, test: np.ndarray) -> None:
    if unknown := {images.classes[label] for label in images.labels[test]} - set(baseline.classifier().classes):
        raise UserError(f"the baseline {baseline.folder} does not know the classes {', '.join(sorted(unknown))}")
    if seen := np.isin(images.identities[test], baseline.provenance().history.fitted).sum():
        raise UserError(
            f"the baseline {baseline.folder} was fitted on {seen} of the test images; "
            "give the runs one split with --split-like"
        )


@dataclass(frozen=True)
class Candidate:
    """A classifier, with what is known of its past."""

    name: str
    subject: Subject
    provenance: Provenance = field(default_factory=Provenance)
    probe: dict[str, Any] | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)
    depth: tuple[str, str] | None = None

    @classmethod
    def of_run(cls, run: Run, context: Context) -> "Candidate":
        classifier = run.classifier()
        subject = Subject(classifier, classifier.classes, classifier.image_size, context.accelerator)
        name, depth = run.folder.resolve().name, run.architecture().depth
        return cls(name, subject, classifier.provenance, run.probe_scores(), run.metrics(), depth)


class ReportPlan:
    """A report whose inputs have all been found and checked."""

    def __init__(self, context: Context, config: ReportConfig, candidate: Candidate, source: Source) -> None:
        self.context, self.config, self.candidate = context, config, candidate
        subject = candidate.subject
        if config.corrupted and subject.multi_label:
            raise UserError(_RELEASED_ARE_SINGLE)
        released = open_released(config.corrupted.expanduser()) if config.corrupted else None
        size = released.size if released else config.image_size or min(subject.image_size, native_size(source))
        suite, self.copies = self._clean_suite(source, size)
        names = expand_names(config.perturbations + ["adversarial"] * config.attacks)
        if released:
            suite = self._sampled(replace(suite, numbers=released.match(suite.images, suite.numbers, subject.classes)))
            known = expand_names(list(GROUPS))
            offered = [name for name in names if name in released.names] + [n for n in released.names if n not in known]
            perturbations = {name: released.perturbation(name, suite.numbers) for name in offered}
            perturbations |= {name: generated(name, config.seed) for name in names if name in GROUPS["adversarial"]}
            self.suite = replace(suite, perturbations=perturbations, origin="released", recipe=released.stamp())
        else:
            perturbations = {name: generated(name, config.seed) for name in names}
            self.suite = replace(self._sampled(suite), perturbations=perturbations, recipe=f"seed {config.seed}")
        self.shifted = (
            self._sampled(self._clean_suite(find_images(config.shifted, "folders"), size)[0])
            if config.shifted
            else None
        )
        self.baseline = Candidate.of_run(Run(config.baseline), context) if config.baseline else None
        if self.baseline and self.baseline.depth != candidate.depth:
            raise UserError("the baseline and the model must both take depth, or neither")
        if config.baseline:
            _check_baseline(Run(config.baseline), self.suite.images, self.suite.numbers)

    def carry_out(self, report: Report, tracker: Tracker) -> RobustnessResult:
        """Score, then write the report in or below `report` and show it."""
        candidate, suite = self.candidate, self.suite
        predictions = self._predict(candidate.subject, suite, "Scoring")
        baseline = self._baseline_predictions()
        shifted = self._predict(candidate.subject, self.shifted, "Scoring the shift") if self.shifted else None

        def write() -> tuple[RobustnessResult, Report]:
            result = self._result(predictions, baseline, shifted)
            page = report_page(
                result, find_examples(candidate.subject, suite, predictions), candidate.probe, candidate.metrics
            )
            place = report.place_for(result.key, suite.images.name)
            place.save(result.as_json(), asdict(predictions), page)
            return result, place

        result, place = self.context.on_main(write)
        self.context.terminal.show_robustness(result)
        self.context.terminal.say(f"Report: {place.page}")
        tracker.log_robustness(result, place.page)
        return result

    def _clean_suite(self, source: Source, size: int) -> tuple[Suite, int]:
        images = self.context.load(with_depth(source, self.candidate.depth), size)
        numbers, copies = scored_images(images, self.candidate.provenance.history)
        truth = self.candidate.subject.truth(images, numbers)
        if truth.ndim == 2 and not (truth == 1).any():
            raise UserError(f"no test image of {images.name} has a label that the classifier knows")
        return Suite(images, numbers, len(numbers)), copies

    def _sampled(self, suite: Suite) -> Suite:
        count = len(suite.numbers) if self.config.test_images == "all" else self.config.test_images
        sample = stratified_sample(suite.images, suite.numbers, count, self.config.seed)
        return replace(suite, numbers=sample)

    def _predict(self, subject: Subject, suite: Suite, title: str) -> Predictions:
        with self.context.terminal.progress(title) as advance:
            return predict_suite(subject, suite, advance)

    def _baseline_predictions(self) -> Predictions | None:
        if not self.baseline:
            return None
        standard = {name: make for name, make in self.suite.perturbations.items() if name in GROUPS["standard"]}
        return self._predict(self.baseline.subject, replace(self.suite, perturbations=standard), "Scoring the baseline")

    def _result(
        self, predictions: Predictions, baseline: Predictions | None, shifted: Predictions | None
    ) -> RobustnessResult:
        suite, subject, provenance = self.suite, self.candidate.subject, self.candidate.provenance
        bootstrap = Bootstrap(len(suite.numbers))
        extras = self.shifted and self.shifted.fingerprint(), self.baseline and self.baseline.subject.digest
        return RobustnessResult(
            model=self.candidate.name,
            weights=subject.digest,
            key=xxhash.xxh64_hexdigest(
                ascii((suite.fingerprint(), list(suite.perturbations), subject.digest, extras)).encode()
            ),
            test_set=scoring.TestSet(
                name=suite.images.name,
                origin=suite.origin,
                images=len(suite.numbers),
                available=suite.available,
                image_size=suite.images.size,
                copies_dropped=self.copies,
                pretrained_on=int(np.isin(suite.images.identities[suite.numbers], provenance.history.pretrained).sum()),
                fingerprint=suite.fingerprint(),
                measure="mAP" if subject.multi_label else "accuracy",
                depth=bool(self.candidate.depth),
            ),
            training_augmentations=provenance.augmentations,
            clean=scoring.score_clean(suite.images.name, predictions),
            corrupted=scoring.score_corrupted(predictions, provenance.augmentations, bootstrap),
            baseline=scoring.score_baseline(self.baseline.name, predictions, baseline, bootstrap)
            if self.baseline and baseline
            else None,
            shift=scoring.score_clean(self.shifted.images.name, shifted) if self.shifted and shifted else None,
            perturbations=scoring.score_perturbations(predictions, provenance.augmentations, bootstrap),
            per_class=scoring.score_classes(predictions, subject.classes),
        )
