"""A data set, ready to be read by number."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from contrastive.data import demo, named
from contrastive.data.cache import cache_folder, decode_once
from contrastive.data.folders import read_folder, walk
from contrastive.data.layout import Labels
from contrastive.data.source import Source
from contrastive.errors import UserError

NO_LABEL = -1


@dataclass(frozen=True)
class ImageSet:
    """The readable images of a source, at one size. Arrays have one element for each image.

    Attributes:
        labels: Positions in `classes`, or `NO_LABEL`.
        parts: "train", "validation" or "test", as the source has it.
        identities: Numbers that only exact copies share.
        read: The uint8 pixels (n, 3, size, size) of some images' numbers.
        notes: What a user should know about how the images were read.
    """

    name: str
    size: int
    classes: list[str]
    names: list[str]
    labels: np.ndarray
    parts: np.ndarray
    identities: np.ndarray
    read: Callable[[np.ndarray], Tensor]
    notes: list[str]

    def labels_among(self, classes: list[str], numbers: np.ndarray) -> np.ndarray:
        """The labels of some images as positions in another list of classes, matched by name."""
        position = {name: number for number, name in enumerate(classes)}
        unknown = [self.classes[n] for n in np.unique(self.labels[numbers]) if self.classes[n] not in position]
        if unknown:
            raise UserError(f"{self.name} has test classes with no training images: {', '.join(unknown)}")
        return np.array([position.get(name, NO_LABEL) for name in self.classes])[self.labels[numbers]]


def find_images(data: str | Path | None, labels: Labels = "auto") -> Source:
    """List the images of a folder, of a named data set or, given None, of the demo."""
    name, folder = str(data or demo.NAME), Path(data or "").expanduser()
    known = name in (demo.NAME, *named.NAMES)
    if not (known or folder.exists()):
        raise UserError(f"{data} does not exist and is not a named data set ({', '.join(named.NAMES)})")
    if not known or (data and folder.is_dir() and any(walk(folder))):
        return read_folder(folder, labels)
    if name == demo.NAME:
        return demo.read_demo()
    with FileLock(cache_folder() / f"{name}.lock"):
        return named.read_named(name, cache_folder() / "downloads")


def load_images(source: Source, size: int, progress: Callable[[float], None] | None = None) -> ImageSet:
    """Decode a source, or map its cache, leaving out the files that cannot be read."""
    decoded = decode_once(source, size, progress)
    faults = [f"{source.entries[number].name} ({why})" for number, why in decoded.unreadable.items()]
    if len(faults) > len(source.entries) / 2:
        raise UserError(f"{len(faults)} of {len(source.entries)} files in {source.origin} are unreadable: {faults[0]}")
    kept = np.delete(np.arange(len(source.entries)), list(decoded.unreadable))
    entries = [source.entries[number] for number in kept]
    classes = sorted({entry.label for entry in entries if entry.label is not None})
    position: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    skipped = [f"Skipped {len(faults)} unreadable files:", *(f"  {fault}" for fault in faults)] if faults else []
    labels, identities = np.array([position.get(entry.label, NO_LABEL) for entry in entries]), decoded.identities[kept]
    torn = [
        f"Exact copies are filed under different classes, such as {entries[n].name}"
        for n in _torn(labels, identities)[:1]
    ]
    return ImageSet(
        name=source.name,
        size=size,
        classes=classes,
        names=[entry.name for entry in entries],
        labels=labels,
        parts=np.array([entry.part for entry in entries]),
        identities=identities,
        read=lambda numbers: torch.from_numpy(decoded.read(kept[numbers])),
        notes=[*source.notes, *skipped, *torn],
    )


def _torn(labels: np.ndarray, identities: np.ndarray) -> np.ndarray:
    """Images that have an exact copy with another label."""
    order = np.lexsort((labels, identities))
    order = order[labels[order] != NO_LABEL]
    return order[1:][(np.diff(identities[order]) == 0) & (np.diff(labels[order]) != 0)]
