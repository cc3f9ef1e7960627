"""Decoding a source once, into memory-mapped files that all processes on the machine share.

An entry is a folder for one source, size and scaling. Its files have a row for each version of an image that has been
decoded, so a changed image adds one row. The index is written last, and rows that it does not list count for nothing.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from contrastive.console import progress_bar
from contrastive.data import cache_space
from contrastive.data.decode import THUMBNAIL, decode_many, reads_heic
from contrastive.data.input_spec import Scaling
from contrastive.data.readers.source import Source
from contrastive.errors import UserError
from contrastive.files import Output, read_arrays, reading, writing
from contrastive.hardware import machine_threads

_FORMAT = 4
_BLOCK = 256
_INDEX = "index.npz"

type Index = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class DecodedImages:
    """A source's images at one size. Arrays have an element for each of its entries.

    Attributes:
        content_hashes: A number that only exact duplicates share (uint64).
        bounds: What `bounds_of` gives (N, 3), or NaN for an 8-bit image.
        unreadable: Why an entry could not be decoded, by its index.
    """

    source: Source
    size: int
    scaling: Scaling
    folder: Path
    content_hashes: np.ndarray
    bounds: np.ndarray
    unreadable: dict[int, str]
    _rows: np.ndarray
    _mapped: dict[int, np.ndarray]

    def read(self, indices: np.ndarray, size: int) -> np.ndarray:
        """The uint8 pixels (n, 3, size, size) of some entries. Those of a size that is not stored are decoded now."""
        if size in self._mapped:
            return np.asarray(self._mapped[size][self._rows[indices]])
        return decode_many(self.source, indices.tolist(), size, self.scaling).pixels

    def cached(self, name: str, key: bytes, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that follows from the images, computed once for as long as `key` stays the same."""
        file, digest = self.folder / f"{name}.npz", xxhash.xxh3_128_hexdigest(key)
        with FileLock(self.folder.with_suffix(".lock")):
            with suppress(UserError, KeyError):
                return read_arrays(file)[digest]
            Output(file, overwrite=True).write_arrays({digest: (array := compute())})
            return array


def decode_cached(source: Source, size: int, scaling: Scaling) -> DecodedImages:
    """The source at `size` and as thumbnails. Only images that the cache lacks are decoded."""
    key = xxhash.xxh64_hexdigest(os.fsencode(source.origin) + repr((scaling, reads_heic(), THUMBNAIL)).encode())
    folder = cache_space.entries_folder() / f"{key}-{size}-{_FORMAT}"
    with writing(folder), FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        index = _read_index(folder)
        if not np.isin(source.versions, index["versions"]).all():
            index = _update(folder, index, source, size, scaling)
        order = np.argsort(index["versions"])
        rows = order[np.searchsorted(index["versions"], source.versions, sorter=order)]
        causes = dict(zip(index["unreadable"], index["causes"].tolist(), strict=True))
        unreadable = {int(n): causes[source.versions[n]] for n in np.isin(source.versions, list(causes)).nonzero()[0]}
        content_hashes, bounds = index["content_hashes"][rows], index["bounds"][rows]
        decoded = DecodedImages(
            source, size, scaling, folder, content_hashes, bounds, unreadable, rows, _map(folder, index)
        )
        cache_space.mark_in_use(folder, decoded)
        return decoded


def _empty_index(sizes: list[int]) -> Index:
    return {
        "sizes": np.array(sizes, int),
        "versions": np.empty(0, np.uint64),
        "content_hashes": np.empty(0, np.uint64),
        "bounds": np.empty((0, 3)),
        "unreadable": np.empty(0, np.uint64),
        "causes": np.empty(0, np.str_),
    }


def _read_index(folder: Path) -> Index:
    """The entry's index; an empty one if it is missing, or if it or a file of pixels has been damaged."""
    with suppress(UserError), reading(folder / _INDEX):
        _map(folder, index := read_arrays(folder / _INDEX))
        return index
    return _empty_index([])


def _pixel_file(folder: Path, size: int) -> Path:
    return folder / f"{size}.pixels"


def _map(folder: Path, index: Index) -> dict[int, np.ndarray]:
    return {
        size: np.memmap(_pixel_file(folder, size), np.uint8, "r", shape=(len(index["versions"]), 3, size, size))
        for size in index["sizes"].tolist()
    }


def _update(folder: Path, index: Index, source: Source, size: int, scaling: Scaling) -> Index:
    """Add the images that the index lacks."""
    sizes = _sizes_that_fit(folder, len(source.entries), size)
    current = np.isin(index["versions"], source.versions)
    if sizes != index["sizes"].tolist() or not current.any():
        for path in folder.iterdir():  # A process that has one mapped goes on reading it.
            path.unlink()
        index = _empty_index(sizes)
    elif current.mean() < 0.5:
        index = _compacted(folder, index, np.flatnonzero(current))
    versions, first = np.unique(source.versions, return_index=True)
    missing = np.sort(first[~np.isin(versions, index["versions"])])
    parts = [index]
    with ExitStack() as stack, progress_bar("Decoding") as advance:
        files = {each: stack.enter_context(_pixel_file(folder, each).open("ab")) for each in sizes}
        for each, file in files.items():
            file.truncate(len(index["versions"]) * 3 * each**2)
        for start in range(0, len(missing), _BLOCK):
            indices = missing[start : start + _BLOCK].tolist()
            block = decode_many(source, indices, size, scaling, machine_threads(), thumbnails=True)
            for each, file in files.items():
                file.write((block.pixels if each == size else block.thumbnails).data)
            new = {"versions": source.versions[indices], "content_hashes": block.content_hashes, "bounds": block.bounds}
            faults = {"unreadable": source.versions[[*block.faults]], "causes": np.array([*block.faults.values()], str)}
            parts.append(new | faults)
            advance((start + len(indices)) / len(missing))
    index |= {name: np.concatenate([part[name] for part in parts]) for name in index.keys() - {"sizes"}}
    Output(folder / _INDEX, overwrite=True).write_arrays(index)
    return index


def _sizes_that_fit(folder: Path, count: int, size: int) -> list[int]:
    """The sizes to store, thumbnails first, in at most half of the free disk. The rest are decoded on each read."""
    sizes = list(dict.fromkeys([THUMBNAIL, size]))
    needed = np.cumsum([count * 3 * each**2 for each in sizes])
    cache_space.make_room(int(needed[-1]), folder)
    room = (shutil.disk_usage(folder).free + cache_space.bytes_in(folder)) / 2
    return [each for each, total in zip(sizes, needed, strict=True) if total < room]


def _compacted(folder: Path, index: Index, kept: np.ndarray) -> Index:
    """Drop all rows but `kept`."""
    (folder / _INDEX).unlink()
    for size, pixels in _map(folder, index).items():
        with Output(_pixel_file(folder, size), overwrite=True).open() as file:
            for start in range(0, len(kept), _BLOCK):
                file.write(pixels[kept[start : start + _BLOCK]].tobytes())
    return index | {name: index[name][kept] for name in ("versions", "content_hashes", "bounds")}
