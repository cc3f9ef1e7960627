"""Results and next steps in plain words, for the terminal and the page alike."""

import shlex
import statistics
from pathlib import Path
from typing import Any

from contrastive.config.common import DataConfig
from contrastive.data.readers.datasets import ORIGIN
from contrastive.probing.statistics import Estimate
from contrastive.probing.tasks import task_measured_by
from contrastive.robustness_eval.comparison import CLEAN_AS_PERTURBED, Comparison
from contrastive.robustness_eval.metrics import ModelSummary, RobustnessResult, TestSet

_FEW_IMAGES = 100
_KINDS, _OTHER = {"standard": "standard corruption", "adversarial": "attack"}, "further perturbation"
_ORIGINS = {
    "generated": "The perturbations are generated here, not taken from a released set.",
    "released": "The corrupted images come from a released set.",
}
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
    return ", ".join([*names[:12], "..."] if len(names) > 12 else names)


def titled(measure: str) -> str:
    return "Accuracy" if measure == "accuracy" else measure


def spoken(name: str) -> str:
    """A perturbation's name as words."""
    return name.replace("_", " ")


def describe_test_set(test: TestSet) -> str:
    size = "All" if test.images == test.available else f"A stratified sample of {test.images:,} of"
    sentences = [f"{size} {test.available:,} test images of {test.name}, at {test.image_size} px."]
    if test.rare_class_images:
        sentences.append(f"Figures by class use {test.rare_class_images:,} more, of rare classes.")
    sentences += [_ORIGINS[test.origin], task_measured_by(test.measure).note]
    if test.depth:
        sentences.append("Only the colour is perturbed: the model also saw each image's depth, unchanged.")
    return " ".join(filter(None, [*sentences, *leak_notes(test.copies_dropped, test.pretrained_on)]))


def leak_notes(copies_dropped: int, pretrained_on: int) -> list[str]:
    copies = counted(copies_dropped, "test image")
    notes = {
        f"Left out {copies} that duplicated a training image or another test image.": copies_dropped,
        f"{pretrained_on:,} of the test images were seen in pre-training, without their labels.": pretrained_on,
    }
    return [note for note, count in notes.items() if count]


def figures(result: RobustnessResult) -> dict[str, float | Estimate | None]:
    """The headline figures by title."""
    clean, corrupted, measure = result.clean, result.corrupted, result.test_set.measure
    whole, test = result.clean_all, result.test_set
    shown: dict[str, float | Estimate | None] = {f"Clean {measure}": whole.accuracy}
    if result.clean_with_copies is not None:
        count = whole.images + test.copies_dropped
        shown[f"The same with duplicates, on all {count:,} images"] = result.clean_with_copies
    if _sample_differs(result):
        shown[f"Clean {measure} on the sample ({test.images:,} images at {test.image_size} px)"] = clean.accuracy
    if corrupted:
        corruptions = counted(len(corrupted.names), "corruption")
        shown[f"Corrupted {measure} ({corruptions} × 5 severities)"] = corrupted.accuracy
        if corrupted.like_training and corrupted.unlike_training:
            shown["Corruptions like the training augmentations"] = corrupted.like_training
            shown["Corruptions unlike them"] = corrupted.unlike_training
        which = ", on the sample" if _sample_differs(result) else ""
        shown[f"Corrupted over clean {measure}{which}"] = corrupted.ratio_to_clean
        shown["Predictions that flip when corrupted"] = corrupted.flip_rate
    if result.baseline:
        shown[f"mCE against {result.baseline.name}"] = result.baseline.mce
        shown[f"Relative mCE against {result.baseline.name}"] = result.baseline.relative_mce
    if shift := result.shift:
        shown[f"{titled(measure)} on {shift.name} (natural shift, {shift.images:,} images)"] = shift.accuracy
    for title, scores in {"clean": whole, "corrupted": corrupted, "natural shift": shift}.items():
        if scores and (macro := task_measured_by(measure).macro):
            shown[f"{macro}, {title}"] = scores.macro_accuracy
        if scores:
            shown[f"Calibration error, {title}"] = scores.calibration_error
    return shown


def side_by_side_table(rows: list[ModelSummary]) -> tuple[list[str], list[list[str]]]:
    """Its titles and its cells."""
    cells = [
        [
            each.role,
            f"{each.image_size}",
            f"{each.megabytes:.1f}",
            f"{each.milliseconds:.{1 if each.milliseconds < 10 else 0}f}",
            percent(each.clean),
            percent(each.corrupted),
        ]
        for each in rows
    ]
    return ["", "px", "MB", "ms", "Clean", "Corrupted"], cells


def side_by_side_note(rows: list[ModelSummary]) -> str:
    return (
        f"The same {rows[0].images:,} test images, each under one standard corruption at each severity; "
        "ms is the latency for one image."
    )


def _sample_differs(result: RobustnessResult) -> bool:
    return (result.clean.images, result.clean.accuracy) != (result.clean_all.images, result.clean_all.accuracy)


def change(gain: Estimate, images: str, before: float, after: float) -> str:
    """Whether training helped on some images, as far as the interval of its gain can tell."""
    verdict = "helped" if gain.low > 0 else "hurt" if gain.high < 0 else "made no clear difference"
    return f"Training {verdict} on {images}: from {percent(before)} to {percent(after)}, {points(gain)} points."


