"""From a picture of any bit depth and colour mode to 8-bit RGB."""

import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_rgb(image: Image.Image) -> Image.Image:
    """An opened picture, upright and on white."""
    low_bytes = _low_bytes(image)
    image = ImageOps.exif_transpose(image)
    if low_bytes is not None:
        pixels = np.array(image)
        pixels[..., :3] = _to_8_bits(256 * pixels[..., :3].astype(np.float32) + low_bytes[..., :3])
        image = Image.fromarray(pixels) if "transparency" not in image.info else _keyed(image, low_bytes, pixels)
    elif image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        grey = _to_8_bits(values)
        grey[values == image.info.get("transparency", np.nan)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:  # Whatever colour lies under transparent pixels was never meant to be seen.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _low_bytes(image: Image.Image) -> np.ndarray | None:
    """Of 16-bit colour, Pillow keeps the high bytes, in which 12-bit data is black. The other order gives the rest."""
    tiles, file = getattr(image, "tile", []), getattr(image, "filename", "")
    modes = [tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args for tile in tiles]
    if not (file and modes and (deep := _DEEP_COLOUR.fullmatch(str(modes[0])))):
        return None
    mode = deep[1] + _OTHER_ORDER[deep[2]]
    with Image.open(Path(file)) as again:
        again.tile = [t._replace(args=(mode, *t.args[1:]) if isinstance(t.args, tuple) else mode) for t in tiles]
        return np.asarray(ImageOps.exif_transpose(again))


def _keyed(image: Image.Image, low_bytes: np.ndarray, pixels: np.ndarray) -> Image.Image:
    """Whiten the pixels that have a 16-bit PNG's one transparent colour."""
    pixels[(256 * np.asarray(image, np.uint16) + low_bytes == image.info["transparency"]).all(axis=2)] = 255
    return Image.fromarray(pixels)


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the narrowest usual range that holds the values, so 12-bit data in a 16-bit file is not black."""
    values = values - min(values.min(), 0)
    peak = float(values.max())
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)
    return (values * (255 / white)).round().astype(np.uint8)
