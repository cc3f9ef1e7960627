"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from contrastive.data.layout import PARTS, Labels, read_layout
from contrastive.data.source import Entry, Source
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


def read_folder(root: Path, labels: Labels | None = "auto") -> Source:
    """List the images under `root`. With `labels` None, the folders' names mean nothing, and none is left out."""
    found = dict(sorted(walk(root)))
    if not found:
        raise UserError(f"no images in {root} (looked for {' '.join(SUFFIXES)})")
    entries, notes = read_layout(list(found), labels) if labels else ([Entry(n, None, "train") for n in found], [])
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
        name="/".join(origin.parts[-2:]) if origin.name.lower() in PARTS else origin.name,
        origin=str(origin),
        versions=np.array(versions, np.uint64),
        entries=entries,
        fetch=lambda number: root / entries[number].name,
        notes=tuple(notes),
        tag_names=tag_names,
    )


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, int]]:
    """Each image file's relative name and version. Follows links, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(real) as items:
        for item in items:
            if item.name.startswith(".") or item.name == "__MACOSX":
                continue
            if item.is_dir():
                yield from walk(Path(item), f"{prefix}{item.name}/", (*above, real))
            elif item.name.lower().endswith(SUFFIXES):
                yield prefix + item.name, version(item)


def version(file: Path | os.DirEntry) -> int:
    """A number made of a file's place, size and times of change. A missing file is reported when it is decoded."""
    try:
        status = file.stat()
    except OSError:
        return 0
    return xxhash.xxh64_intdigest(
        os.fsencode(file) + b"%d %d" % (status.st_mtime_ns, status.st_ctime_ns), status.st_size
    )
