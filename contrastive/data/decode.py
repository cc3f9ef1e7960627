"""From an image file to an upright, square, 8-bit RGB array."""

import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from PIL import Image, UnidentifiedImageError

from contrastive.data.bit_depth import deep_values, to_rgb
from contrastive.data.duplicates.alignment import SIDE
from contrastive.data.input_spec import NO_BOUNDS, Scaling, bounds_of
from contrastive.data.readers.source import Source
from contrastive.errors import UserError

MAX_PIXELS = 500_000_000
"""Above any camera: phones reach 200 megapixels, and pixel-shift composites 400."""
THUMBNAIL = SIDE
"""The side at which images are compared, to find near duplicates."""
_PIXELS_AT_ONCE = 200_000_000
"""What all threads together may hold decoded, at about 10 bytes each."""
_UNKNOWN = Scaling()

# Pillow refuses, from the header, twice the number at which it warns.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
with suppress(ImportError):
    from pillow_heif import register_heif_opener

    register_heif_opener()

# Pillow's readers raise all of these on damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


class UnreadableError(Exception):
    """The file is no image that can be decoded."""


class _TooLargeError(Exception):
    """The image needs more memory than one of many threads may take. The argument is its number of pixels."""


class DecodedImage(NamedTuple):
    """A whole picture, resized to (3, size, size).

    Attributes:
        content_hash: Shared only by its exact duplicates, at any size and scaling. It hashes the pixels, or the file
            of a JPEG, whose pixels are decoded only at the scale that is needed.
        bounds: What `bounds_of` gives, if it has more than 8 bits.
        thumbnail: If asked for, its pixels at `THUMBNAIL` px.
    """

    pixels: np.ndarray
    content_hash: int
    bounds: tuple[float, float, float]
    thumbnail: np.ndarray | None


class DecodedBlock(NamedTuple):
    """The fields of n `DecodedImage` as arrays, and why some could not be decoded, by their entries' indices."""

    pixels: np.ndarray
    content_hashes: np.ndarray
    bounds: np.ndarray
    thumbnails: np.ndarray
    faults: dict[int, str]


def decode(
    item: Path | Image.Image,
    size: int,
    scaling: Scaling = _UNKNOWN,
    thumbnail: bool = False,
    most_pixels: float = math.inf,
) -> DecodedImage:
    try:
        with _opened(item) as opened:
            content, width = None, opened.width
            if isinstance(item, Path) and opened.format in ("JPEG", "MPO"):
                opened.draft(None, (2 * size, 2 * size))
                content = item.read_bytes()
            if opened.width * opened.height > most_pixels:
                raise _TooLargeError(opened.width * opened.height)
            # A thumbnail must not depend on `size`, as it would on the scale that a JPEG is decoded at.
            shrinks_further = min(opened.size) >= 4 * THUMBNAIL and opened.width > math.ceil(width / 8)
            other_scale = content and (size < THUMBNAIL or shrinks_further)
            image, values = to_rgb(opened, scaling)
            pixels, small = _resized(image, size), None
            if thumbnail and size != THUMBNAIL:
                small = decode(item, THUMBNAIL).pixels if other_scale else _resized(image, THUMBNAIL)
            raw = values.tobytes() if values is not None and not scaling.per_image else content or image.tobytes()
    except _DAMAGE as error:
        raise UnreadableError(_cause(error, item)) from error
    bounds = NO_BOUNDS if values is None else bounds_of(values)
    return DecodedImage(pixels, xxhash.xxh64_intdigest(raw), bounds, pixels if size == THUMBNAIL else small)


def _opened(item: Path | Image.Image) -> AbstractContextManager[Image.Image]:
    return Image.open(item) if isinstance(item, Path) else nullcontext(item)


def _resized(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)).transpose(2, 0, 1)


