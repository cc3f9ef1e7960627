"""Paired comparison of classifiers that were scored on the same test set."""

from dataclasses import dataclass

import numpy as np

from contrastive.evaluation.predictions import Predictions
from contrastive.evaluation.robustness import TestSet, resembling, standard_names
from contrastive.evaluation.statistics import Bootstrap, Estimate


@dataclass(frozen=True)
class Entrant:
    name: str
    predictions: Predictions
    augmentations: list[str] | None


@dataclass(frozen=True)
class Row:
    """One measure: each run's accuracy, and each later run's paired difference from the first."""

    accuracy: list[float]
    difference: list[Estimate]


@dataclass(frozen=True)
class Comparison:
    runs: list[str]
    test_set: TestSet
    overall: dict[str, Row]
    perturbations: dict[str, Row]
    by_severity: dict[str, list[list[float]]]


def compare_predictions(entrants: list[Entrant], test_set: TestSet) -> Comparison:
    """Compare on the perturbations that all share. A corruption is like training if it is so for any of them."""
    predictions = [entrant.predictions for entrant in entrants]
    bootstrap = Bootstrap(test_set.images)

    def row(correct: list[np.ndarray]) -> Row:
        differences = [bootstrap.mean(other.astype(np.int8) - correct[0], least=-1) for other in correct[1:]]
        return Row([float(each.mean()) for each in correct], differences)

    def under(names: list[str]) -> Row:
        return row([each.correct(names) for each in predictions])

    standard = standard_names(*predictions)
    groups = {f"Corrupted (mean of {len(standard)})": standard}
    if all(entrant.augmentations is not None for entrant in entrants):
        familiar = set().union(*(resembling(entrant.augmentations) for entrant in entrants))
        groups["Corrupted, like training"] = [name for name in standard if name in familiar]
        groups["Corrupted, unlike training"] = [name for name in standard if name not in familiar]
    shared = [name for name in predictions[0].names.tolist() if all(name in each.names for each in predictions)]
    return Comparison(
        runs=[entrant.name for entrant in entrants],
        test_set=test_set,
        overall={"Clean": row([each.clean_correct for each in predictions])}
        | {title: under(names) for title, names in groups.items() if names},
        perturbations={name: under([name]) for name in shared},
        by_severity={name: [each.correct([name])[0].mean(axis=1).tolist() for each in predictions] for name in shared},
    )
