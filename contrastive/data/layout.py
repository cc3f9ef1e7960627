"""Reading classes and splits from the names of folders. docs/data.md describes the layouts."""

import posixpath
import unicodedata
from itertools import takewhile
from typing import Literal

from contrastive.data.names import check_utf8
from contrastive.data.source import Entry, Part
from contrastive.errors import UserError

Labels = Literal["auto", "folders", "none"]

PARTS: dict[str, Part] = {
    **dict.fromkeys(["train", "training", "labelled", "labeled"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def read_layout(names: list[str], labels: Labels) -> tuple[list[Entry], list[str]]:
    """The entries for sorted relative file names, and notes on how they were read."""
    wrapper = _wrapper(names)
    paths = [name.removeprefix(wrapper).split("/")[:-1] for name in names]
    tops = {path[0] for path in paths if path}
    deep = {path[0]: "/".join(path[:2]) for path in paths if len(path) > 1}
    parts = {top: PARTS[top.lower()] for top in tops if top.lower() in PARTS}
    others = {top for top in tops - set(parts) if not is_unlabelled(top)}

    if parts and others and not set(parts) & set(deep) and labels != "none":
        if labels == "auto":
            raise UserError(
                f"{min(parts)}/ could be a class or a split: add --labels folders if it is a class; "
                "otherwise move the class folders into train/, or add --labels none"
            )
        parts, others = {}, others | set(parts)
    # Beside train/, a folder of unknown purpose may well hold test images, so it is not trained on.
    ignored = others if "train" in parts.values() else set()
    notes = [f"Left out {top}/: rename it unlabelled/ to pre-train on it" for top in sorted(ignored)]

    labelled = labels != "none"
    nested = sorted(deep[top] for top in others - ignored if top in deep)
    if labels == "auto" and nested and not any(map(is_unlabelled, tops)):
        labelled = False
        notes.append(
            f"Read no classes, because of the nested {nested[0]}/; --labels folders takes the top folders as classes"
        )

    entries = []
    for name, path in zip(names, paths, strict=True):
        top = path[0] if path else ""
        classes = path[1:] if top in parts else path
        has_label = labelled and bool(classes) and not is_unlabelled(classes[0])
        if top not in ignored:
            entries.append(
                Entry(name, unicodedata.normalize("NFC", classes[0]) if has_label else None, parts.get(top, "train"))
            )
    for label in {entry.label for entry in entries if entry.label}:
        check_utf8(label, f"the folder {label}/")
    if unused := sum(entry.label is None and entry.part != "train" for entry in entries):
        notes.append(f"Test or validation images with no class are neither trained on nor scored: {unused:,}")
    return entries, notes


def is_unlabelled(folder: str) -> bool:
    return folder.lower().startswith(("unlabelled", "unlabeled"))


def _wrapper(names: list[str]) -> str:
    """The folders, such as an unpacked archive's, that hold every image and say nothing about them."""
    shared = posixpath.commonpath([posixpath.dirname(name) for name in (names[0], names[-1])]).split("/")
    plain = list(takewhile(lambda folder: folder.lower() not in ("", *PARTS) and not is_unlabelled(folder), shared))
    wrapper = "".join(folder + "/" for folder in plain)
    holds_folders = any("/" in name.removeprefix(wrapper) for name in names)
    return wrapper if holds_folders else "".join(folder + "/" for folder in plain[:-1])
