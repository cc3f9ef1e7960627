"""Which images of a data set show the same picture, and which must stay on one side of a split."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from contrastive.data.cache import Decoded
from contrastive.data.decode import THUMBNAIL
from contrastive.data.near_copies import find_near_copies
from contrastive.data.rgbd import read_depth

_METHOD = b"2"
"""Change it with the way that near copies are found, so that cached pairs are not used."""


def copy_pairs(decoded: Decoded, entries: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """Pairs (K, 2) of positions in `entries` that link all exact and near copies.

    Images whose colour is the same and whose `identities` are not, as their depth differs, are no copies.
    """
    distinct, first, inverse = np.unique(identities, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[inverse] != np.arange(len(entries)))
    near = decoded.remembered(
        "near-copies",
        _METHOD + distinct.tobytes(),
        lambda: find_near_copies(lambda positions: decoded.read(entries[first[positions]], THUMBNAIL), len(first)),
    )
    near = first[near]
    if decoded.source.depth_files:
        near = near[np.array([_have_like_depth(decoded, entries[pair]) for pair in near], bool)]
    return np.concatenate([np.column_stack([first[inverse[repeats]], repeats]), near])


class Thumbnails(NamedTuple):
    """A number of images, which `read` gives by position as uint8 (n, 3, THUMBNAIL, THUMBNAIL)."""

    read: Callable[[np.ndarray], np.ndarray]
    images: int


def copied_from(queries: Thumbnails, originals: Thumbnails) -> np.ndarray:
    """For each of `queries`, whether it is a near copy of one of `originals`, which are of another data set."""

    def read(positions: np.ndarray) -> np.ndarray:
        pixels, own = np.empty((len(positions), 3, THUMBNAIL, THUMBNAIL), np.uint8), positions < queries.images
        pixels[own], pixels[~own] = queries.read(positions[own]), originals.read(positions[~own] - queries.images)
        return pixels

    count = queries.images + originals.images
    groups = linked(np.arange(count, dtype=np.uint64), find_near_copies(read, count))
    return np.isin(groups[: queries.images], groups[queries.images :])


def _have_like_depth(decoded: Decoded, pair: np.ndarray) -> bool:
    """Whether two depth maps, in any orientation, differ by under half of their own variation."""
    first, second = read_depth(decoded.source, pair, THUMBNAIL)[0].numpy()
    turned = [np.rot90(side, turns, (-2, -1)) for side in (second, second[..., ::-1]) for turns in range(4)]
    return bool(min(np.std(first - each) for each in turned) <= 0.5 * min(first.std(), second.std()))


def linked(identities: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each image, the least identity among those that any chain of `pairs` (K, 2) links it to."""
    count = len(identities)
    components, component = connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)), False)
    least = np.full(components, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, component, identities)
    return least[component]


def group_pairs(groups: list[str | None]) -> np.ndarray:
    """Pairs (K, 2) that link each image to the first of its group."""
    first: dict[str, int] = {}
    return np.array([(first.setdefault(group, n), n) for n, group in enumerate(groups) if group], int).reshape(-1, 2)
