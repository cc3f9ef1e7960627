"""Reading classes and splits from the names of folders."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Literal

import xxhash

from contrastive.data.source import Entry, Part, Source
from contrastive.errors import UserError

Labels = Literal["auto", "folders", "none"]

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif")
_PARTS: dict[str, Part] = {
    **dict.fromkeys(["train", "training", "labelled", "labeled"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_UNLABELLED = ("unlabelled", "unlabeled")


def read_folder(root: Path, labels: Labels = "auto") -> Source:
    """List the images under `root`; docs/data.md describes the layouts."""
    if not root.is_dir():
        raise UserError(f"{root} is a file; the data must be a folder of images")
    found = sorted(walk(root))
    if not found:
        raise UserError(f"no images in {root} (looked for {' '.join(SUFFIXES)})")
    wrapper = _wrapper([name for name, _ in found])
    paths = [name.removeprefix(wrapper).split("/") for name, _ in found]

    tops = {path[0] for path in paths if len(path) > 1}
    has_train = any(_PARTS.get(top.lower()) == "train" for top in tops)
    # Beside train/, a folder of unknown purpose may well hold test images, so it is not trained on.
    ignored = {top for top in tops if has_train and top.lower() not in (*_PARTS, *_UNLABELLED)}
    kept = [path for path in paths if path[0] not in ignored]
    notes = [f"Left out {top}/: rename it unlabelled/ to pre-train on it" for top in sorted(ignored)]

    nested = any(len(path) > 2 and path[0].lower() not in (*_PARTS, *_UNLABELLED) for path in kept)
    if labels == "auto" and nested:
        notes.append("Read the nested folders as unlabelled; --labels folders takes the top ones as classes")
    labelled = labels == "folders" or (labels == "auto" and not nested)
    entries = [_entry(wrapper, path, labelled) for path in kept]
    return Source(
        name="/".join(root.resolve().parts[-2:]) if root.resolve().name.lower() in _PARTS else root.resolve().name,
        origin=str(root.resolve()),
        stamp=xxhash.xxh64_hexdigest(ascii(found).encode()),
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


def _wrapper(names: list[str]) -> str:
    """The folders, such as an unpacked archive's, that hold every image and say nothing about them."""
    folders = posixpath.commonpath([posixpath.dirname(name) for name in (names[0], names[-1])]).split("/")  # Sorted.
    plain = list(takewhile(lambda folder: folder.lower() not in ("", *_PARTS, *_UNLABELLED), folders))
    wrapper = "".join(folder + "/" for folder in plain)
    holds_folders = any("/" in name.removeprefix(wrapper) for name in names)
    return wrapper if holds_folders else "".join(folder + "/" for folder in plain[:-1])


def _entry(wrapper: str, path: list[str], labelled: bool) -> Entry:
    folders = path[:-1]
    part = _PARTS.get(folders[0].lower()) if folders else None
    classes = folders[1:] if part else folders
    has_label = labelled and bool(classes) and classes[0].lower() not in _UNLABELLED
    return Entry(
        wrapper + "/".join(path), unicodedata.normalize("NFC", classes[0]) if has_label else None, part or "train"
    )
