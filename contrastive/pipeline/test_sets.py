"""Finding and checking all the images that a report scores. It needs no weights, so `prepare` does it first."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from contrastive.config.report import GROUPS, LARGEST_TEST_SIZE, ReportConfig, expand_names
from contrastive.data.decode import native_size
from contrastive.data.duplicates.groups import duplicates_among
from contrastive.data.images import ImageSet
from contrastive.data.input_spec import InputSpec
from contrastive.data.readers.find import find_images
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.data.splits import SeenImages, Splits, scored_images
from contrastive.errors import UserError
from contrastive.pipeline.inputs import load_for
from contrastive.probing.tasks import task_of
from contrastive.probing.tasks.task import Task
from contrastive.robustness_eval.released import ReleasedArrays, ReleasedFolders, open_released
from contrastive.robustness_eval.suites import Perturbation, Suite, generate, stored
from contrastive.run import Run


class TestSets(NamedTuple):
    """What a report scores.

    Attributes:
        sample: With its perturbations, at a size that does not depend on the model.
        whole: All test images, clean, at the model's own size.
        duplicates: Likewise those that `splits` left out, if the data gave the test split.
        shifted: The sample of the second test folder, if there is one.
    """

    splits: Splits
    sample: Suite
    whole: Suite
    duplicates: Suite | None
    shifted: Suite | None


def select_test_sets(
    config: ReportConfig, images: ImageSet, task: Task, spec: InputSpec, seen: SeenImages, known: ImageSet | None
) -> TestSets:
    """The test sets for a classifier with this `task` and input, whose training data is `known` or lost."""

    def sampled(images: ImageSet, test: np.ndarray) -> Suite:
        count = len(test) if config.test_images == "all" else config.test_images
        return Suite(images, *task.sample(images, test, count, config.seed))

    released = open_released(config.corrupted, task) if config.corrupted else None
    splits = _test_split(images, seen, known)
    native = min(native_size(images.decoded.source), LARGEST_TEST_SIZE)
    resized = replace(images, size=released.size if released else config.image_size or native)
    sample = sampled(resized, released.match(resized, splits.test, task.classes) if released else splits.test)
    whole = Suite.of_all(images, splits.test)
    duplicates = Suite.of_all(images, splits.left_out) if splits.given and len(splits.left_out) else None
    shifted = None
    if config.shifted:
        others = load_for(spec, with_extra_channels(find_images(config.shifted, "folders"), spec))
        shifted = sampled(others, _test_split(others, seen, known).test)
    if config.baseline:
        _check_baseline(Run(config.baseline), images, splits.test, task, spec)
    return TestSets(splits, _perturbed(sample, config, released), whole, duplicates, shifted)


def _test_split(images: ImageSet, seen: SeenImages, known: ImageSet | None) -> Splits:
    """A run stores only hashes, which do not show that another folder has near duplicates of `known` images."""
    splits = scored_images(images, seen)
    if not known or known.decoded.source.origin == images.decoded.source.origin:
        return splits
    taught = np.flatnonzero(np.isin(known.content_hashes, np.union1d(seen.fitted, seen.supervised)))
    found = duplicates_among(images.decoded, images.entries[splits.test], known.decoded, known.entries[taught])
    fitted = np.union1d(seen.fitted, images.content_hashes[splits.test[found]])
    return scored_images(images, seen._replace(fitted=fitted))


def _perturbed(suite: Suite, config: ReportConfig, released: ReleasedArrays | ReleasedFolders | None) -> Suite:
    names = expand_names([*config.perturbations, *(["adversarial"] if config.attacks else [])])
    if not released:
        perturbations: dict[str, Perturbation] = {name: partial(generate, name, config.seed) for name in names}
        return replace(suite, perturbations=perturbations, recipe=f"seed {config.seed}, grey stays grey")
    known = expand_names(list(GROUPS))
    offered = [name for name in names if name in released.names] + [n for n in released.names if n not in known]
    perturbations = {name: stored(partial(released.read, name)) for name in offered}
    perturbations |= {name: partial(generate, name, config.seed) for name in names if name in GROUPS["adversarial"]}
    return replace(suite, perturbations=perturbations, origin="released", recipe=released.stamp())


def _check_baseline(baseline: Run, images: ImageSet, test: np.ndarray, task: Task, spec: InputSpec) -> None:
    classifier, name, bounds = baseline.classifier(), f"the baseline {baseline.folder}", images.decoded.bounds
    if replace(classifier.input, image_size=spec.image_size, scaling=spec.scaling) != spec:
        raise UserError("the baseline and the model must take the same channels")
    if task_of(classifier).measure != task.measure:
        raise UserError("the baseline and the model must both give one label for an image, or both several")
    if unknown := {images.classes[label] for label in images.labels[test]} - set(classifier.classes):
        raise UserError(f"{name} does not know the classes {', '.join(sorted(unknown))}")
    if leaked := images.with_hashes(classifier.provenance.seen.fitted)[test].sum():
        raise UserError(f"{name} was fitted on {leaked} of the test images; give the runs one split with --split-like")
    if np.isfinite(bounds).any() and classifier.input.scaling.completed(bounds) != images.decoded.scaling:
        raise UserError(f"{name} scales 16-bit or float images otherwise than the model")
