"""What to say of the files in a data folder that are not images in a format that can be read."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from contrastive.data.readers.layout import Layout
from contrastive.data.readers.names import printable, words
from contrastive.data.readers.source import Entry
from contrastive.errors import UserError

OtherFiles = Mapping[tuple[str, str], int]
"""How many files there are of each folder and suffix."""

_NOT_IMAGES = {
    *(".txt", ".md", ".rst", ".rtf", ".doc", ".docx", ".odt", ".pptx", ".html", ".htm", ".tex", ".bib", ".log"),
    *(".csv", ".tsv", ".xls", ".xlsx", ".ods", ".xml", ".json", ".jsonl", ".geojson", ".yaml", ".yml", ".toml"),
    *(".xmp", ".aae", ".ini", ".cfg", ".db", ".url", ".lnk", ".lock", ".cache", ".names", ".md5", ".bak", ".tmp"),
    *(".py", ".pyc", ".ipynb", ".sh", ".bat", ".r", ".m", ".js", ".css"),
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx"),
}
_CONTAINERS = {".pdf", ".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"}
"""As often papers and downloads as images, so they get a note but stop nothing."""
_NOTE_FILES = {"readme", "license", "licence", "copying", "makefile", "icon\r"}
_NOTE_FOLDERS = {"annotation", "annotations", "labels", "lists", "notes", "doc", "docs", "meta", "metadata"}


def kind_of(file: str) -> str | None:
    """The suffix of a file that may hold images; None for notes, annotations, code and the like."""
    name = file.lower()
    stem, dot, suffix = name.removesuffix(".gz").rpartition(".")
    if dot + suffix in _NOT_IMAGES or name in _NOTE_FILES:
        return None
    return name[len(stem) :] if dot and not suffix.isdecimal() else ""


def check_no_class_is_lost(others: OtherFiles, layout: Layout, entries: list[Entry]) -> None:
    """Stop at a class folder that holds files, but no image."""
    filled = {(entry.label, entry.split) for entry in entries if entry.label} if others else set()
    for (folder, suffix), count in sorted(_outside_notes(others).items(), key=lambda item: (-item[1], item[0])):
        place = layout.place(folder)
        if filled and place and place[0] and place not in filled and suffix not in _CONTAINERS:
            raise UserError(
                printable(
                    f"the class {place[0]} has no image that can be read: {folder} holds {_files(suffix, count)}; "
                    "convert them to PNG or JPEG, or move the folder out of the data"
                )
            )


def notes_on(others: OtherFiles) -> list[str]:
    """A line for each of the commonest suffixes."""
    folders: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, suffix), count in sorted(_outside_notes(others).items()):
        if folder or suffix not in _CONTAINERS:
            folders[suffix][folder or "./"] = count
    notes = []
    for suffix, counts in sorted(folders.items(), key=lambda item: -item[1].total())[:3]:
        more = f" and {len(counts) - 3:,} more" if len(counts) > 3 else ""
        named = ", ".join(folder for folder, _ in counts.most_common(3))
        notes.append(f"Skipped {_files(suffix, counts.total())}, a format that is not read, in {named}{more}")
    return notes


def _outside_notes(others: OtherFiles) -> OtherFiles:
    return {place: count for place, count in others.items() if _NOTE_FOLDERS.isdisjoint(words(place[0]))}


def _files(suffix: str, count: int) -> str:
    noun = "file" if count == 1 else "files"
    return f"{count:,} {suffix} {noun}" if suffix else f"{count:,} {noun} with no suffix"
