"""Finding the image files in a folder."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from contrastive.config.common import Labels
from contrastive.data.readers.layout import folder_of, read_layout
from contrastive.data.readers.masks import without_masks
from contrastive.data.readers.names import printable
from contrastive.data.readers.other_files import OtherFiles, check_no_class_is_lost, kind_of, notes_on
from contrastive.data.readers.source import Entry, Source
from contrastive.data.readers.split_names import SPLIT_NAMES
from contrastive.errors import UserError

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
    ".bmp",
    ".gif",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".heif",
)
_LITTER = {"__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN", "@eaDir"}
"""Folders that archivers, drives and file servers make for themselves."""


class Listing(NamedTuple):
    """The versions of a folder's images by their sorted relative names, its other files, and notes on those."""

    images: dict[str, int]
    others: OtherFiles
    notes: list[str]


def read_folder(root: Path, labels: Labels | None = "auto") -> Source:
    """List the images under `root`. With `labels` None, the folders' names mean nothing, and none is left out."""
    found, others, notes = list_folder(root)
    if not found:
        raise UserError(printable(". ".join([f"no images in {root} (looked for {' '.join(SUFFIXES)})", *notes])))
    if labels:
        names, on_masks = without_masks(found)
        layout = read_layout(names, labels)
        entries, notes = layout.entries(names), notes + on_masks + layout.notes
        check_no_class_is_lost(others, layout, entries)
        if unused := sum(entry.label is None and entry.split != "train" for entry in entries):
            notes.append(f"Test or validation images with no class are neither trained on nor scored: {unused:,}")
    else:
        entries = [Entry(name, None, "train") for name in found]
    return file_source(root, root.resolve(), entries, [found[entry.name] for entry in entries], notes)


def file_source(
    root: Path,
    origin: Path,
    entries: list[Entry],
    versions: list[int],
    notes: list[str],
    tag_names: tuple[str, ...] = (),
) -> Source:
    """Entries that are named by their paths from `root`."""
    return Source(
        name=printable("/".join(origin.parts[-2:]) if origin.name.lower() in SPLIT_NAMES else origin.name),
        origin=str(origin),
        versions=np.array(versions, np.uint64),
        entries=entries,
        fetch=lambda index: root / entries[index].name,
        notes=tuple(map(printable, notes)),
        tag_names=tag_names,
    )


def list_folder(root: Path) -> Listing:
    images, dead, runs = {}, [], []
    others: Counter[tuple[str, str]] = Counter()
    for name, item in _files(root.resolve()):
        if name.lower().endswith(SUFFIXES):
            images[name] = version(item)
        elif name.endswith("/run.json"):
            runs.append(folder_of(name))
        elif item.is_symlink() and not Path(item).exists():
            dead.append(name)
        elif (kind := kind_of(item.name)) is not None:
            others[folder_of(name), kind] += 1
    # A run that was written into the data folder is no class.
    others = Counter({place: count for place, count in others.items() if not place[0].startswith(tuple(runs))})
    notes = [f"Skipped links that lead nowhere ({len(dead):,}), such as {min(dead)}"] if dead else []
    return Listing({name: images[name] for name in sorted(images)}, others, notes + notes_on(others))


def walk(folder: Path) -> Iterator[tuple[str, int]]:
    """Each image file's relative name and version."""
    return ((name, version(item)) for name, item in _files(folder.resolve()) if name.lower().endswith(SUFFIXES))


def _files(real: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file below a resolved folder, with its relative name. Follows links, but none that leads back up."""
    inside = (*above, real)
    try:
        with os.scandir(real) as items:
            for item in items:
                if item.name.startswith(".") or item.name in _LITTER:
                    continue
                if item.is_dir(follow_symlinks=False):
                    yield from _files(Path(item), f"{prefix}{item.name}/", inside)
                elif not (item.is_symlink() and Path(item).is_dir()):
                    yield prefix + item.name, item
                else:
                    target = Path(item).resolve()
                    if not any(folder.is_relative_to(target) for folder in inside):
                        yield from _files(target, f"{prefix}{item.name}/", inside)
    except OSError as error:
        raise UserError(printable(f"cannot read the folder {real}: {error.strerror}")) from None


def version(file: Path | os.DirEntry) -> int:
    """A number made of a file's place, size and times of change. A missing file is reported when it is decoded."""
    try:
        status = file.stat()
    except OSError:
        return 0
    return xxhash.xxh64_intdigest(
        os.fsencode(file) + b"%d %d" % (status.st_mtime_ns, status.st_ctime_ns), status.st_size
    )
