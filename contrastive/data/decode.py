"""From an image file to an upright, square, 8-bit RGB array."""

import statistics
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image, UnidentifiedImageError

from contrastive.data.depth import to_rgb
from contrastive.data.source import Source
from contrastive.errors import UserError

MAX_PIXELS = 500_000_000
"""Above any camera: phones reach 200 megapixels, and pixel-shift composites 400."""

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


def decode(item: Path | Image.Image, size: int) -> tuple[np.ndarray, int]:
    """The whole picture, resized to (3, size, size), and a number that only its exact copies share.

    That identity does not depend on `size`. It hashes the pixels, or the file of a JPEG, whose pixels are
    decoded only at the scale that is needed.
    """
    try:
        with Image.open(item) if isinstance(item, Path) else nullcontext(item) as opened:
            content = None
            if isinstance(item, Path) and opened.format in ("JPEG", "MPO"):
                opened.draft(None, (2 * size, 2 * size))
                content = item.read_bytes()
            image = to_rgb(opened)
    except _DAMAGE as error:
        raise UnreadableError(_cause(error, item)) from error
    identity = xxhash.xxh64_intdigest(content or image.tobytes())
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)).transpose(2, 0, 1), identity


def whole_picture(file: Path, longest_side: int) -> tuple[Image.Image, tuple[float, float]]:
    """An upright RGB picture in its own shape, shrunk if need be, and by how much across and down."""
    try:
        with Image.open(file) as opened:
            picture = to_rgb(opened)
    except _DAMAGE as error:
        raise UserError(f"cannot read {file}: {_cause(error, file)}") from error
    width, height = picture.size
    picture.thumbnail((longest_side, longest_side))
    return picture, (width / picture.width, height / picture.height)


def decode_many(source: Source, numbers: Sequence[int], size: int) -> tuple[np.ndarray, list[int], dict[int, str]]:
    """Decode entries in threads: their pixels (n, 3, size, size), their identities, and the faults by number."""
    pixels = np.zeros((len(numbers), 3, size, size), np.uint8)
    identities, faults = [0] * len(numbers), {}
    items = [source.fetch(number) for number in numbers]  # A user's Dataset need not be safe in threads.
    # Tiny images spend their time in Python, where threads only queue for the interpreter.
    threads = torch.get_num_threads() if size > 32 else 1

    def work(first: int) -> None:
        for row in range(first, len(numbers), threads):
            try:
                pixels[row], identities[row] = decode(items[row], size)
            except UnreadableError as error:
                faults[numbers[row]] = str(error)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return pixels, identities, faults


def skipping(source: Source, unreadable: dict[int, str]) -> list[str]:
    """Lines that name the unreadable files. Raises if they are most of the source."""
    faults = [f"{source.entries[number].name} ({why})" for number, why in sorted(unreadable.items())]
    if len(faults) > len(source.entries) / 2:
        raise UserError(f"{len(faults)} of {len(source.entries)} files in {source.origin} are unreadable: {faults[0]}")
    title = f"Skipped {len(faults):,} unreadable file{'s' * (len(faults) > 1)}:"
    return [title, *(f"  {fault}" for fault in faults)] if faults else []


def native_size(source: Source) -> int:
    """The median short side of a sample of the images, read from their headers."""
    sides = []
    for number in range(0, len(source.entries), max(1, len(source.entries) // 64)):
        item = source.fetch(number)
        with suppress(*_DAMAGE), Image.open(item) if isinstance(item, Path) else nullcontext(item) as image:
            sides.append(min(image.size))
    return statistics.median_low(sides or [32])


def reads_heic() -> bool:
    return "HEIF" in Image.OPEN


def _cause(error: Exception, item: Path | Image.Image) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        lacks_extra = str(item).lower().endswith((".heic", ".heif")) and not reads_heic()
        return "HEIC needs the extra robust-contrastive[heic]" if lacks_extra else "not an image in a known format"
    return getattr(error, "strerror", None) or " ".join(str(error).split())
