"""Results in the terminal."""

from typing import Any

from contrastive.console import say, show_table
from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting import wording
from contrastive.reporting.wording import over_seeds, percent, points
from contrastive.robustness_eval.comparison import Comparison
from contrastive.robustness_eval.metrics import RobustnessResult


def show_probe(result: ProbeResult) -> None:
    name, scores = result.headline()
    name = "Classifier" if result.penalty is None else name
    say("", f"{name}: {result.train_images:,} labelled images, {result.test_images:,} test images")
    say(*wording.leak_notes(result.test_copies_dropped, result.test_images_pretrained_on))
    if result.pseudo_labelled_images:
        say(f"It was also fitted on pseudo-labels for {result.pseudo_labelled_images:,} unlabelled images.")
    if labels := result.label_table():
        rows = [[label, f"{count:,}", *map(percent, rates), f"{cut:.2f}"] for label, count, cut, *rates in labels]
        show_table(["", "Support", "AP", "Precision", "Recall", "F1", "Threshold"], rows)
    show_table(["", ""], ([title, percent(value)] for title, value in scores.items() if value is not None))


def show_robustness(result: RobustnessResult, probe: dict[str, Any] | None) -> None:
    say("", wording.describe_test_set(result.test_set))
    rows = []
    for name, scores in result.perturbations.items():
        title = f"{name} *" if scores.resembles_training else name
        rows.append([title, *(f"{100 * share:.1f}" for share in scores.accuracy), percent(scores.mean)])
    show_table(["Severity", *"12345", "Mean (95% interval)"], rows)
    if any(scores.resembles_training for scores in result.perturbations.values()):
        say("  * resembles a training augmentation")
    show_table(["", ""], ([title, percent(value)] for title, value in wording.figures(result).items()))
    if result.side_by_side:
        say(wording.side_by_side_note(result.side_by_side))
        show_table(*wording.side_by_side_table(result.side_by_side))
    say(*wording.summary(result), *wording.training_outcome(result, probe))


def show_comparison(comparison: Comparison) -> None:
    say(wording.describe_comparison(comparison))
    names, overall = comparison.runs, comparison.overall
    if len(names) == 2:
        rows = [
            [title, *map(over_seeds, row.accuracy), points(row.difference[0])]
            for title, row in (overall | comparison.perturbations).items()
        ]
        show_table(["", "1", "2", "Difference (95% interval)"], rows)
    say(*(f"{number}: {name}" for number, name in enumerate(names, 1)))
    rows = [
        [
            str(n + 1),
            wording.validation_score(comparison, n),
            *(over_seeds(row.accuracy[n]) for row in overall.values()),
        ]
        for n in range(len(names))
    ]
    show_table(["", "Validation", *overall], rows)
