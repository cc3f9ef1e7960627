"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

from contrastive.data.layout import PARTS, Labels, read_layout
from contrastive.data.source import Source
from contrastive.errors import UserError

_READABLE = (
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
)
SUFFIXES = (*_READABLE, ".heic", ".heif")  # A phone's photos are listed too, so that they are named when skipped.


def read_folder(root: Path, labels: Labels = "auto") -> Source:
    """List the images under `root`."""
    if not root.is_dir():
        raise UserError(f"{root} is a file; the data must be a folder of images")
    found = dict(sorted(walk(root)))
    if not found:
        raise UserError(f"no images in {root} (looked for {' '.join(_READABLE)})")
    entries, notes = read_layout(list(found), labels)
    real = root.resolve()
    return Source(
        name="/".join(real.parts[-2:]) if real.name.lower() in PARTS else real.name,
        origin=str(real),
        stamp=xxhash.xxh64_hexdigest(ascii([(entry.name, found[entry.name]) for entry in entries]).encode()),
        entries=entries,
        fetch=lambda number: root / entries[number].name,
        notes=tuple(notes),
    )


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each image file's relative name, with its size and times of change. Follows links, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as items:
        for item in items:
            if item.name.startswith(".") or item.name == "__MACOSX":
                continue
            if item.is_dir():
                yield from walk(Path(item), f"{prefix}{item.name}/", (*above, real))
            elif item.name.lower().endswith(SUFFIXES):
                status = item.stat(follow_symlinks=item.is_file())  # A broken link is reported when it is decoded.
                yield prefix + item.name, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
