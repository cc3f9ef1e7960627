"""Decoding a source once, into a memory-mapped file that all processes on the machine share."""

import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from filelock import FileLock

from contrastive.data.decode import decode_many, reads_heic
from contrastive.data.source import Source

_FORMAT = 2
_BLOCK = 256


@dataclass(frozen=True)
class Decoded:
    """A source's images at one size.

    Attributes:
        identities: For each entry, a number that only exact copies share (uint64).
        unreadable: Why an entry could not be decoded, by its number.
        read: The uint8 pixels (n, 3, size, size) of some entries' numbers.
    """

    identities: np.ndarray
    unreadable: dict[int, str]
    read: Callable[[np.ndarray], np.ndarray]


def cache_folder() -> Path:
    """Where decoded images and downloads are kept."""
    return Path(os.environ.get("CONTRASTIVE_CACHE") or platformdirs.user_cache_dir("robust-contrastive"))


def decode_once(source: Source, size: int, progress: Callable[[float], None] | None = None) -> Decoded:
    """The source at `size`, from the cache if that is current. Only images that it lacks are decoded.

    Where the pixels would take more than half of the free disk, they are decoded anew on each read.
    """
    folder = cache_folder() / "decoded" / f"{xxhash.xxh64_hexdigest(os.fsencode(source.origin))}-{size}-{_FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    index_file = folder / f"{source.stamp}{'-heic' * reads_heic()}.npz"
    with FileLock(folder.with_suffix(".lock")):
        if not index_file.exists():
            _build(source, size, index_file, progress)
        index, mapped = _open(index_file, size)

    def read(numbers: np.ndarray) -> np.ndarray:
        return decode_many(source, numbers.tolist(), size)[0] if mapped is None else np.asarray(mapped[numbers])

    return Decoded(
        index["identities"], dict(zip(index["unreadable"].tolist(), index["causes"].tolist(), strict=True)), read
    )


def _open(index_file: Path, size: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    with np.load(index_file) as arrays:
        index = dict(arrays)
    pixel_file, shape = index_file.with_suffix(".pixels"), (len(index["versions"]), 3, size, size)
    return index, np.memmap(pixel_file, np.uint8, "r", shape=shape) if pixel_file.exists() else None


def _build(source: Source, size: int, index_file: Path, progress: Callable[[float], None] | None) -> None:
    """The index appears last and whole, so an interrupted build is never taken for a finished one."""
    folder, count = index_file.parent, len(source.entries)
    earlier = next(folder.glob("*.npz"), None)
    index, old_pixels = _open(earlier, size) if earlier else ({}, None)
    rows: dict[int, int] = {}
    if old_pixels is not None:
        readable = np.delete(np.arange(len(old_pixels)), index["unreadable"])
        rows = dict(zip(index["versions"][readable].tolist(), readable.tolist(), strict=True))
    _keep_only(folder, earlier)
    fits = count * 3 * size**2 < shutil.disk_usage(folder).free / 2
    identities = np.zeros(count, np.uint64)
    unreadable: dict[int, str] = {}
    with index_file.with_suffix(".pixels").open("wb") if fits else nullcontext() as file:
        for first in range(0, count, _BLOCK):
            numbers = np.arange(first, min(first + _BLOCK, count))
            old = np.array([rows.get(version, -1) for version in source.versions[numbers].tolist()])
            pixels, new = np.empty((len(numbers), 3, size, size), np.uint8), old < 0
            pixels[new], identities[numbers[new]], faults = decode_many(source, numbers[new].tolist(), size)
            if old_pixels is not None:
                pixels[~new], identities[numbers[~new]] = old_pixels[old[~new]], index["identities"][old[~new]]
            unreadable |= faults
            if file:
                file.write(pixels.data)
            if progress:
                progress((numbers[-1] + 1) / count)
    del old_pixels
    unfinished = index_file.with_suffix(".unfinished")
    with unfinished.open("wb") as file:
        faulty, causes = np.array(list(unreadable), np.int64), np.array(list(unreadable.values()), np.str_)
        np.savez(file, versions=source.versions, identities=identities, unreadable=faulty, causes=causes)
    unfinished.replace(index_file)
    _keep_only(folder, index_file)


def _keep_only(folder: Path, index_file: Path | None) -> None:
    """Delete all other builds, their indexes first. A process that has one mapped goes on reading it."""
    for file in sorted(folder.iterdir()):
        if not (index_file and file.stem == index_file.stem):
            file.unlink()
