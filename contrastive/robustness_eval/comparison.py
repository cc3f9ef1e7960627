"""Paired comparison of classifiers that were scored on the same test set."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from contrastive.config.sweep import SEED_SUFFIX
from contrastive.errors import UserError
from contrastive.probing.statistics import Bootstrap, Estimate
from contrastive.probing.tasks import task_measured_by
from contrastive.report_folder import Report
from contrastive.robustness_eval.metrics import TestSet, resembling, standard_names
from contrastive.robustness_eval.predictions import Predictions
from contrastive.run import Run

CLEAN_AS_PERTURBED = "Clean, on the sample"
"""The measure that corrupted scores fall from: the same sample, at the same size. Shown where it differs."""


@dataclass(frozen=True)
class RunPredictions:
    """One run. Those of one name are repeats with different seeds."""

    name: str
    predictions: Predictions
    augmentations: list[str] | None
    validation_accuracy: float | None = None
    validation_images: int = 0
    metrics: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    """One measure: each name's accuracies by seed, and each later name's paired mean difference from the first."""

    accuracy: list[list[float]]
    difference: list[Estimate]


@dataclass(frozen=True)
class Comparison:
    """Lists go by the names in `runs`, then by seed.

    Attributes:
        validation_images: For each name, the fewest that a validation figure is from.
        clean_images: How many the clean figures are from: all test images, where every run scored the same ones.
        clean_sample: For each name, the mean clean score on the images that were perturbed.
        by_severity: For each perturbation and name, the mean over seeds.
        metrics: The rows that training logged.
    """

    runs: list[str]
    test_set: TestSet
    validation: list[list[float]]
    validation_images: list[int]
    clean_images: int
    clean_sample: list[float]
    overall: dict[str, Row]
    perturbations: dict[str, Row]
    by_severity: dict[str, list[list[float]]]
    metrics: list[list[list[dict[str, Any]]]]


def compare_predictions(runs: list[RunPredictions], test_set: TestSet, same_whole: bool = False) -> Comparison:
    """Compare on the perturbations that all share. A corruption is like training if it is so for any of them."""
    titles = list(dict.fromkeys(run.name for run in runs))
    repeats = [[run for run in runs if run.name == name] for name in titles]
    predictions = [run.predictions for run in runs]
    answers = [[run.predictions for run in group] for group in repeats]
    bootstrap = Bootstrap(test_set.images)

    def by_name(per_image_score: Callable[[Predictions], np.ndarray]) -> list[np.ndarray]:
        """For each name, the `per_image_score` of its seeds (seeds, ..., N)."""
        return [np.stack([per_image_score(each) for each in group]) for group in answers]

    def correct(names: list[str]) -> list[np.ndarray]:
        """For each name, (seeds, perturbations, severities, N)."""
        return by_name(lambda each: each.per_image_score(names))

    def row(scores: list[np.ndarray], resampling: Bootstrap = bootstrap) -> Row:
        first, *others = (each.mean(axis=0) for each in scores)
        differences = [resampling.mean(other - first, least=-1) for other in others]
        return Row([[float(seed.mean()) for seed in each] for each in scores], differences)

    whole = by_name(lambda each: (each.whole if each.whole and same_whole else each).clean_scores.per_image)
    sample, clean_images = row(by_name(lambda each: each.clean_scores.per_image)), whole[0].shape[-1]
    clean = {"Clean": row(whole, Bootstrap(clean_images))}
    if sample.accuracy != clean["Clean"].accuracy:
        clean[CLEAN_AS_PERTURBED] = sample
    standard = standard_names(*predictions)
    groups = {f"Corrupted (mean of {len(standard)})": standard}
    if all(run.augmentations is not None for run in runs):
        familiar = set().union(*(resembling(run.augmentations) for run in runs))
        groups["Corrupted, like training"] = [name for name in standard if name in familiar]
        groups["Corrupted, unlike training"] = [name for name in standard if name not in familiar]
    shared = [name for name in predictions[0].names.tolist() if all(name in each.names for each in predictions)]
    return Comparison(
        runs=titles,
        test_set=test_set,
        validation=[[e.validation_accuracy for e in group if e.validation_accuracy is not None] for group in repeats],
        validation_images=[min(run.validation_images for run in group) for group in repeats],
        clean_images=clean_images,
        clean_sample=[float(np.mean(seeds)) for seeds in sample.accuracy],
        overall=clean | {title: row(correct(names)) for title, names in groups.items() if names},
        perturbations={name: row(correct([name])) for name in shared},
        by_severity={name: [each.mean(axis=(0, 1, 3)).tolist() for each in correct([name])] for name in shared},
        metrics=[[each.metrics for each in group if each.metrics] for group in repeats],
    )


def compare_reports(folders: list[Path]) -> Comparison:
    """Compare on the largest test set that all of the runs were scored on."""
    offers = [_reports_by_test_set(folder) for folder in folders]
    shared = [fingerprint for fingerprint in offers[0] if all(fingerprint in offer for offer in offers)]
    if not shared:
        sets = [
            f"{folder} on {_describe(next(iter(offer.values())))}"
            for folder, offer in zip(folders, offers, strict=True)
        ]
        raise UserError(
            f"the runs were scored on different test sets ({'; '.join(sets)}); "
            "run `contrastive robustness` on each with the same --data, --test-images, --image-size and --seed, "
            "and if they split the data differently, probe one again with --split-like the other"
        )
    if len({_test_set(offer[shared[0]]).measure for offer in offers}) > 1:
        raise UserError("some of the runs give one label for an image and some several, so their scores do not compare")
    chosen = max(shared, key=lambda fingerprint: _test_set(offers[0][fingerprint]).images)
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else [str(folder) for folder in folders]
    runs = [
        _read_run(re.sub(SEED_SUFFIX + r"\d+$", "", name), Run(folder), offer[chosen])
        for name, folder, offer in zip(names, folders, offers, strict=True)
    ]
    same_whole = len({_test_set(offer[chosen]).whole_fingerprint for offer in offers}) == 1
    return compare_predictions(runs, _test_set(offers[0][chosen]), same_whole)


def _read_run(name: str, run: Run, report: Report) -> RunPredictions:
    scores = run.probe_scores() if run.has_head() else {}
    validated = scores.get(f"validation_{task_measured_by(_test_set(report).measure).key}")
    augmentations = report.summary()["training_augmentations"]
    predictions = Predictions.from_arrays(report.predictions())
    return RunPredictions(
        name, predictions, augmentations, validated, scores.get("validation_images", 0), run.metrics()
    )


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