def training_outcome(result: RobustnessResult, probe: dict[str, Any] | None) -> list[str]:
    """What training did to the starting weights, from the report or else from the run's `probe.json`."""
    measure = task_measured_by(result.test_set.measure).key
    if probe and probe.get("kept_start"):
        weights = probe["starting_weights"]
        return [f"Fine-tuning did not help: it validated worse than a probe on {weights}, which was kept."]
    if start := result.start:
        changes = [change(start.clean_gain, "clean images", start.clean, result.clean_all.accuracy.value)]
        if start.corrupted_gain and start.corrupted is not None and result.corrupted:
            after = result.corrupted.accuracy.value
            changes.append(change(start.corrupted_gain, "corrupted images", start.corrupted, after))
        views = "; for corrupted images it gets augmented views, as the classifier does"
        end = views if start.views_when_corrupted else ""
        return [*changes, f"The starting point is a probe on {start.name}{end}."]
    if probe and probe.get("gain_over_start"):
        gain, before = Estimate(**probe["gain_over_start"]), probe[f"starting_{measure}"]
        outcome = change(gain, "the run's own clean test images", before, probe[measure])
        return [outcome, f"The starting point is a probe on {probe['starting_weights']}."]
    return []


def summary(result: RobustnessResult) -> list[str]:
    """How good the classifier is, what hurts it most, and which classes suffer."""
    corrupted, whole, clean = result.corrupted, result.clean_all, result.clean_accuracy
    model = f"The classifier (encoder: {result.encoder})" if result.encoder else "The classifier"
    scores = task_measured_by(result.test_set.measure).verdict
    sentences = [f"{model} {scores.format(percent(whole.accuracy.value))} {counted(whole.images, 'clean test image')}."]
    means = {
        group: [each.mean.value for each in result.perturbations.values() if _KINDS.get(each.group, _OTHER) == group]
        for group in (_KINDS["standard"], _OTHER, _KINDS["adversarial"])
    }
    parts = [f"{percent(statistics.fmean(v))} under {counted(len(v), kind)}" for kind, v in means.items() if v]
    if parts and _sample_differs(result):
        test, parts = result.test_set, [f"{percent(clean)} clean", *parts]
        which = "them" if test.images == whole.images else f"{test.images:,} of them"
        sentences.append(f"With {which} at {test.image_size} px, it gets {_listed(parts)}.")
    elif parts:
        sentences.append(f"It gets {_listed(parts)}.")
    if corrupted and corrupted.like_training and corrupted.unlike_training:
        sentences.append(
            f"On corruptions unlike its training augmentations it gets {percent(corrupted.unlike_training.value)}."
        )
    natural = {
        spoken(name): each.mean.value for name, each in result.perturbations.items() if each.group != "adversarial"
    }
    harmful = {name: value for name, value in natural.items() if value < clean - 1e-9}
    if harmful and len(set(natural.values())) > 1:
        sentences.append(f"It does worst under {_lowest(harmful, min(3, len(natural) - 1))}.")
    by_class = {
        name: scores.clean_accuracy if scores.corrupted_accuracy is None else scores.corrupted_accuracy
        for name, scores in result.per_class.items()
    }
    count = max(1, min(3, len(by_class) // 2))
    noun = "classes are" if count > 1 else "class is"
    if min(by_class.values()) < max(by_class.values()):
        sentences.append(
            f"{'Under corruption, its' if corrupted else 'Its'} weakest {noun} {_lowest(by_class, count)}."
        )
    if result.test_set.images < _FEW_IMAGES:
        sentences.append(f"With only {counted(result.test_set.images, 'test image')}, these figures are rough.")
    return sentences


def _lowest(values: dict[str, float], count: int) -> str:
    return _listed([f"{name} ({percent(values[name])})" for name in sorted(values, key=values.__getitem__)[:count]])


def _listed(phrases: list[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last


def validation_score(comparison: Comparison, number: int) -> str:
    """A run's validation score, with the number of images that it is from."""
    scores = comparison.validation[number]
    return f"{over_seeds(scores)} of {comparison.validation_images[number]:,}" if scores else "none"


def describe_comparison(comparison: Comparison) -> str:
    whole = comparison.clean_images > comparison.test_set.images or CLEAN_AS_PERTURBED in comparison.overall
    clean = f" Clean scores are on all {comparison.clean_images:,}, at each model's own size." if whole else ""
    return describe_test_set(comparison.test_set) + clean


def command_line(command: str, **flags: object) -> str:
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return shlex.join(["contrastive", command, *words])


def probe_command(config: DataConfig, folder: Path, has_labels: bool) -> str:
    """How to fit a classifier in the run `folder`, given that run's resolved settings."""
    if str(config.data).startswith(ORIGIN):
        name = repr(str(folder))
        return f"contrastive.probe(contrastive.ProbeConfig(encoder={name}, data=dataset, out={name}))"
    chosen = {name: value for name in ("labels", "task") if (value := getattr(config, name)) != "auto"}
    data = {"data": config.data, **chosen} if has_labels else {"data": "CLASS_FOLDERS_OR_CSV"}
    return command_line("probe", encoder=folder, **data, out=folder)
