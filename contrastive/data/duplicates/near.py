"""Finding images that show the same picture: saved again, resized, flipped, turned, slightly cropped or brightened.

Each image's coarse pattern names a few candidates (`search`), which are aligned (`alignment`) and compared
pixel by pixel (`check`).
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from contrastive.data.duplicates.alignment import SIDE, cosines, filtered, grey
from contrastive.data.duplicates.check import FAINT, are_duplicates, are_same_blank
from contrastive.data.duplicates.search import Descriptors, earlier_neighbours

Read = Callable[[np.ndarray], np.ndarray]
Check = Callable[[np.ndarray, np.ndarray], np.ndarray]
Describe = Callable[[np.ndarray], Descriptors]

_BATCH = 256


def find_near_duplicates(read: Read, count: int) -> np.ndarray:
    """Sorted int64 pairs (K, 2), the lower index first, whose connected components are the sets of near duplicates.

    `read(indices)` gives the uint8 thumbnails (n, 3, SIDE, SIDE) of some of the `count` images. A pair that others
    already connect is mostly left out, so K is at most a small multiple of `count`. The images are taken in the order
    of their hashes, which makes the components independent of the order in which they are given.
    """
    if count < 2:
        return np.empty((0, 2), np.int64)
    hashes, faint = np.empty(count, np.uint64), np.empty(count, bool)
    for batch in _batches(np.arange(count)):
        pixels = read(batch)
        hashes[batch] = [xxhash.xxh64_intdigest(image.tobytes()) for image in pixels]
        faint[batch] = grey(pixels).std(axis=(1, 2)) < FAINT
    _, images, twins = np.unique(hashes, return_index=True, return_inverse=True)
    # The products are too small for BLAS to share out, so the threads take a batch each.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        groups = _Groups(count, pool)
        groups.join(np.column_stack([images[twins], np.arange(count)]))
        for oriented, least in (read, 0.77), (lambda indices: _standard_way_up(read(indices)), 0.9):
            groups.search(oriented, images, _pattern, least, are_duplicates)
            groups.search(oriented, images[faint[images]], _grain, 0.6, are_duplicates)
        groups.search(read, images[faint[images]], _colour, 0.999, are_same_blank)
    return np.unique(np.sort(np.concatenate(groups.pairs), axis=1), axis=0).astype(np.int64)


class _Groups:
    """The confirmed pairs, and the connected components that they form."""

    def __init__(self, count: int, pool: Executor) -> None:
        self._component: np.ndarray = np.arange(count)
        self._pool = pool
        self.pairs: list[np.ndarray] = []

    def search(self, read: Read, images: np.ndarray, describe: Describe, least: float, check: Check) -> None:
        """Join each of `images` to those of its neighbours, with a similarity of at least `least`, that pass `check`.

        A large cluster that spans many inverted lists may come out in pieces, so the search is repeated among the first
        members of the groups until their number stops falling.
        """
        while len(images) > 1:
            parts = self._pool.map(lambda batch: describe(read(batch)), _batches(images))
            descriptors = Descriptors.concatenate(list(parts))
            confirm = partial(_confirmed, read, check, images, descriptors)
            for neighbours in earlier_neighbours(descriptors, least, self._pool).T:
                rows = np.flatnonzero(
                    (neighbours >= 0) & (self._component[images] != self._component[images[neighbours]])
                )
                if len(rows):
                    candidates = np.column_stack([rows, neighbours[rows]])
                    self.join(np.concatenate(list(self._pool.map(confirm, _batches(candidates)))))
            groups, firsts = np.unique(self._component[images], return_index=True)
            if len(groups) == len(images):
                return
            images = images[np.sort(firsts[np.bincount(self._component)[groups] > 1])]

    def join(self, pairs: np.ndarray) -> None:
        """Record pairs (K, 2) and merge their components."""
        self.pairs.append(pairs[pairs[:, 0] != pairs[:, 1]])
        self._component = components(len(self._component), self._component[pairs])[self._component]


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, its connected component under the edges `pairs` (K, 2)."""
    return connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)), directed=False)[1]