def whole_picture(file: Path, longest_side: int) -> tuple[Image.Image, tuple[float, float]]:
    """An upright RGB picture in its own shape, shrunk if need be, and by how much across and down."""
    try:
        with Image.open(file) as opened:
            values = deep_values(opened)
        with Image.open(file) as opened:
            picture, _ = to_rgb(opened, _UNKNOWN if values is None else _UNKNOWN.fitted(np.array([bounds_of(values)])))
            shrink = max(1, max(picture.size) / longest_side)
            width, height = (max(1, round(side / shrink)) for side in picture.size)
            return picture.resize((width, height), reducing_gap=2), (picture.width / width, picture.height / height)
    except _DAMAGE as error:
        raise UserError(f"cannot read {file}: {_cause(error, file)}") from error


def decode_many(
    source: Source,
    indices: Sequence[int],
    size: int,
    scaling: Scaling,
    threads: int | None = None,
    thumbnails: bool = False,
) -> DecodedBlock:
    """Decode entries in threads. Large images wait until the others are done, and then share fewer threads."""
    count, side = len(indices), THUMBNAIL if thumbnails else 0
    pixels, small = (np.zeros((count, 3, each, each), np.uint8) for each in (size, side))
    block = DecodedBlock(pixels, np.zeros(count, np.uint64), np.full((count, 3), np.nan), small, {})
    items = [source.fetch(index) for index in indices]  # A user's Dataset need not be safe in threads.
    large: dict[int, int] = {}

    def work(rows: Sequence[int], most_pixels: float) -> None:
        for row in rows:
            try:
                image = decode(items[row], size, scaling, thumbnails, most_pixels)
                block.pixels[row], block.content_hashes[row], block.bounds[row] = image[:3]
                block.thumbnails[row] = image.thumbnail if thumbnails else 0
            except UnreadableError as error:
                block.faults[indices[row]] = str(error)
            except _TooLargeError as error:
                large[row] = error.args[0]

    def share(rows: Sequence[int], threads: int) -> None:
        if threads <= 1:  # The allocator keeps freed memory for each thread, so the largest all go to this one.
            return work(rows, math.inf)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda first: work(rows[first::threads], _PIXELS_AT_ONCE / threads), range(threads)))

    # Tiny images spend their time in Python, where threads only queue for the interpreter.
    share(range(count), (threads or torch.get_num_threads()) if size > 32 else 1)
    if large:
        share(sorted(large), _PIXELS_AT_ONCE // max(large.values()))
    return block


def skipped_files(source: Source, unreadable: dict[int, str]) -> list[str]:
    """Lines that name the unreadable files. Raises if they are most of the source."""
    faults = [f"{source.entries[index].name} ({why})" for index, why in sorted(unreadable.items())]
    if len(faults) > len(source.entries) / 2:
        raise UserError(f"{len(faults)} of {len(source.entries)} files in {source.origin} are unreadable: {faults[0]}")
    title = f"Skipped {len(faults):,} unreadable {'files' if len(faults) > 1 else 'file'}:"
    return [title, *(f"  {fault}" for fault in faults)] if faults else []


def native_size(source: Source) -> int:
    """The median short side of a sample of the images, read from their headers."""
    return statistics.median_low(_sampled(source, lambda image: min(image.size)) or [32])


def sampled_bounds(source: Source) -> np.ndarray:
    """`bounds_of` (n, 3) of those in a sample of the images that have more than 8 bits."""
    found = _sampled(source, lambda image: NO_BOUNDS if (values := deep_values(image)) is None else bounds_of(values))
    return np.array(found, float).reshape(-1, 3)


def _sampled[T](source: Source, measure: Callable[[Image.Image], T]) -> list[T]:
    results = []
    for index in range(0, len(source.entries), max(1, len(source.entries) // 64)):
        with suppress(*_DAMAGE), _opened(source.fetch(index)) as image:
            results.append(measure(image))
    return results


def reads_heic() -> bool:
    return "HEIF" in Image.OPEN


def _cause(error: Exception, item: Path | Image.Image) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        lacks_extra = str(item).lower().endswith((".heic", ".heif")) and not reads_heic()
        return "HEIC needs the extra robust-contrastive[heic]" if lacks_extra else "not an image in a known format"
    return getattr(error, "strerror", None) or " ".join(str(error).split())
