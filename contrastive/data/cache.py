"""Decoding a source once, into a memory-mapped file that all processes on the machine share."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import torch
import xxhash
from filelock import FileLock

from contrastive.data.decode import UnreadableError, decode
from contrastive.data.source import Source

_FORMAT = 1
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
    """The source at `size`, from the cache if that is current.

    Where the pixels would take more than half of the free disk, they are decoded anew on each read.
    """
    folder = cache_folder() / "decoded" / f"{xxhash.xxh64_hexdigest(os.fsencode(source.origin))}-{size}"
    folder.mkdir(parents=True, exist_ok=True)
    index_file, pixel_file = (folder / f"{_FORMAT}-{source.stamp}.{suffix}" for suffix in ("json", "pixels"))
    shape = (len(source.entries), 3, size, size)
    with FileLock(folder.with_suffix(".lock")):
        if not index_file.exists():
            for outdated in folder.iterdir():
                outdated.unlink()
            fits = np.prod(shape) < shutil.disk_usage(folder).free / 2
            _build(source, size, index_file, pixel_file if fits else None, progress)
        index = json.loads(index_file.read_text())
        mapped = np.memmap(pixel_file, np.uint8, "r", shape=shape) if pixel_file.exists() else None

    def read(numbers: np.ndarray) -> np.ndarray:
        return decode_many(source, numbers.tolist(), size)[0] if mapped is None else np.asarray(mapped[numbers])

    return Decoded(np.array(index["identities"], np.uint64), dict(index["unreadable"]), read)


def decode_many(source: Source, numbers: Sequence[int], size: int) -> tuple[np.ndarray, list[int], dict[int, str]]:
    """Decode entries in threads: their pixels (n, 3, size, size), their identities, and the faults by number."""
    pixels = np.zeros((len(numbers), 3, size, size), np.uint8)
    identities, faults = [0] * len(numbers), {}
    # Tiny images spend their time in Python, where threads only queue for the interpreter.
    threads = torch.get_num_threads() if size > 32 else 1

    def work(first: int) -> None:
        for row in range(first, len(numbers), threads):
            try:
                pixels[row], identities[row] = decode(source.fetch(numbers[row]), size)
            except UnreadableError as error:
                faults[numbers[row]] = str(error)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return pixels, identities, faults


def _build(
    source: Source, size: int, index_file: Path, pixel_file: Path | None, progress: Callable[[float], None] | None
) -> None:
    """The index appears last and whole, so an interrupted build is never taken for a finished one."""
    identities: list[int] = []
    unreadable: dict[int, str] = {}
    with pixel_file.open("wb") if pixel_file else nullcontext() as file:
        for block in _blocks(len(source.entries)):
            pixels, found, faults = decode_many(source, block, size)
            identities += found
            unreadable |= faults
            if file:
                file.write(pixels.data)
            if progress:
                progress(block.stop / len(source.entries))
    unfinished = index_file.with_suffix(".unfinished")
    unfinished.write_text(json.dumps({"identities": identities, "unreadable": sorted(unreadable.items())}))
    unfinished.replace(index_file)


def _blocks(count: int) -> Iterator[range]:
    return (range(first, min(first + _BLOCK, count)) for first in range(0, count, _BLOCK))
