"""Deciding which images are trained on and which are scored. Copies and groups always stay on one side."""

from dataclasses import dataclass, field

import numpy as np

from contrastive.data.images import NO_LABEL, ImageSet
from contrastive.errors import UserError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2
MAX_VALIDATION = 5000


def _none() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class History:
    """The identities of images, by what a model did with them.

    Attributes:
        pretrained: The encoder saw them.
        supervised: The encoder saw their labels too.
        fitted: The head was fitted on them.
        held_out: They were kept for testing.
    """

    pretrained: np.ndarray = field(default_factory=_none)
    supervised: np.ndarray = field(default_factory=_none)
    fitted: np.ndarray = field(default_factory=_none)
    held_out: np.ndarray = field(default_factory=_none)


@dataclass(frozen=True)
class Splits:
    """Image numbers by use.

    Attributes:
        pretrain: Those to pre-train on, labelled or not. None is a copy of a test image, scored or left out.
        train: The labelled images to fit a classifier on.
        validation: Labelled images for making choices: the data's own, or else a share of `train`.
        test: Labelled images that are only ever scored.
        left_out: Test images that are not scored, as they copy a training image or another test image.
        given: Whether the data named its test images itself.
    """

    pretrain: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    left_out: np.ndarray
    given: bool = False


def split(images: ImageSet, history: History, seed: int = 0) -> Splits:
    """Split `images` for a model with `history`. With fewer than two classes, all count as unlabelled."""
    where, offered = np.flatnonzero, _own_test(images)
    labelled, trainable, given = images.labels != NO_LABEL, images.parts == "train", bool(offered.any())
    if len(np.unique(images.labels[labelled & trainable])) < 2:
        nothing = np.empty(0, int)
        return Splits(where(trainable & ~images.copies_of(offered)), nothing, nothing, nothing, nothing)

    validation = labelled & (images.parts == "validation") & ~offered
    if not given:
        offered = labelled & _held_out(images, history)
        if not offered.any() or np.array_equal(offered, labelled):
            offered = _draw(images, labelled, TEST_SHARE, seed, last=history.pretrained)
        trainable &= ~np.isin(images.units, images.units[offered])
    test = _distinct(images, offered & ~images.copies_of(trainable | validation), history)
    test &= ~images.known_from(history.supervised)
    train = where(trainable & labelled)
    validation &= ~images.copies_of(train)
    chosen_on = where(validation) if validation.any() else validation_share(images, train, seed)
    pretrain = where(trainable & ~images.copies_of(offered))
    return Splits(pretrain, train, chosen_on, where(test), where(offered & ~test), given)


def scored_images(images: ImageSet, history: History) -> Splits:
    """The images on which to score a finished classifier, with none to train on.

    They are the data's own test images; else those that the run held out; else all that have a label.
    """
    labelled = images.labels != NO_LABEL
    if not labelled.any():
        raise UserError(f"{images.name} has no class folders, so there is nothing to score")
    own_test, held_out = _own_test(images), labelled & _held_out(images, history)
    offered = next(chosen for chosen in (own_test, held_out, labelled) if chosen.any())
    trained = images.copies_of((images.parts != "test") & ~own_test & own_test.any())
    trained |= images.known_from(np.concatenate([history.supervised, history.fitted]))
    test, nothing = _distinct(images, offered & ~trained, history), np.empty(0, int)
    if not test.any():
        raise UserError(f"every labelled image in {images.name} is a training image; give a folder of test images")
    left_out = np.flatnonzero(offered & ~test)
    return Splits(nothing, nothing, nothing, np.flatnonzero(test), left_out, given=offered is own_test)


