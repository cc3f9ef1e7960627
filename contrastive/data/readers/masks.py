"""Telling segmentation masks from the images that they belong to, by their names."""

import re
from collections import defaultdict
from collections.abc import Collection

from contrastive.data.readers.layout import folder_of
from contrastive.data.readers.names import words
from contrastive.data.readers.split_names import split_word

_MASK = r"masks?|seg|segmentations?|segmask|maskcrop|gt|ground[-_ ]?truths?|labels?|annotations?|trimaps?"
_IMAGE = r"images?|imgs?|rgb|sat|crop|input|original|jpegimages"
_HINT = re.compile(r"mask|seg|gt|truth|label|annotation|trimap")
_MASK_LAST = re.compile(rf"(.+?)(?:\.(?:jpe?g|png|tiff?|bmp))?[-_. ]+(?:{_MASK})(?:[-_ ]?\d+)?")
_MASK_FIRST = re.compile(rf"({_MASK})[-_. ]*(.+)")
_IMAGE_WORD = re.compile(rf"^(?:{_IMAGE})[-_. ]*|[-_. ]+(?:{_IMAGE})$")
_MASK_WORD = re.compile(rf"\b(?:{_MASK})\b")
_ROLE_WORD = re.compile(rf"\b(?:{_MASK}|jpeg|{_IMAGE})\b")
_PHOTOGRAPHS = (".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".avif")


def without_masks(names: Collection[str], kept: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """Relative file names but the masks that are not to be `kept`, and a note on those."""
    masks = {name for name in find_masks(names) if name not in kept}
    notes = [f"Left out segmentation masks ({len(masks):,}), such as {min(masks)}"] if masks else []
    return [name for name in names if name not in masks], notes


def find_masks(names: Collection[str]) -> set[str]:
    """Those of some relative file names that are named as the mask of another."""
    files: dict[str, list[str]] = defaultdict(list)
    for name in names:
        files[folder_of(name)].append(name)
    beside = {mask for folder, inside in files.items() for mask in _beside_images(folder, inside)}
    return beside | _in_own_folders(files)


def _beside_images(folder: str, names: list[str]) -> list[str]:
    """Masks such as `a_mask.png` beside `a.jpg`.

    A JPEG may be a photograph, as `face_mask.jpg` beside `face.jpg` is, so JPEGs count only where they are the rule.
    """
    if not _HINT.search("/".join(name[len(folder) :] for name in names).lower()):
        return []
    owners = {name: owner for name in names if (owner := _owner(_stem(name), folder))}
    stems = [_stem(name) for name in names if name not in owners]
    images = {*stems, *(_IMAGE_WORD.sub("", stem) for stem in stems)}
    masks = [name for name, owner in owners.items() if owner in images]
    is_rule = len(masks) > max(1, len(stems) / 2)
    return [name for name in masks if is_rule or not name.lower().endswith(_PHOTOGRAPHS)]


def _owner(stem: str, folder: str) -> str | None:
    """The stem of the image that a file is named as the mask of. In a class `mask`, `mask_1` is just a name."""
    if last := _MASK_LAST.fullmatch(stem):
        return last[1]
    first = _MASK_FIRST.fullmatch(stem)
    return first[2] if first and first[1] not in words(folder) else None


def _in_own_folders(files: dict[str, list[str]]) -> set[str]:
    """All of a folder such as `masks/`, if most of its files have the stem of an image in the matching folder."""
    below: dict[str, list[str]] = defaultdict(list)
    subfolders: dict[str, set[str]] = defaultdict(set)
    for folder in files:
        parent = ""
        for name in folder.split("/")[:-1]:
            subfolders[parent].add(name)
            parent += name + "/"
            below[parent].append(folder)
    masks: set[str] = set()
    for parent, siblings in subfolders.items():
        if not (named := [name for name in siblings if _HINT.search(name.lower()) and _has_mask_word(name)]):
            continue
        partners: dict[str, list[str]] = defaultdict(list)
        for name in filter(_holds_images, siblings.difference(named)):
            partners[_subject(name)] += below[f"{parent}{name}/"]
        if parent in files and len(siblings) == 1:
            partners[""].append(parent)
        for name in named:
            images = {_IMAGE_WORD.sub("", _stem(file)) for folder in partners[_subject(name)] for file in files[folder]}
            own = [file for folder in below[f"{parent}{name}/"] for file in files[folder]] if images else []
            stems = (_IMAGE_WORD.sub("", _owner(_stem(file), "") or _stem(file)) for file in own)
            if sum(stem in images for stem in stems) > len(own) / 2:
                masks.update(own)
    return masks


def _holds_images(folder: str) -> bool:
    """`masks` goes with `images`, and `train_masks` with `train`; but the class `face_mask` not with `face`."""
    return _subject(folder).split() != words(folder) or split_word(folder) is not None


def _has_mask_word(folder: str) -> bool:
    return _MASK_WORD.search(" ".join(words(folder))) is not None


def _subject(folder: str) -> str:
    """The words of a folder's name but those for masks and images."""
    return " ".join(_ROLE_WORD.sub("", " ".join(words(folder))).split())


def _stem(name: str) -> str:
    return name[name.rfind("/") + 1 : name.rfind(".")].lower()
