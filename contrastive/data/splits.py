"""Deciding which images are trained on and which are scored. Duplicates and groups stay on one side."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.errors import UserError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2
MAX_VALIDATION = 5000
_NONE = np.empty(0, np.uint64)


class SeenImages(NamedTuple):
    """The content hashes of images, by what a model did with them.

    Attributes:
        pretrained: The encoder saw them.
        supervised: The encoder saw their labels too.
        fitted: The head was fitted on them.
        held_out: They were kept for testing.
    """

    pretrained: np.ndarray = _NONE
    supervised: np.ndarray = _NONE
    fitted: np.ndarray = _NONE
    held_out: np.ndarray = _NONE

    def with_teacher(self, teacher: SeenImages) -> SeenImages:
        """What a teacher has seen passes to its student, and so must not be tested on either."""
        pretrained, supervised = (np.union1d(ours, theirs) for ours, theirs in zip(self[:2], teacher[:2], strict=True))
        return SeenImages(pretrained, supervised, held_out=self.held_out if len(self.held_out) else teacher.held_out)

    def after_training(self, images: Manifest, splits: Splits, indices: np.ndarray, supervised: bool) -> SeenImages:
        """What will have been seen once the encoder has been trained on the images `indices`."""
        trained = images.content_hashes[indices]
        taught = np.union1d(self.supervised, trained) if supervised else self.supervised
        return SeenImages(np.union1d(self.pretrained, trained), taught, held_out=images.content_hashes[splits.test])

    def after_fitting(self, images: Manifest, splits: Splits) -> SeenImages:
        """What will have been seen once a head has been fitted on `splits`."""
        hashes = images.content_hashes
        return self._replace(fitted=hashes[np.union1d(splits.train, splits.validation)], held_out=hashes[splits.test])


@dataclass(frozen=True)
class Splits:
    """Image indices by use.

    Attributes:
        pretrain: Those to pre-train on, labelled or not. None duplicates a test image, scored or left out.
        train: The labelled images to fit a classifier on.
        validation: Labelled images for making choices: the data's own, or else a share of `train`.
        test: Labelled images that are only ever scored.
        left_out: Test images that are not scored, as they duplicate a training image or another test image.
        given: Whether the data named its test images itself.
    """

    pretrain: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    left_out: np.ndarray
    given: bool = False


def split(images: Manifest, seen: SeenImages, seed: int = 0) -> Splits:
    """Split `images` for a model that has `seen` some images. With fewer than two classes, all count as unlabelled."""
    where, offered = np.flatnonzero, _given_test(images)
    labelled, trainable, given = images.labels != NO_LABEL, images.source_splits == "train", bool(offered.any())
    if len(np.unique(images.labels[labelled & trainable])) < 2:
        nothing = np.empty(0, int)
        return Splits(where(trainable & ~images.duplicates_of(offered)), nothing, nothing, nothing, nothing)

    validation = labelled & (images.source_splits == "validation") & ~offered
    if not given:
        offered = labelled & _held_out(images, seen)
        if not offered.any() or np.array_equal(offered, labelled):
            offered = _draw(images, labelled, TEST_SHARE, seed, last=seen.pretrained)
        trainable &= ~np.isin(images.split_groups, images.split_groups[offered])
    test = _distinct(images, offered & ~images.duplicates_of(trainable | validation), seen)
    test &= ~images.with_hashes(seen.supervised)
    train = where(trainable & labelled)
    validation &= ~images.duplicates_of(train)
    chosen_on = where(validation) if validation.any() else validation_share(images, train, seed)
    pretrain = where(trainable & ~images.duplicates_of(offered))
    return Splits(pretrain, train, chosen_on, where(test), where(offered & ~test), given)


def finetuning_splits(images: Manifest, splits: Splits, budget: int | None, validate: bool | None, seed: int) -> Splits:
    """A network fits its training images so well that none of them can serve for validation too.

    Args:
        validate: Whether validation images come on top of the `budget` of labels; by default they come out of it.
    """
    train, validation = splits.train, splits.validation
    if validate:
        train = np.setdiff1d(train, validation)
    else:
        validation = np.setdiff1d(validation, train)
    if budget:
        train = label_budget(images, train, budget)
    if validate is None and not len(validation):
        validation = validation_share(images, train, seed)
        train = np.setdiff1d(train, validation)
    return replace(splits, train=train, validation=validation)


def scored_images(images: Manifest, seen: SeenImages) -> Splits:
    """The images on which to score a finished classifier, with none to train on.

    They are the data's own test images; else those that the run held out; else all that have a label.
    """
    labelled = images.labels != NO_LABEL
    if not labelled.any():
        raise UserError(f"{images.name} has no class folders, so there is nothing to score")
    given_test, held_out = _given_test(images), labelled & _held_out(images, seen)
    offered = next(chosen for chosen in (given_test, held_out, labelled) if chosen.any())
    trained = images.duplicates_of((images.source_splits != "test") & ~given_test & given_test.any())
    trained |= images.with_hashes(np.concatenate([seen.supervised, seen.fitted]))
    test, nothing = _distinct(images, offered & ~trained, seen), np.empty(0, int)
    if not test.any():
        raise UserError(f"every labelled image in {images.name} is a training image; give a folder of test images")
    left_out = np.flatnonzero(offered & ~test)
    return Splits(nothing, nothing, nothing, np.flatnonzero(test), left_out, given=offered is given_test)


def stratified_sample(images: Manifest, indices: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """At most `count` of `indices`, with each class in proportion, chosen and ordered by content alone."""
    ordered = indices[np.lexsort((_shuffled(images.content_hashes[indices], seed), images.labels[indices]))]
    count = min(count, len(ordered))
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // max(2 * count, 1)]


def rare_class_images(images: Manifest, indices: np.ndarray, sample: np.ndarray, least: int) -> np.ndarray:
    """More of `indices`, which bring each class in `sample` up to `least` images, as far as it has them."""
    rest = stratified_sample(images, np.setdiff1d(indices, sample), len(indices))
    labels = images.labels[rest]
    rank = np.arange(len(rest)) - np.searchsorted(labels, labels)
    return rest[rank + np.bincount(images.labels[sample], minlength=len(images.classes))[labels] < least]


def folds(images: Manifest, indices: np.ndarray, count: int) -> np.ndarray:
    """For each of `indices`, one of `count` folds. Classes are spread evenly, and a split group stays whole."""
    split_groups, first, inverse = np.unique(images.split_groups[indices], return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((_shuffled(split_groups, 0), images.labels[indices][first])))[inverse] % count


def label_budget(images: Manifest, indices: np.ndarray, count: int) -> np.ndarray:
    """About `count` of `indices`, with each class in proportion but none left out."""
    sample = stratified_sample(images, indices, count)
    lacking = indices[~np.isin(images.labels[indices], images.labels[sample])]
    return np.union1d(sample, lacking[np.unique(images.labels[lacking], return_index=True)[1]])


def validation_share(images: Manifest, train: np.ndarray, seed: int = 0) -> np.ndarray:
    """The share of the images `train` to make choices on."""
    among = np.isin(np.arange(len(images.labels)), train)
    return np.flatnonzero(_draw(images, among, min(VALIDATION_SHARE, MAX_VALIDATION / len(train)), seed + 1, _NONE))


def _given_test(images: Manifest) -> np.ndarray:
    """The labelled images of test/ or, if it has none, of val/."""
    labelled = images.labels != NO_LABEL
    test = labelled & (images.source_splits == "test")
    return test if test.any() else labelled & (images.source_splits == "validation")


def _held_out(images: Manifest, seen: SeenImages) -> np.ndarray:
    """The images that the run held out, and their duplicates, if this is the data that it held them out of."""
    same_data = 2 * np.isin(seen.held_out, images.content_hashes).sum() > len(seen.held_out)
    return images.with_hashes(seen.held_out) & same_data


def _distinct(images: Manifest, test: np.ndarray, seen: SeenImages) -> np.ndarray:
    """One of the `test` images for each set of duplicates with one label, as more would be no further evidence."""
    indices = np.flatnonzero(test)
    hashes, labels, groups = images.content_hashes[indices], images.labels[indices], images.duplicate_groups[indices]
    order = np.lexsort((hashes, ~np.isin(hashes, seen.held_out), labels, groups))
    repeats = indices[order[1:][(np.diff(groups[order]) == 0) & (np.diff(labels[order]) == 0)]]
    return test & ~np.isin(np.arange(len(test)), repeats)


def _draw(images: Manifest, among: np.ndarray, share: float, seed: int, last: np.ndarray) -> np.ndarray:
    """Whole split groups that make up a share of each class's, leaving it at least one.

    Those with a hash in `last` are taken only when needed.
    """
    avoided = np.isin(images.split_groups, images.split_groups[np.isin(images.content_hashes, last)])
    queues = []
    for label in np.unique(images.labels[among]):
        members = among & (images.labels == label)
        split_groups, first = np.unique(images.split_groups[members], return_index=True)
        queues.append(split_groups[np.lexsort((_shuffled(split_groups, seed), avoided[members][first]))])
    kept = np.array([queue[-1] for queue in queues], np.uint64)
    drawn: set[int] = set()
    for queue in sorted(queues, key=len):  # A group can hold several classes, and then counts for each.
        free = queue[~np.isin(queue, kept)].tolist()
        waiting = [group for group in free if group not in drawn]
        drawn.update(waiting[: max(0, max(1, round(share * len(queue))) - (len(free) - len(waiting)))])
    return among & np.isin(images.split_groups, np.array(list(drawn), np.uint64))


def _shuffled(content_hashes: np.ndarray, seed: int) -> np.ndarray:
    """Sort keys that put hashes in a seeded order, whatever order the files came in."""
    return content_hashes * (np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1))
