"""A list of images that have been found but not yet decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

SplitName = Literal["train", "validation", "test"]


class Tags(NamedTuple):
    """The labels of an image in multi-label data. Those that are neither present nor unknown are absent."""

    present: tuple[str, ...]
    unknown: tuple[str, ...] = ()


class Entry(NamedTuple):
    """One image: its name within the source, its class if it has one, and the split that the source puts it in.

    Images of one `group`, such as a patient's, stay on one side of every split. In multi-label data, `tags` takes
    the place of `label`.
    """

    name: str
    label: str | None
    split: SplitName
    group: str | None = None
    tags: Tags | None = None


@dataclass(frozen=True)
class Source:
    """Images by index.

    Attributes:
        name: A short name, for titles and folder names.
        origin: What to pass as `--data` to find the images again.
        versions: For each entry, a number (uint64) that changes whenever its image does.
        fetch: The file, or the picture itself, of an entry's index.
        notes: What a user should know about how the source was read.
        tag_names: For multi-label data, all labels, even those that no image has.
        channel_files: For each entry, the file with its channels after RGB, if there are any.
    """

    name: str
    origin: str
    versions: np.ndarray
    entries: list[Entry]
    fetch: Callable[[int], Path | Image.Image]
    notes: tuple[str, ...] = ()
    tag_names: tuple[str, ...] = ()
    channel_files: tuple[Path, ...] = ()

    @property
    def classes(self) -> list[str]:
        return sorted(self.tag_names or {entry.label for entry in self.entries if entry.label is not None})
