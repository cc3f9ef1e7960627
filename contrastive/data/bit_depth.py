"""From a picture of any bit depth and colour mode to 8-bit RGB."""

import re
import sys
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from contrastive.data.input_spec import Scaling

_NEARLY_WHITE = 224
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_rgb(image: Image.Image, scaling: Scaling) -> tuple[Image.Image, np.ndarray | None]:
    """An opened picture, upright and opaque; and its `deep_values`."""
    values = deep_values(image)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Otherwise it would be copied for nothing.
        image = ImageOps.exif_transpose(image)
    if values is not None:
        image = _scaled(image, values, scaling)
    if image.has_transparency_data:  # Whatever colour lies under transparent pixels was never meant to be seen.
        image = image.convert("RGBA")
        background = "black" if _is_white_on_transparent(image) and not scaling.per_image else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB"), values


def deep_values(image: Image.Image) -> np.ndarray | None:
    """The upright values (H, W) or (H, W, 3) of a picture that was just opened, if it has more than 8 bits."""
    if (low_bytes := _low_bytes(image)) is not None:
        return 256 * np.asarray(ImageOps.exif_transpose(image), np.uint16)[..., :3] + low_bytes[..., :3]
    if not image.mode.startswith(("I", "F")):
        return None
    values = np.asarray(ImageOps.exif_transpose(image))
    return np.nan_to_num(values, posinf=0, neginf=0) if image.mode == "F" else values


def _scaled(image: Image.Image, values: np.ndarray, scaling: Scaling) -> Image.Image:
    """The picture in 8 bits. Pillow's own conversion would clip it to white."""
    black, white = scaling.range_for(values)
    pixels = ((values.astype(np.float32).clip(black, white) - black) * (255 / (white - black))).round().astype(np.uint8)
    if (key := image.info.get("transparency")) is not None:  # A 16-bit PNG's one transparent value.
        opaque = (values != key).reshape(*values.shape[:2], -1).any(axis=2)
        return Image.fromarray(np.dstack([pixels, np.where(opaque, 255, 0).astype(np.uint8)]))
    return Image.fromarray(np.dstack([pixels, np.asarray(image)[..., 3]]) if image.mode == "RGBA" else pixels)


def _is_white_on_transparent(image: Image.Image) -> bool:
    """Whether most of what shows of an RGBA picture would vanish on white."""
    size = min(image.width, 128), min(image.height, 128)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST), np.int64)
    return bool(2 * pixels[pixels[..., :3].min(axis=2) >= _NEARLY_WHITE, 3].sum() > pixels[..., 3].sum())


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
