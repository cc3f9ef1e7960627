"""Finding the splits in the columns of a CSV, whatever those are called."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from contrastive.data.readers.label_cells import says_no, says_yes
from contrastive.data.readers.names import words
from contrastive.data.readers.source import SplitName
from contrastive.data.readers.split_names import (
    is_plain,
    is_training,
    is_unlabelled,
    split_word,
    split_words,
    splits_of,
)
from contrastive.errors import UserError

_TITLES = re.compile(r"(data ?)?(set|subset|partition|fold|usage|phase)s?|.*\bsplits?\b.*")
_FLAG_WORDS = ("is", "in", "for", "use", "used")
_UNRELATED = ("labelled", "labeled", "valid")
"""Words that are no sign of a split by themselves."""

type RowSplits = list[SplitName | None]
"""The split of each row, or None where the file does not say."""


class Column(NamedTuple):
    title: str
    cells: list[str]


def find_splits(
    columns: list[Column], lines: list[int], file: Path, has_label_column: bool
) -> tuple[RowSplits, list[Column]]:
    """For a file with no column `split`: the splits, and the column of names or yes-or-no columns that gave them."""
    if named := [column for column in columns if _names_splits(column, file)]:
        first, *others = (read_split_column(column, lines, file) for column in named)
        if any(other != first for other in others):
            titles = ", ".join(column.title for column in named)
            raise UserError(f"{file} has several columns of splits ({titles}); call the one to use split")
        return first, named
    answers = [column for column in columns if _is_yes_or_no(column)]
    flags = [column for column in answers if _is_flag(column, answers, file, has_label_column)]
    return _read_flags(flags, lines, file) if flags else [None] * len(lines), flags


def read_split_column(column: Column, lines: list[int], file: Path) -> RowSplits:
    names = {cell: split_word(cell) for cell in dict.fromkeys(column.cells) if cell and not is_unlabelled(cell)}
    splits = splits_of({cell: word for cell, word in names.items() if word})
    plain = {split for cell, split in splits.items() if is_plain(cell)}
    for cell, word in names.items():
        if not word or (splits[cell] in plain and not is_plain(cell) and not is_training(word)):
            advice = "" if "split" in words(column.title) else ". If these are not splits, add an empty column split"
            raise UserError(
                f"{file}, line {lines[column.cells.index(cell)]}, has the split {cell} under {column.title}; "
                f"use train, val or test, or leave it empty{advice}"
            )
    return [splits.get(cell, "train") if cell else None for cell in column.cells]


def _names_splits(column: Column, file: Path) -> bool:
    """Whether a column names a training split and another or, under a title such as `set`, mostly splits."""
    counts, title = Counter(filter(None, column.cells)), " ".join(words(column.title))
    named = split_words(counts)
    trains = any(is_training(word) and word not in _UNRELATED for word in named.values())
    held_out = [word for word in named.values() if not is_training(word)]
    is_mostly = 2 * sum(map(counts.__getitem__, named)) > counts.total()
    if _TITLES.fullmatch(title) and (is_mostly or "test" in held_out):
        return True
    if trains and held_out:
        return is_mostly or len(counts) - len(named) < 3
    marks_some = len(named) == len(counts) and "" in column.cells and set(held_out) - set(_UNRELATED)
    if marks_some or (title == "partition" and counts.keys() in ({"0", "1"}, {"0", "1", "2"})):
        raise _doubt(column, file)
    return False


def _is_yes_or_no(column: Column) -> bool:
    return any(column.cells) and all(says_yes(cell) or says_no(cell) for cell in set(column.cells) if cell)


def _flag_word(column: Column) -> str | None:
    return split_word(" ".join(word for word in words(column.title) if word not in _FLAG_WORDS))


def _is_flag(column: Column, answers: list[Column], file: Path, has_label_column: bool) -> bool:
    """Whether a yes-or-no column, such as `is_test`, marks a split. `train` may be a vehicle, and `valid` a check."""
    word, title = _flag_word(column), words(column.title)
    if word in (None, "labelled", "labeled") or title == ["valid"] or (title == ["train"] and not has_label_column):
        return False
    among_labels = not has_label_column and any(
        words(other.title)[:1] == title[:1] and not _flag_word(other) for other in answers
    )
    if title in (["train"], ["test"], ["dev"], ["is", "valid"]) or (word == "train" and among_labels):
        raise _doubt(column, file)
    return True


def _read_flags(flags: list[Column], lines: list[int], file: Path) -> RowSplits:
    """A row with no yes is for training or, if the only column marks those rows, for testing."""
    marked = splits_of({column.title: word for column in flags if (word := _flag_word(column))})
    splits: list[SplitName | None] = []
    for line, *cells in zip(lines, *(column.cells for column in flags), strict=True):
        said = {marked[column.title] for column, cell in zip(flags, cells, strict=True) if says_yes(cell)}
        if len(said) == 1:
            splits.append(said.pop())
        elif not said and "train" not in marked.values():
            splits.append("train" if any(cells) else None)
        elif not said and len(flags) == 1 and any(cells):
            splits.append("test")
        else:
            raise UserError(f"{file}, line {line}, does not name one split under {', '.join(marked)}")
    return splits


def _doubt(column: Column, file: Path) -> UserError:
    return UserError(
        f"the column {column.title} of {file} may mark a split: if it does, call it split and write train, val or "
        "test in it; if not, add an empty column called split"
    )