def _confirmed(
    read: Read, check: Check, images: np.ndarray, descriptors: Descriptors, candidates: np.ndarray
) -> np.ndarray:
    """The pairs of `images` that pass `check`, among `candidates` (n, 2), which are positions in `images`."""
    pairs, mirrored = images[candidates], descriptors[candidates[:, 0]].opposed(descriptors[candidates[:, 1]])
    first, second = read(pairs[:, 0]), np.array(read(pairs[:, 1]))
    second[mirrored] = second[mirrored, :, :, ::-1]
    return pairs[check(first, second)]


def _standard_way_up(pixels: np.ndarray) -> np.ndarray:
    """Each image turned so that its brightness falls most steeply from top to bottom.

    Images that differ by quarter turns and flips then differ by a mirror at most, unless two directions nearly tie.
    """
    luma, slope = grey(pixels), cosines(SIDE)[1]
    down, across = luma.sum(axis=2) @ slope, luma.sum(axis=1) @ slope
    sideways, turned = np.abs(across) > np.abs(down), np.array(pixels)
    turned[sideways] = turned[sideways].swapaxes(2, 3)
    rising = np.where(sideways, across, down) < 0
    turned[rising] = turned[rising, :, ::-1]
    return turned


def _pattern(pixels: np.ndarray) -> Descriptors:
    """The 64 lowest frequencies, which a small crop barely moves, boosted to offset their fall in photographs."""
    spectrum, frequency, odd = _spectrum(pixels, 64)
    return Descriptors.normalised(spectrum * frequency, odd)


def _grain(pixels: np.ndarray) -> Descriptors:
    """For faint images, whose low frequencies are too weak to go by: many more, all counted alike, and the hue."""
    spectrum, _, odd = _spectrum(pixels, 256)
    spectrum /= np.sqrt(spectrum**2 + 0.5)
    spectrum /= np.linalg.norm(spectrum, axis=1, keepdims=True).clip(min=1e-6)
    means = pixels.mean(axis=(2, 3), dtype=np.float32) + 1
    hue = _on_circles(20 * means / means.sum(axis=1, keepdims=True)) / np.sqrt(np.float32(3))
    return Descriptors.normalised(np.hstack([spectrum, hue]), np.pad(odd, (0, hue.shape[1])))


def _colour(pixels: np.ndarray) -> Descriptors:
    """The mean colour, and the grain's strength, so that blank images find each other among sea tiles."""
    spread = grey(pixels).std(axis=(1, 2))
    angles = np.column_stack([pixels.mean(axis=(2, 3), dtype=np.float32), 8 * spread]) / 128
    return Descriptors.normalised(_on_circles(angles), np.zeros(2 * angles.shape[1], bool))


def _on_circles(angles: np.ndarray) -> np.ndarray:
    """Vectors (n, 2 × D) of one length, whose products fall with the distance between the angles (n, D)."""
    return np.hstack([np.cos(angles), np.sin(angles)])


def _spectrum(pixels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lowest cosine coefficients (n, count) of the luma, their frequencies, and which a mirror negates (count,).

    A window fades out the borders, which crops change most.
    """
    down, across = np.divmod(np.arange(SIDE * SIDE), SIDE)
    frequency = np.hypot(down, across, dtype=np.float32)
    lowest = np.argsort(frequency, kind="stable")[1 : count + 1]
    window = np.sin(np.pi * (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE) ** 0.7
    luma, basis = grey(pixels), cosines(SIDE) * window
    luma -= (luma @ window @ window / window.sum() ** 2)[:, None, None]
    spectrum = filtered(luma, basis, basis).reshape(len(pixels), -1)
    return spectrum[:, lowest], frequency[lowest], across[lowest] % 2 == 1


def _batches(indices: np.ndarray) -> Iterator[np.ndarray]:
    return (indices[start : start + _BATCH] for start in range(0, len(indices), _BATCH))
