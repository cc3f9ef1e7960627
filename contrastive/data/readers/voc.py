"""Finding the images and labels of a folder laid out like PASCAL VOC."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from contrastive.data.readers.folders import file_source, walk
from contrastive.data.readers.names import check_utf8
from contrastive.data.readers.source import Entry, Source, SplitName, Tags
from contrastive.errors import UserError

_LISTS, _IMAGES = "ImageSets/Main", "JPEGImages"
_PARTS: dict[str, SplitName] = {"trainval": "train", "train": "train", "val": "validation", "test": "test"}
"""Later ones overrule trainval."""


def voc_root(folder: Path) -> Path | None:
    """The folder, or the one inside it as in VOCdevkit, that has VOC's layout."""
    roots = [place for place in (folder, *folder.glob("VOC*"), *folder.glob("VOC*/VOC*")) if (place / _LISTS).is_dir()]
    if len(roots) > 1:
        raise UserError(f"{folder} holds several VOC data sets; give one of them, such as {min(roots)}")
    return roots[0] if roots and (roots[0] / _IMAGES).is_dir() else None


def read_voc(root: Path, origin: Path) -> Source:
    """Each CLASS_SPLIT.txt says of every image 1 (present), -1 (absent) or 0 (only difficult instances)."""
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    splits: dict[str, SplitName] = {}
    for listed, split in _PARTS.items():
        for file in sorted((root / _LISTS).glob(f"[!.]*_{listed}.txt")):
            check_utf8(file.name, str(file))
            for number, line in enumerate(_lines(file), 1):
                match line.split():
                    case [stem, "1" | "0" | "-1" as mark]:
                        marks[stem][file.name.removesuffix(f"_{listed}.txt")], splits[stem] = mark, split
                    case [_, *_]:
                        raise UserError(f"{file}, line {number}, must hold an image's name and 1, 0 or -1")
    if not marks:
        raise UserError(f"{root / _LISTS} has no lists such as dog_train.txt")
    files = {PurePosixPath(name).stem: (name, version) for name, version in sorted(walk(root / _IMAGES))}
    names = sorted({name for said in marks.values() for name in said})
    entries, versions = [], []
    for stem, said in sorted(marks.items()):
        name, version = files.get(stem, (f"{stem}.jpg", 0))
        tags = Tags(*(tuple(each for each in names if said.get(each, "0") == mark) for mark in ("1", "0")))
        entries.append(Entry((root / _IMAGES / name).relative_to(origin).as_posix(), None, splits[stem], tags=tags))
        versions.append(version)
    unlisted = len(files.keys() - marks.keys())
    notes = [f"Left out {unlisted:,} images that no list names, as they may be test images"] if unlisted else []
    return file_source(origin, origin.resolve(), entries, versions, notes, tuple(names))


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