def stratified_sample(images: ImageSet, numbers: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """At most `count` of `numbers`, with each class in proportion, chosen and ordered by content alone."""
    ordered = numbers[np.lexsort((_shuffled(images.identities[numbers], seed), images.labels[numbers]))]
    count = min(count, len(ordered))
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // max(2 * count, 1)]


def rare_class_images(images: ImageSet, numbers: np.ndarray, sample: np.ndarray, least: int) -> np.ndarray:
    """More of `numbers`, which bring each class in `sample` up to `least` images, as far as it has them."""
    rest = stratified_sample(images, np.setdiff1d(numbers, sample), len(numbers))
    labels = images.labels[rest]
    rank = np.arange(len(rest)) - np.searchsorted(labels, labels)
    return rest[rank + np.bincount(images.labels[sample], minlength=len(images.classes))[labels] < least]


def folds(images: ImageSet, numbers: np.ndarray, count: int) -> np.ndarray:
    """For each of `numbers`, one of `count` folds. Classes are spread evenly, and a unit stays whole."""
    units, first, inverse = np.unique(images.units[numbers], return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((_shuffled(units, 0), images.labels[numbers][first])))[inverse] % count


def label_budget(images: ImageSet, numbers: np.ndarray, count: int) -> np.ndarray:
    """About `count` of `numbers`, with each class in proportion but none left out."""
    sample = stratified_sample(images, numbers, count)
    lacking = numbers[~np.isin(images.labels[numbers], images.labels[sample])]
    return np.union1d(sample, lacking[np.unique(images.labels[lacking], return_index=True)[1]])


def validation_share(images: ImageSet, train: np.ndarray, seed: int = 0) -> np.ndarray:
    """The share of the images `train` to make choices on."""
    among = np.isin(np.arange(len(images.labels)), train)
    return np.flatnonzero(_draw(images, among, min(VALIDATION_SHARE, MAX_VALIDATION / len(train)), seed + 1, _none()))


def _own_test(images: ImageSet) -> np.ndarray:
    """The labelled images of test/ or, if it has none, of val/."""
    labelled = images.labels != NO_LABEL
    test = labelled & (images.parts == "test")
    return test if test.any() else labelled & (images.parts == "validation")


def _held_out(images: ImageSet, history: History) -> np.ndarray:
    """The images that the run held out, and their copies, if this is the data that it held them out of."""
    same_data = 2 * np.isin(history.held_out, images.identities).sum() > len(history.held_out)
    return images.known_from(history.held_out) & same_data


def _distinct(images: ImageSet, test: np.ndarray, history: History) -> np.ndarray:
    """One of the `test` images for each set of copies with one label, as more would be no further evidence."""
    numbers = np.flatnonzero(test)
    identities, labels, groups = images.identities[numbers], images.labels[numbers], images.copy_groups[numbers]
    order = np.lexsort((identities, ~np.isin(identities, history.held_out), labels, groups))
    repeats = numbers[order[1:][(np.diff(groups[order]) == 0) & (np.diff(labels[order]) == 0)]]
    return test & ~np.isin(np.arange(len(test)), repeats)


def _draw(images: ImageSet, among: np.ndarray, share: float, seed: int, last: np.ndarray) -> np.ndarray:
    """Whole units that make up a share of each class's, leaving it at least one.

    Those with an identity in `last` are taken only when needed.
    """
    avoided = np.isin(images.units, images.units[np.isin(images.identities, last)])
    queues = []
    for label in np.unique(images.labels[among]):
        members = among & (images.labels == label)
        units, first = np.unique(images.units[members], return_index=True)
        queues.append(units[np.lexsort((_shuffled(units, seed), avoided[members][first]))])
    kept = np.array([queue[-1] for queue in queues], np.uint64)
    drawn: set[int] = set()
    for queue in sorted(queues, key=len):  # A group can hold several classes, and then counts for each.
        free = queue[~np.isin(queue, kept)].tolist()
        waiting = [unit for unit in free if unit not in drawn]
        drawn.update(waiting[: max(0, max(1, round(share * len(queue))) - (len(free) - len(waiting)))])
    return among & np.isin(images.units, np.array(list(drawn), np.uint64))


def _shuffled(identities: np.ndarray, seed: int) -> np.ndarray:
    """Sort keys that put identities in a seeded order, whatever order the files came in."""
    return identities * (np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1))
