"""Finding and checking all the images that a report scores. It needs no weights, so training does it first."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from contrastive.commands.context import Context
from contrastive.commands.report_config import LARGEST_TEST_SIZE, ReportConfig
from contrastive.data.copies import copied_from
from contrastive.data.decode import native_size, sampled_bounds
from contrastive.data.images import ImageSet, find_images
from contrastive.data.rgbd import with_depth
from contrastive.data.source import Source
from contrastive.data.splits import History, Splits, rare_class_images, scored_images, stratified_sample
from contrastive.errors import UserError
from contrastive.evaluation.ranking import scorable
from contrastive.evaluation.released import open_released
from contrastive.evaluation.suites import GROUPS, Suite, expand_names, generated
from contrastive.run import Run
from contrastive.scaling import Scaling

_RARE_CLASS_IMAGES = 20


@dataclass(frozen=True)
class ModelFacts:
    """What choosing the test images needs to know of a classifier.

    Attributes:
        training_images: Gives the data that it learnt from, if that is still to be had.
    """

    classes: list[str]
    multi_label: bool
    image_size: int
    history: History
    scaling: Scaling
    depth: tuple[str, str] | None = None
    training_images: Callable[[], ImageSet | None] = lambda: None


class ReportInputs:
    """A report's test sets.

    Attributes:
        suite: The sample, with its perturbations, at a size that does not depend on the model.
        whole: All test images, clean, at the model's own size.
        left_out: Likewise the copies in a test split that the data gave, if there are any.
        shifted: The sample of the second test folder, if there is one.
    """

    def __init__(self, context: Context, config: ReportConfig, model: ModelFacts, source: Source) -> None:
        self.context, self.config, self.model = context, config, model
        if config.corrupted and model.multi_label:
            raise UserError("released sets have one label for each image; leave out --corrupted for multi-label data")
        released = open_released(config.corrupted) if config.corrupted else None
        images, self.splits = self._test_images(source)
        size = released.size if released else config.image_size or min(native_size(source), LARGEST_TEST_SIZE)
        test, resized = self.splits.test, replace(images, size=size)
        suite = self._sample(resized, released.match(resized, test, model.classes) if released else test)
        names = expand_names([*config.perturbations, *(["adversarial"] if config.attacks else [])])
        if released:
            known = expand_names(list(GROUPS))
            offered = [name for name in names if name in released.names] + [n for n in released.names if n not in known]
            perturbations = {name: released.perturbation(name, suite.numbers) for name in offered}
            perturbations |= {name: generated(name, config.seed) for name in names if name in GROUPS["adversarial"]}
            self.suite = replace(suite, perturbations=perturbations, origin="released", recipe=released.stamp())
        else:
            perturbations = {name: generated(name, config.seed) for name in names}
            self.suite = replace(suite, perturbations=perturbations, recipe=f"seed {config.seed}, grey stays grey")
        self.whole = Suite.of_all(images, test)
        has_copies = self.splits.given and len(self.splits.left_out)
        self.left_out = Suite.of_all(images, self.splits.left_out) if has_copies else None
        self.shifted = None
        if config.shifted:
            shifted, splits = self._test_images(find_images(config.shifted, "folders"))
            self.shifted = self._sample(shifted, splits.test)
        if config.baseline:
            self._check_baseline(Run(config.baseline))

    def _test_images(self, source: Source) -> tuple[ImageSet, Splits]:
        model, source = self.model, with_depth(source, self.model.depth)
        images = self.context.load(source, model.image_size, model.scaling.completed(sampled_bounds(source)))
        history, known = model.history, model.training_images()
        if known and known.decoded.source.origin != source.origin:
            taught = np.flatnonzero(np.isin(known.identities, np.union1d(history.fitted, history.supervised)))
            offered = scored_images(images, history).test
            copies = offered[copied_from(images.thumbnails(offered), known.thumbnails(taught))]
            history = replace(history, fitted=np.union1d(history.fitted, images.identities[copies]))
        return images, scored_images(images, history)

    def _sample(self, images: ImageSet, test: np.ndarray) -> Suite:
        """Classes in proportion; then more images of rare ones, without which means over classes would miss them."""
        model, config = self.model, self.config
        count = len(test) if config.test_images == "all" else config.test_images
        sample = stratified_sample(images, test, count, config.seed)
        least = 1 if model.multi_label else min(_RARE_CLASS_IMAGES, max(1, count // (2 * len(images.classes))))
        numbers = np.concatenate([sample, rare_class_images(images, test, sample, least)])
        if not model.multi_label:
            images.labels_among(model.classes, test)  # It refuses classes that the model does not know.
        elif not scorable(images.targets_among(model.classes, numbers)).any():
            raise UserError(
                f"no label that the classifier knows is present in some of {images.name} and absent in some"
            )
        return Suite(images, numbers, len(numbers) if model.multi_label else len(sample))

    def _check_baseline(self, baseline: Run) -> None:
        images, test, classifier = self.whole.images, self.whole.numbers, baseline.classifier()
        if classifier.encoder.architecture.depth != self.model.depth:
            raise UserError("the baseline and the model must both take depth, or neither")
        if (classifier.thresholds is not None) != self.model.multi_label:
            raise UserError("the baseline and the model must both give one label for an image, or both several")
        if unknown := {images.classes[label] for label in images.labels[test]} - set(classifier.classes):
            raise UserError(f"the baseline {baseline.folder} does not know the classes {', '.join(sorted(unknown))}")
        if seen := images.known_from(classifier.provenance.history.fitted)[test].sum():
            raise UserError(
                f"the baseline {baseline.folder} was fitted on {seen} of the test images; "
                "give the runs one split with --split-like"
            )
        bounds, theirs = images.decoded.bounds, classifier.encoder.architecture.scaling
        if np.isfinite(bounds).any() and theirs.completed(bounds) != images.decoded.scaling:
            raise UserError(f"the baseline {baseline.folder} scales 16-bit or float images otherwise than the model")
