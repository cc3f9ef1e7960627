"""A list of images that have been found but not yet decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import xxhash
from PIL import Image

Part = Literal["train", "validation", "test"]


class Entry(NamedTuple):
    """One image: its name within the source, its class if it has one, and the part that the source puts it in.

    Images of one `group`, such as a patient's, stay on one side of every split.
    """

    name: str
    label: str | None
    part: Part
    group: str | None = None


@dataclass(frozen=True)
class Source:
    """Images by number.

    Attributes:
        name: A short name, for titles and folder names.
        origin: What to pass as `--data` to find the images again.
        versions: For each entry, a number (uint64) that changes whenever its image does.
        fetch: The file, or the picture itself, of an entry's number.
        notes: What a user should know about how the source was read.
    """

    name: str
    origin: str
    versions: np.ndarray
    entries: list[Entry]
    fetch: Callable[[int], Path | Image.Image]
    notes: tuple[str, ...] = ()

    @property
    def stamp(self) -> str:
        """Changes whenever an image is changed, added or removed."""
        return xxhash.xxh64_hexdigest(self.versions.tobytes())
