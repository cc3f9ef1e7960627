"""Results in plain words, for the terminal and the page alike."""

import statistics

from contrastive.evaluation.robustness import RobustnessResult, TestSet
from contrastive.evaluation.statistics import Estimate

_FEW_IMAGES = 100
GROUP_TITLES = {
    "standard": "Standard corruptions",
    "extra": "Extra corruptions",
    "beyond": "Occlusion, colour, geometry and light",
    "adversarial": "Adversarial attacks",
    "other": "Other released sets",
}


def percent(value: float | Estimate | None) -> str:
    """A share as `71.2%`, followed by its interval if it has one."""
    if isinstance(value, Estimate):
        return f"{value.value:.1%} ({100 * value.low:.1f} to {100 * value.high:.1f})"
    return "undefined" if value is None else f"{value:.1%}"


def over_seeds(shares: list[float]) -> str:
    """The mean of repeated runs' shares, with their standard deviation if there are several."""
    if not shares:
        return "none"
    return percent(statistics.fmean(shares)) + (f" ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else "")


def points(difference: Estimate) -> str:
    """A difference of shares in percentage points, with its interval."""
    return f"{100 * difference.value:+.1f} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(names: list[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)


def titled(measure: str) -> str:
    return "Accuracy" if measure == "accuracy" else measure


def spoken(name: str) -> str:
    """A perturbation's name as words."""
    return name.replace("_", " ")


def describe_test_set(test: TestSet) -> str:
    size = (
        f"All {test.images:,}"
        if test.images == test.available
        else f"A stratified sample of {test.images:,} of {test.available:,}"
    )
    origin = (
        "The perturbations are generated here, not taken from a released set."
        if test.origin == "generated"
        else "The corrupted images come from a released set."
    )
    return " ".join(
        [
            f"{size} test images of {test.name}, at {test.image_size} px.",
            origin,
            *["Images have several labels, so every score is a mean average precision (mAP)."]
            * (test.measure == "mAP"),
            *["Only the colour is perturbed: the model also saw each image's depth, unchanged."] * test.depth,
            *leak_notes(test.copies_dropped, test.pretrained_on),
        ]
    )


def leak_notes(copies_dropped: int, pretrained_on: int) -> list[str]:
    notes = {
        f"Left out {copies_dropped:,} exact copies of training images.": copies_dropped,
        f"{pretrained_on:,} of the test images were seen in pre-training, without their labels.": pretrained_on,
    }
    return [note for note, count in notes.items() if count]


def figures(result: RobustnessResult) -> dict[str, float | Estimate | None]:
    """The headline figures by title."""
    clean, corrupted, measure = result.clean, result.corrupted, result.test_set.measure
    shown: dict[str, float | Estimate | None] = {f"Clean {measure}": clean.accuracy}
    if corrupted:
        shown[f"Corrupted {measure} ({counted(len(corrupted.names), 'corruption')} × 5 severities)"] = (
            corrupted.accuracy
        )
        if corrupted.like_training and corrupted.unlike_training:
            shown["Corruptions like the training augmentations"] = corrupted.like_training
            shown["Corruptions unlike them"] = corrupted.unlike_training
        shown[f"Corrupted over clean {measure}"] = corrupted.ratio_to_clean
        shown["Predictions that flip when corrupted"] = corrupted.flip_rate
    if result.baseline:
        shown[f"mCE against {result.baseline.name}"] = result.baseline.mce
        shown[f"Relative mCE against {result.baseline.name}"] = result.baseline.relative_mce
    if result.shift:
        shown[f"{titled(measure)} on {result.shift.name} (natural shift, {result.shift.images:,} images)"] = (
            result.shift.accuracy
        )
    for title, scores in {"clean": clean, "corrupted": corrupted, "natural shift": result.shift}.items():
        if scores and measure == "accuracy":
            shown[f"Macro accuracy, {title}"] = scores.macro_accuracy
        if scores:
            shown[f"Calibration error, {title}"] = scores.calibration_error
    return shown


def summary(result: RobustnessResult) -> list[str]:
    """How good the classifier is, what hurts it most, and which classes suffer."""
    corrupted = result.corrupted
    opening = f"The classifier is right on {percent(result.clean_accuracy)} of clean test images"
    closing = " and on {} of corrupted ones."
    if result.test_set.measure == "mAP":
        opening = f"The classifier's mAP is {percent(result.clean_accuracy)} on clean test images"
        closing = " and {} on corrupted ones."
    sentences = [opening + (closing.format(percent(corrupted.accuracy.value)) if corrupted else ".")]
    if corrupted and corrupted.like_training and corrupted.unlike_training:
        sentences.append(
            f"On corruptions unlike its training augmentations it gets {percent(corrupted.unlike_training.value)}."
        )
    natural = {
        name: scores.mean.value for name, scores in result.perturbations.items() if scores.group != "adversarial"
    }
    if len(set(natural.values())) > 1:
        sentences.append(f"It does worst under {_lowest({spoken(name): value for name, value in natural.items()}, 3)}.")
    by_class = {
        name: scores.clean_accuracy if scores.corrupted_accuracy is None else scores.corrupted_accuracy
        for name, scores in result.per_class.items()
    }
    count = max(1, min(3, len(by_class) // 2))
    subject = "classes are" if count > 1 else "class is"
    if min(by_class.values()) < max(by_class.values()):
        sentences.append(
            f"{'Under corruption, its' if corrupted else 'Its'} weakest {subject} {_lowest(by_class, count)}."
        )
    if result.test_set.images < _FEW_IMAGES:
        sentences.append(f"With only {counted(result.test_set.images, 'test image')}, these figures are rough.")
    return sentences


def _lowest(values: dict[str, float], count: int) -> str:
    *first, last = (f"{name} ({percent(values[name])})" for name in sorted(values, key=values.__getitem__)[:count])
    return f"{', '.join(first)} and {last}" if first else last
