"""Which images of a data set show the same picture, and which must stay on one side of a split."""

import numpy as np

from contrastive.data.cache import DecodedImages
from contrastive.data.decode import THUMBNAIL
from contrastive.data.duplicates.near import components, find_near_duplicates
from contrastive.data.readers.rgbd import read_extra_channels

_METHOD = b"2"
"""Change it with the way that near duplicates are found, so that cached pairs are not used."""


def duplicate_pairs(decoded: DecodedImages, entries: np.ndarray, content_hashes: np.ndarray) -> np.ndarray:
    """Pairs (K, 2) of positions in `entries` that link all exact and near duplicates.

    Images with the same RGB and different extra channels are no duplicates.
    """
    distinct, first, inverse = np.unique(content_hashes, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[inverse] != np.arange(len(entries)))
    near = decoded.cached(
        "near-copies",
        _METHOD + distinct.tobytes(),
        lambda: find_near_duplicates(lambda positions: decoded.read(entries[first[positions]], THUMBNAIL), len(first)),
    )
    near = first[near]
    if decoded.source.channel_files:
        near = near[np.array([_have_like_extra_channels(decoded, entries[pair]) for pair in near], bool)]
    return np.concatenate([np.column_stack([first[inverse[repeats]], repeats]), near])


def duplicates_among(
    ours: DecodedImages, queries: np.ndarray, theirs: DecodedImages, originals: np.ndarray
) -> np.ndarray:
    """For each of the entries `queries`, whether it is a near duplicate of one of another data set's `originals`."""
    entries, first = np.concatenate([queries, originals]), len(queries)

    def read(positions: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(positions), 3, THUMBNAIL, THUMBNAIL), np.uint8)
        for decoded, chosen in (ours, positions < first), (theirs, positions >= first):
            pixels[chosen] = decoded.read(entries[positions[chosen]], THUMBNAIL)
        return pixels

    groups = components(len(entries), find_near_duplicates(read, len(entries)))
    return np.isin(groups[:first], groups[first:])


def _have_like_extra_channels(decoded: DecodedImages, pair: np.ndarray) -> bool:
    """Whether two images' extra channels, in any orientation, differ by under half of their own variation."""
    first, second = np.asarray(read_extra_channels(decoded.source, pair, THUMBNAIL))
    turned = [np.rot90(side, turns, (-2, -1)) for side in (second, second[..., ::-1]) for turns in range(4)]
    return bool(min(np.std(first - each) for each in turned) <= 0.5 * min(first.std(), second.std()))


def linked(content_hashes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each image, the least hash among those that any chain of `pairs` (K, 2) links it to."""
    component = components(len(content_hashes), pairs)
    least = np.full(len(component), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, component, content_hashes)
    return least[component]


def group_pairs(groups: list[str | None]) -> np.ndarray:
    """Pairs (K, 2) that link each image to the first of its group."""
    first: dict[str, int] = {}
    return np.array([(first.setdefault(group, n), n) for n, group in enumerate(groups) if group], int).reshape(-1, 2)
