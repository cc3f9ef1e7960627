"""Put runs side by side, with paired differences."""

import re
from dataclasses import field
from pathlib import Path
from typing import Annotated

from contrastive.errors import UserError
from contrastive.evaluation.comparison import Comparison, Entrant, compare_predictions
from contrastive.evaluation.predictions import Predictions
from contrastive.evaluation.robustness import TestSet
from contrastive.report_folder import Report
from contrastive.reporting.pages import COMPARISON_SIGNATURE, comparison_page
from contrastive.reporting.terminal import Terminal
from contrastive.run import Run, checked_output
from contrastive.settings import UserPath, settings, with_suffix

SEED_SUFFIX = "-seed"


@settings
class CompareConfig:
    runs: list[UserPath] = field(default_factory=list)
    """Run folders, or folders of reports. Differences are from the first.
    Those named NAME-seed0, NAME-seed1, ... are averaged."""
    out: Annotated[UserPath, with_suffix(".html")] = Path("comparison.html")
    """The page to write."""
    overwrite: bool = False
    """Replace that file even if it is not an earlier comparison."""

    def __post_init__(self) -> None:
        if len(self.runs) < 2:
            raise ValueError("give two runs or more")


def compare(config: CompareConfig) -> Comparison:
    """Compare runs on the largest test set that all of them were scored on."""
    page = checked_output(config.out, config.overwrite, COMPARISON_SIGNATURE)
    offers = [_reports_by_test_set(folder) for folder in config.runs]
    shared = [fingerprint for fingerprint in offers[0] if all(fingerprint in offer for offer in offers)]
    if not shared:
        sets = [
            f"{folder} on {_describe(next(iter(offer.values())))}"
            for folder, offer in zip(config.runs, offers, strict=True)
        ]
        raise UserError(
            f"the runs were scored on different test sets ({'; '.join(sets)}); "
            "run `contrastive robustness` on each with the same --data, --test-images, --image-size and --seed, "
            "and if they split the data differently, probe one again with --split-like the other"
        )
    if len({_test_set(offer[shared[0]]).measure for offer in offers}) > 1:
        raise UserError("some of the runs give one label for an image and some several, so their scores do not compare")
    chosen = max(shared, key=lambda fingerprint: _test_set(offers[0][fingerprint]).images)
    names = [folder.resolve().name for folder in config.runs]
    names = names if len(set(names)) == len(names) else [str(folder) for folder in config.runs]
    entrants = [
        _entrant(re.sub(SEED_SUFFIX + r"\d+$", "", name), Run(folder), offer[chosen])
        for name, folder, offer in zip(names, config.runs, offers, strict=True)
    ]
    same_whole = len({_test_set(offer[chosen]).whole_fingerprint for offer in offers}) == 1
    comparison = compare_predictions(entrants, _test_set(offers[0][chosen]), same_whole)
    page.write(comparison_page(comparison))
    terminal = Terminal()
    terminal.show_comparison(comparison)
    terminal.say(f"Comparison: {config.out}")
    return comparison


def _entrant(name: str, run: Run, report: Report) -> Entrant:
    scores = run.probe_scores() if run.has_head() else {}
    validated = scores.get("validation_accuracy", scores.get("validation_mean_average_precision"))
    augmentations = report.summary()["training_augmentations"]
    predictions = Predictions.from_arrays(report.predictions())
    return Entrant(name, predictions, augmentations, validated, scores.get("validation_images", 0), run.metrics())


def _reports_by_test_set(folder: Path) -> dict[str, Report]:
    """For each test set, the folder's fullest report on the model of its first report."""
    if Run(folder).exists():
        Run(folder).architecture()  # Refuses a newer format.
    first = Report(folder)
    reports = [first, *first.later_ones()] if first.exists() else first.later_ones()
    if not reports:
        cause = "has no report; run `contrastive robustness` on it first" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {cause}")
    own = [report for report in reports if report.summary()["weights"] == reports[0].summary()["weights"]]
    own.sort(key=lambda report: len(report.summary()["accuracy"]))
    return {_test_set(report).fingerprint: report for report in own}


def _test_set(report: Report) -> TestSet:
    return TestSet(**report.summary()["test_set"])


def _describe(report: Report) -> str:
    test = _test_set(report)
    return f"{test.images} images of {test.name} at {test.image_size} px, {test.origin}, set {test.fingerprint[:6]}"
