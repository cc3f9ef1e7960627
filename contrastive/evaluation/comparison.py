"""Paired comparison of classifiers that were scored on the same test set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from contrastive.evaluation.predictions import Predictions
from contrastive.evaluation.robustness import TestSet, resembling, standard_names
from contrastive.evaluation.statistics import Bootstrap, Estimate

CLEAN_AS_PERTURBED = "Clean, those perturbed"
"""The measure that corrupted scores fall from: the same sample, at the same size. Shown where it differs."""


@dataclass(frozen=True)
class Entrant:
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


def compare_predictions(entrants: list[Entrant], test_set: TestSet, same_whole: bool = False) -> Comparison:
    """Compare on the perturbations that all share. A corruption is like training if it is so for any of them."""
    runs = list(dict.fromkeys(entrant.name for entrant in entrants))
    repeats = [[entrant for entrant in entrants if entrant.name == name] for name in runs]
    predictions = [entrant.predictions for entrant in entrants]
    answers = [[entrant.predictions for entrant in group] for group in repeats]
    bootstrap = Bootstrap(test_set.images)

    def by_name(credit: Callable[[Predictions], np.ndarray]) -> list[np.ndarray]:
        """For each name, the `credit` of its seeds (seeds, ..., N)."""
        return [np.stack([credit(each) for each in group]) for group in answers]

    def correct(names: list[str]) -> list[np.ndarray]:
        """For each name, (seeds, perturbations, severities, N)."""
        return by_name(lambda each: each.credit(names))

    def row(scores: list[np.ndarray], resampling: Bootstrap = bootstrap) -> Row:
        first, *others = (each.mean(axis=0) for each in scores)
        differences = [resampling.mean(other - first, least=-1) for other in others]
        return Row([[float(seed.mean()) for seed in each] for each in scores], differences)

    whole = by_name(lambda each: (each.whole if each.whole and same_whole else each).clean_marks.credit)
    sample, clean_images = row(by_name(lambda each: each.clean_marks.credit)), whole[0].shape[-1]
    clean = {"Clean": row(whole, Bootstrap(clean_images))}
    if sample.accuracy != clean["Clean"].accuracy:
        clean[CLEAN_AS_PERTURBED] = sample
    standard = standard_names(*predictions)
    groups = {f"Corrupted (mean of {len(standard)})": standard}
    if all(entrant.augmentations is not None for entrant in entrants):
        familiar = set().union(*(resembling(entrant.augmentations) for entrant in entrants))
        groups["Corrupted, like training"] = [name for name in standard if name in familiar]
        groups["Corrupted, unlike training"] = [name for name in standard if name not in familiar]
    shared = [name for name in predictions[0].names.tolist() if all(name in each.names for each in predictions)]
    return Comparison(
        runs=runs,
        test_set=test_set,
        validation=[[e.validation_accuracy for e in group if e.validation_accuracy is not None] for group in repeats],
        validation_images=[min(entrant.validation_images for entrant in group) for group in repeats],
        clean_images=clean_images,
        clean_sample=[float(np.mean(seeds)) for seeds in sample.accuracy],
        overall=clean | {title: row(correct(names)) for title, names in groups.items() if names},
        perturbations={name: row(correct([name])) for name in shared},
        by_severity={name: [each.mean(axis=(0, 1, 3)).tolist() for each in correct([name])] for name in shared},
        metrics=[[each.metrics for each in group if each.metrics] for group in repeats],
    )
