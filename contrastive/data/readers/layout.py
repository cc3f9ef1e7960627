"""Reading classes and splits from the names of folders. docs/data.md describes the layouts."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile

from contrastive.config.common import Labels
from contrastive.data.readers.names import check_utf8, other_case, tidy
from contrastive.data.readers.source import Entry, SplitName
from contrastive.data.readers.split_names import (
    SPLIT_NAMES,
    is_plain,
    is_training,
    is_unlabelled,
    split_word,
    split_word_among_others,
    split_words,
    splits_of,
)
from contrastive.errors import UserError

_Tree = dict[str, set[str]]
"""The subfolders of each top folder."""


@dataclass(frozen=True)
class Layout:
    """What the folders mean. Each is named by its relative path, with a slash at the end.

    Attributes:
        wrapper: The folders that hold every image and say nothing about them.
        splits: The split of each top folder that is a split.
        repeated: The splits that hold just a folder named as that split again, as `test/test/` does.
        ignored: The top folders that are left out.
        labelled: Whether folders are classes.
    """

    wrapper: str
    splits: dict[str, SplitName]
    repeated: set[str]
    ignored: set[str]
    labelled: bool
    notes: list[str]

    def place(self, folder: str) -> tuple[str | None, SplitName] | None:
        """The class and the split of the images in a folder, or None if they are left out."""
        path = folder.removeprefix(self.wrapper).split("/")[:-1]
        top = path[0] if path else ""
        if top in self.ignored or not folder.startswith(self.wrapper):
            return None
        classes = path[2 if top in self.repeated else 1 :] if top in self.splits else path
        has_label = self.labelled and classes and not is_unlabelled(classes[0])
        return (tidy(classes[0]) or classes[0]) if has_label else None, self.splits.get(top, "train")

    def entries(self, names: Collection[str]) -> list[Entry]:
        """The entries for relative file names."""
        folders = list(map(folder_of, names))
        places = {folder: self.place(folder) for folder in dict.fromkeys(folders)}
        _check_classes({place[0]: folder for folder, place in places.items() if place and place[0]})
        return [Entry(name, *place) for name, folder in zip(names, folders, strict=True) if (place := places[folder])]


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def read_layout(names: Iterable[str], labels: Labels) -> Layout:
    """The layout of relative file names, of which there is at least one."""
    folders = set(map(folder_of, names))
    wrapper = _wrapper(folders)
    paths = [folder.removeprefix(wrapper).split("/")[:-1] for folder in folders]
    tree: _Tree = {path[0]: set() for path in paths if path and not is_unlabelled(path[0])}
    for top, inner, *_ in (path for path in paths if len(path) > 1 and path[0] in tree):
        tree[top].add(inner)

    splits = _top_splits(tree)
    if labels != "none" and _may_be_classes(splits, tree):
        if labels == "auto":
            raise UserError(
                f"{min(splits)}/ could be a class or a split: add --labels folders if it is a class; "
                "otherwise move the class folders into train/, or add --labels none"
            )
        splits = {}
    plain = {split for top, split in splits.items() if is_plain(top)}
    outranked = {top for top, split in splits.items() if split in plain and not is_plain(top)}
    splits = {top: split for top, split in splits.items() if top not in outranked}
    # Beside train/, a folder of unknown purpose may well hold test images, so it is not trained on.
    ignored = tree.keys() - splits if "train" in splits.values() else outranked
    notes = [f"Read {top}/ as {split} images" for top, split in sorted(splits.items()) if not is_plain(top)]
    notes += [f"Left out {top}/: rename it unlabelled/ to pre-train on it" for top in sorted(ignored)]

    labelled = labels != "none"
    if labels == "auto":
        others = {top: inner for top, inner in tree.items() if top not in splits and top not in ignored}
        has_unlabelled = any(is_unlabelled(path[0]) for path in paths if path)
        _check_unnamed_splits(others, tree, has_unlabelled)
        _check_lower_splits(path for path in paths if path and path[0] in tree and path[0] not in ignored)
        nested = [f"{top}/{min(inner)}" for top, inner in others.items() if inner]
        if nested and not has_unlabelled:
            labelled = False
            notes.append(
                f"Read no classes, because of the nested {min(nested)}/; "
                "--labels folders takes the top folders as classes"
            )
    repeated = {top for top in splits if len(tree[top]) == 1 and _is_same_split(top, *tree[top])}
    return Layout(wrapper, splits, repeated, ignored, labelled, notes)


def _wrapper(folders: set[str]) -> str:
    """The folders, such as an unpacked archive's, that hold every image and say nothing about them."""
    shared = posixpath.commonpath([min(folders), max(folders)]).split("/")
    plain = list(
        takewhile(lambda folder: folder.lower() not in ("", *SPLIT_NAMES) and not is_unlabelled(folder), shared)
    )
    wrapper = "".join(folder + "/" for folder in plain)
    return wrapper if folders != {wrapper} else "".join(folder + "/" for folder in plain[:-1])


