"""Deciding which images are trained on and which are scored. Exact copies and groups always stay on one side."""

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
        pretrain: All that may be trained on, labelled or not.
        train: Those of them that have a label.
        validation: Labelled images for making choices: the data's own, or else a share of `train`.
        test: Labelled images that are only ever scored.
        copies: How many test images were dropped for being copies of training images.
    """

    pretrain: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    copies: int


def split(images: ImageSet, history: History, seed: int = 0) -> Splits:
    """Split `images` for a model with `history`. With fewer than two classes, all count as unlabelled."""
    identities, own_test = images.identities, _own_test(images)
    labelled = images.labels != NO_LABEL
    trainable = images.parts == "train"
    if len(np.unique(images.labels[labelled & trainable])) < 2:
        nothing = np.empty(0, int)
        return Splits(np.flatnonzero(trainable), nothing, nothing, nothing, 0)

    validation = labelled & (images.parts == "validation") & ~own_test
    if own_test.any():
        test = own_test & ~np.isin(identities, identities[trainable | validation])
    else:
        test = labelled & _held_out(images, history)
        if not test.any() or np.array_equal(test, labelled):
            test = _draw(images, labelled, TEST_SHARE, seed, last=history.pretrained)
        trainable &= ~np.isin(images.units, images.units[test])
    offered = own_test | test
    test &= ~np.isin(identities, history.supervised)
    where = np.flatnonzero
    train = where(trainable & labelled)
    chosen_on = where(validation) if validation.any() else validation_share(images, train, seed)
    return Splits(where(trainable), train, chosen_on, where(test), int((offered & ~test).sum()))


def scored_images(images: ImageSet, history: History) -> tuple[np.ndarray, int]:
    """The images on which to score a finished classifier, and how many were dropped as copies of training images.

    They are the data's own test images; else those that the run held out; else all that have a label.
    """
    labelled = images.labels != NO_LABEL
    if not labelled.any():
        raise UserError(f"{images.name} has no class folders, so there is nothing to score")
    own_test = _own_test(images)
    test = next(chosen for chosen in (own_test, labelled & _held_out(images, history), labelled) if chosen.any())
    trained = images.identities[(images.parts != "test") & ~own_test & own_test.any()]
    copies = test & np.isin(images.identities, np.concatenate([history.supervised, history.fitted, trained]))
    if not (test & ~copies).any():
        raise UserError(f"every labelled image in {images.name} is a training image; give a folder of test images")
    return np.flatnonzero(test & ~copies), int(copies.sum())


def stratified_sample(images: ImageSet, numbers: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """At most `count` of `numbers`, with each class in proportion, chosen and ordered by content alone."""
    ordered = numbers[np.lexsort((_shuffled(images.identities[numbers], seed), images.labels[numbers]))]
    count = min(count, len(ordered))
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // max(2 * count, 1)]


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
    """The images that the run held out, if this is the data that it held them out of."""
    same_data = 2 * np.isin(history.held_out, images.identities).sum() > len(history.held_out)
    return np.isin(images.identities, history.held_out) & same_data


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
