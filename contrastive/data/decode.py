"""From an image file to an upright, square, 8-bit RGB array."""

import io
import statistics
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image, ImageOps, UnidentifiedImageError

from contrastive.data.source import Source

# Pillow's readers raise all of these on damaged files.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


class UnreadableError(Exception):
    """The file is no image that can be decoded."""


def decode(item: Path | Image.Image, size: int) -> tuple[np.ndarray, int]:
    """The whole picture, resized to (3, size, size), and a number that only its exact copies share.

    That identity does not depend on `size`. It hashes the pixels, or the file of a JPEG, whose pixels are
    decoded only at the scale that is needed.
    """
    try:
        content = item.read_bytes() if isinstance(item, Path) else b""
        image = Image.open(io.BytesIO(content)) if isinstance(item, Path) else item
        is_jpeg = bool(content) and image.draft(None, (2 * size, 2 * size)) is not None
        image = _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError as error:
        raise UnreadableError("not an image in a known format") from error
    except _DAMAGE as error:
        raise UnreadableError(str(error)) from error
    identity = xxhash.xxh64_intdigest(content if is_jpeg else image.tobytes())
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)).transpose(2, 0, 1), identity


def native_size(source: Source) -> int:
    """The median short side of a sample of the images, read from their headers."""
    sides = []
    for number in range(0, len(source.entries), max(1, len(source.entries) // 64)):
        item = source.fetch(number)
        with suppress(*_DAMAGE), Image.open(item) if isinstance(item, Path) else item.copy() as image:
            sides.append(min(image.size))
    return statistics.median_low(sides or [32])


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
        image = Image.fromarray(_to_8_bits(np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)))
    if image.has_transparency_data:  # Whatever colour lies under transparent pixels was never meant to be seen.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the narrowest usual range that holds the values, so 12-bit data in a 16-bit file is not black."""
    values = values - min(values.min(), 0)
    peak = float(values.max())
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)
    return (values * (255 / white)).round().astype(np.uint8)