def _top_splits(tops: Collection[str]) -> dict[str, SplitName]:
    """The folders that are named as splits, or else that differ just in such a word: `cars_train` and `cars_test`."""
    named = split_words(tops)
    families = _families(top for top in tops if top not in named)
    return splits_of(named | families[0] if len(families) == 1 else named)


def _families(folders: Iterable[str]) -> list[dict[str, str]]:
    """The sets of folders, each with its word for a split, that are alike but for that word."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for folder in folders:
        if found := split_word_among_others(folder):
            alike[found[1]][folder] = found[0]
    return [family for family in alike.values() if _has_both_sides(family.values())]


def _has_both_sides(words: Iterable[str]) -> bool:
    return set(map(is_training, words)) == {True, False}


def _is_same_split(top: str, inner: str) -> bool:
    outer_word, inner_word = split_word(top), split_word(inner)
    return top == inner or bool(outer_word and inner_word and is_training(outer_word) == is_training(inner_word))


def _may_be_classes(splits: dict[str, SplitName], tree: _Tree) -> bool:
    """Whether splits have no subfolders, and lie beside other folders or are all of a kind, as `test1` and `test2`."""
    of_a_kind = len(splits) > 1 and len(set(splits.values())) == 1 and not all(map(is_plain, splits))
    return bool(splits) and not any(tree[top] for top in splits) and (len(tree) > len(splits) or of_a_kind)


def _check_unnamed_splits(others: _Tree, tree: _Tree, has_unlabelled: bool) -> None:
    """Stop at `others`, the would-be classes, if they are named or built as splits are."""
    named = {top: found[0] for top in others if (found := split_word_among_others(top))}
    holders = Counter(inner for subfolders in tree.values() for inner in subfolders)
    shared = {top: sum(holders[inner] > 1 for inner in others[top]) for top in others}
    doubtful = [
        *(top for top in named if shared[top]),
        *(top for top in others if shared[top] > 1 and has_unlabelled),
        *(top for family in _families(others) for top in family),
        *(named if len(named) == len(others) and _has_both_sides(named.values()) else ()),
    ]
    if doubtful:
        raise UserError(
            f"{min(doubtful)}/ could be a class or a split: add --labels folders if it is a class; "
            "otherwise keep the splits in train/ and test/, or add --labels none"
        )


def _check_lower_splits(paths: Iterable[list[str]]) -> None:
    """Stop at splits below the top, as in `cat/train/` and `cat/test/`, whose test images would be trained on."""
    inside: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        for depth in range(1, len(path)):
            inside["/".join(path[:depth])].add(path[depth])
    known = split_words(set().union(*inside.values()))
    for parent, subfolders in sorted(inside.items()):
        named = sorted(name for name in subfolders if name in known)
        if _has_both_sides(map(known.__getitem__, named)):
            raise UserError(
                f"{parent}/ holds {'/ and '.join(named)}/, but splits must be the top folders, as in train/cat/: "
                "move them there; if they are not splits, add --labels folders or --labels none"
            )


def _check_classes(folders: dict[str, str]) -> None:
    """`folders` has one for each class."""
    for name, folder in folders.items():
        check_utf8(name, f"the folder {folder}")
    if pair := other_case(folders):
        raise UserError(
            f"the classes of {folders[pair[0]]} and {folders[pair[1]]} differ only in letter case; "
            "spell them alike, or rename one if they are two classes"
        )
