"""Finding the images that a labels CSV lists."""

import os
import posixpath
import unicodedata
from functools import cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from contrastive.config.common import TaskName
from contrastive.data.readers.folders import Listing, file_source, list_folder, version
from contrastive.data.readers.layout import read_layout
from contrastive.data.readers.masks import find_masks, without_masks
from contrastive.data.readers.source import Entry, Source
from contrastive.data.readers.table import Row, read_rows
from contrastive.errors import UserError


def read_table(file: Path, folder: Path | None = None, needs_labels: bool = True, task: TaskName = "auto") -> Source:
    """The images in a CSV; given a `folder`, that folder's other images too, without labels."""
    rows, unused, tag_names, notes = read_rows(file, needs_labels, task)
    root = (folder or file.parent).resolve()
    names = _locate(rows, root, [root, file.parent.resolve()] if folder else [root], file)
    entries = _entries(rows, names, file)
    advice = "" if any(row.group for row in rows) else ". To keep one patient's images together, call that column group"
    notes += [f"Columns not used: {', '.join(unused)}{advice}"] if unused else []
    if tag_names and (blank := sum(row.tags is None for row in rows)):
        notes.append(f"Rows with empty cells count as unlabelled ({blank:,}); for none of the labels, write 0 or []")
    found, _, on_files = list_folder(folder) if folder else Listing({}, {}, [])
    notes += on_files
    if needs_labels and (masks := find_masks(entries)):
        notes.append(f"Used as images, as the file lists them, but named like masks ({len(masks):,}): {min(masks)}")
    placed = {row.group for row in rows if row.group and row.split}
    said = {name for name, row in zip(names, rows, strict=True) if row.split or row.group in placed}
    if found:
        images, on_masks = without_masks(found, kept=entries)
        layout = read_layout(images, "none")
        notes += on_masks + layout.notes
        _follow_folders(entries, layout.entries(images), said)
    elif not said and not any(map(posixpath.isabs, entries)):
        layout = read_layout(entries, "none")
        if "train" in layout.splits.values() and len(set(layout.splits.values())) > 1:
            notes.append(f"Took the splits from the folders {'/, '.join(sorted(layout.splits))}/")
            _follow_folders(entries, layout.entries(entries), said)
    _check_groups(list(entries.values()), file)
    ordered = [entries[name] for name in sorted(entries)]
    versions = [found.get(entry.name) or version(root / entry.name) for entry in ordered]
    return file_source(root, (folder or file).resolve(), ordered, versions, notes, tag_names)


def _follow_folders(entries: dict[str, Entry], by_folder: list[Entry], said: set[str]) -> None:
    """Add the images that the file does not list, and give their folder's split to those of which it has not `said`."""
    for entry in by_folder:
        if entry.name not in said:
            entries[entry.name] = entries.get(entry.name, entry)._replace(split=entry.split)


def _locate(rows: list[Row], root: Path, bases: list[Path], file: Path) -> list[str]:
    """Each row's file, relative to `root` if it lies below it.

    Full paths from another computer lose as many of their shared leading folders as finds the most files. One rule
    serves all rows, so that a missing file is never taken for another of the same name.
    """
    listing = cache(_listing)
    paths = [row.path.replace("\\", "/") for row in rows]
    foreign = {path for path in paths if PureWindowsPath(path).anchor and not Path(path).exists()}
    levels = zip(*(path.casefold().split("/")[:-1] for path in foreign), strict=False)
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, levels))

    def find(path: str, base: Path, dropped: int) -> Path:
        wanted = base / ("/".join(path.split("/")[dropped:]) if path in foreign else path)
        if wanted.exists():
            return wanted
        found = Path(wanted.anchor)
        for part in wanted.parts[1:]:  # Windows and macOS overlook letter case, and how an accent is encoded.
            found /= part if (found / part).exists() else listing(found).get(_folded(part), part)
        return found if found.exists() else wanted

    sample = list(zip(rows, paths, strict=True))[:: max(1, len(paths) // 200)]
    rules = [(base, dropped) for base in bases for dropped in range(len(shared), -1, -1)]
    rule = max(rules, key=lambda rule: sum(find(path, *rule).is_file() for _, path in sample))
    missing = [row for row, path in sample if not find(path, *rule).is_file()]
    if len(missing) > len(sample) / 2:
        raise UserError(
            f"most images in {file} are not there, such as {missing[0].path} on line {missing[0].line}; "
            f"give each with its subfolders, as seen from {root}"
        )
    files = (Path(os.path.normpath(find(path, *rule))) for path in paths)
    return [(each.relative_to(root) if each.is_relative_to(root) else each).as_posix() for each in files]


def _listing(folder: Path) -> dict[str, str]:
    try:
        return {_folded(item.name): item.name for item in folder.iterdir()} if folder.is_dir() else {}
    except OSError as error:
        raise UserError(f"cannot read the folder {folder}: {error.strerror}") from None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _entries(rows: list[Row], names: list[str], file: Path) -> dict[str, Entry]:
    """Rows with no split follow the others of their group. A repeated row counts once."""
    splits = {row.group: row.split for row in rows if row.group and row.split}
    entries: dict[str, Entry] = {}
    for row, name in zip(rows, names, strict=True):
        entry = Entry(name, row.label, row.split or splits.get(row.group or "", "train"), row.group, row.tags)
        base = posixpath.basename(name)
        if not (base.startswith(".") or "__MACOSX/" in name) and entries.setdefault(name, entry) != entry:
            first = rows[names.index(name)].line
            differ = entries[name].label != row.label
            advice = "; to give an image several labels, list them in one cell" if differ else ""
            raise UserError(f"{file} says different things of {name} on lines {first} and {row.line}{advice}")
    return entries


def _check_groups(entries: list[Entry], file: Path) -> None:
    splits: dict[str, str] = {}
    for entry in entries:
        if entry.group and (split := splits.setdefault(entry.group, entry.split)) != entry.split:
            raise UserError(
                f"{file} puts the group {entry.group} in both {split} and {entry.split}; keep it on one side"
            )
