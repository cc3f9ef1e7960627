"""Approximate nearest neighbours among descriptors, whichever way round their images are."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

NEIGHBOURS = 3
_EXHAUSTIVE = 4096
"""Up to this many descriptors share one list. No query is compared with many more of any list."""
_LIST_LENGTH = 256
_MAX_LISTS = 2048
_PROBES = 16
_BLOCK = 256


@dataclass(frozen=True)
class Descriptors:
    """Unit vectors in two parts: mirroring an image keeps `even` (N, E) and negates `odd` (N, O)."""

    even: np.ndarray
    odd: np.ndarray

    @classmethod
    def normalised(cls, vectors: np.ndarray, odd: np.ndarray) -> Self:
        """From `vectors` (N, D) of any length, and the mask (D,) of the columns that a mirror negates."""
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
        return cls(vectors.compress(~odd, axis=1), vectors.compress(odd, axis=1))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(np.concatenate([part.even for part in parts]), np.concatenate([part.odd for part in parts]))

    def __len__(self) -> int:
        return len(self.even)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.even[rows], self.odd[rows])

    def similarities(self, others: Self) -> np.ndarray:
        """The cosines (N, M), each for the better of the two orientations."""
        result = self.odd @ others.odd.T
        np.abs(result, out=result)
        result += self.even @ others.even.T
        return result

    def opposed(self, others: Self) -> np.ndarray:
        """Whether each row fits the same row of `others` better when mirrored (N,)."""
        return np.einsum("nd,nd->n", self.odd, others.odd) < 0


def earlier_neighbours(descriptors: Descriptors, least: float, pool: Executor) -> np.ndarray:
    """The most similar earlier rows of each row (N, NEIGHBOURS), best first; -1 where none reaches `least`.

    Looking only backwards links a cluster of any size into a tree. Plain nearest neighbours would leave islands.
    """
    count = len(descriptors)
    probes = _nearest_lists(descriptors, pool)
    lists = int(probes.max()) + 1
    found = np.full((count, NEIGHBOURS), -1)
    scores = np.full((count, NEIGHBOURS), least, np.float32)

    def search(members: np.ndarray, stored: Descriptors, queries: np.ndarray) -> None:
        """Writes only the rows `queries`, so the blocks of one list can be searched at once."""
        first, last = np.searchsorted(members, queries[[0, -1]])
        if last == 0:
            return
        window = slice(max(0, first - _EXHAUSTIVE), last)
        similarities = descriptors[queries].similarities(stored[window])
        np.copyto(similarities[:, first - window.start :], -1, where=members[first:last] >= queries[:, None])
        improved = similarities.max(axis=1) > scores[queries, -1]
        queries = queries[improved]
        columns, values = _largest(similarities[improved], NEIGHBOURS)
        best, scores[queries] = _largest(np.hstack([scores[queries], values]), NEIGHBOURS)
        found[queries] = np.take_along_axis(np.hstack([found[queries], members[window][columns]]), best, axis=1)

    for members, visitors in zip(_rows_by_list(probes[:, :1], lists), _rows_by_list(probes, lists), strict=True):
        blocks = (visitors[start : start + _BLOCK] for start in range(0, len(visitors), _BLOCK))
        list(pool.map(partial(search, members, descriptors[members]), blocks))
    return found


def _nearest_lists(descriptors: Descriptors, pool: Executor) -> np.ndarray:
    """The inverted lists (N, probes) that each row searches. It is stored in the first."""
    if len(descriptors) <= _EXHAUSTIVE:
        return np.zeros((len(descriptors), 1), np.int64)
    lists = min(len(descriptors) // _LIST_LENGTH, _MAX_LISTS)
    return _nearest(descriptors, _centroids(descriptors[: 32 * lists], lists, pool), _PROBES, pool)


def _centroids(sample: Descriptors, count: int, pool: Executor) -> Descriptors:
    """Spherical k-means, in which each row is first mirrored to suit its centroid."""
    centroids = sample[:count]
    for _ in range(4):
        nearest = _nearest(sample, centroids, 1, pool)[:, 0]
        even, odd = centroids.even.copy(), centroids.odd.copy()
        np.add.at(even, nearest, sample.even)
        np.add.at(odd, nearest, np.where(sample.opposed(centroids[nearest])[:, None], -sample.odd, sample.odd))
        length = np.linalg.norm(np.hstack([even, odd]), axis=1, keepdims=True).clip(min=1e-6)
        centroids = Descriptors(even / length, odd / length)
    return centroids


def _nearest(descriptors: Descriptors, centroids: Descriptors, count: int, pool: Executor) -> np.ndarray:
    blocks = (descriptors[start : start + _BLOCK] for start in range(0, len(descriptors), _BLOCK))
    return np.concatenate(list(pool.map(lambda block: _largest(block.similarities(centroids), count)[0], blocks)))


def _rows_by_list(lists: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` lists, the rising numbers of the rows of `lists` (N, K) that name it."""
    rows = np.argsort(lists.astype(np.int16), axis=None, kind="stable") // lists.shape[1]
    return np.split(rows, np.bincount(lists.ravel(), minlength=count).cumsum()[:-1])


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values (N, count) of each row's largest entries, which are overwritten.

    For so few, repeated maxima are faster than a partition, and they break ties by position.
    """
    rows = np.arange(len(values))
    columns, largest = np.empty((len(values), count), np.int64), np.empty((len(values), count), np.float32)
    for place in range(count):
        columns[:, place] = column = values.argmax(axis=1)
        largest[:, place] = values[rows, column]
        values[rows, column] = -np.inf
    return columns, largest
