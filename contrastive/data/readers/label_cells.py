"""Reading several labels for an image from a CSV's cells: a list in one column, or a 0/1 column for each label."""

import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Literal

from contrastive.config.common import TaskName
from contrastive.data.readers.names import tidy
from contrastive.data.readers.source import Tags
from contrastive.errors import UserError

Heading = Literal["class", "label", "labels", "tags", "predicted class", "predicted labels"]
"""What a header says of its column of labels: its title, or that `predict` wrote it."""
NO_TAGS = "[]"
"""The list of an image that has none of the labels. An empty cell is an unlabelled image."""
says_yes = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|y|x", re.IGNORECASE).fullmatch
says_no = re.compile(r"0([.,]0*)?(e\+?0+)?|false|no|n", re.IGNORECASE).fullmatch
_SEPARATOR = re.compile(r"[,;|\n]")
_STRONG_SEPARATOR = re.compile(r"[;|]")
"""Unlike commas and line breaks, these are rare within a name."""
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_QUOTED = re.compile(rf"(?<=[\[,\s])(?:{_STRING})")
_ITEM = re.compile(rf"(?:np\.\w+\(({_STRING}|\d++)\)|({_STRING}|\d++))[,\s]*+")
_PRINTED = re.compile(rf"(?:array\(|set)?[\[({{]\s*((?:{_ITEM.pattern})*)[\])}}](?:,\s*dtype=\S+)?\)?")


def join_list(labels: list[str], among: list[str]) -> str:
    """A cell that reads back as `labels`, which are some of the labels `among`."""
    if any(_SEPARATOR.search(name) or _as_list(name).startswith("[") for name in among):
        return json.dumps(labels, ensure_ascii=False)
    return "; ".join(labels) or NO_TAGS


def split_lists(cells: list[str], heading: Heading, file: object, task: TaskName = "auto") -> list[list[str]] | None:
    """The labels in each cell of a column, or None if every cell is one class's name, however it is punctuated.

    Stops where the cells could be either, and neither the heading nor the task says which.
    """
    if heading == "class" and task != "multi":
        return None
    cells = list(map(_as_list, cells))
    distinct = dict.fromkeys(cell for cell in cells if cell and cell != NO_TAGS).keys()
    bracketed = all(cell[0] + cell[-1] == "[]" for cell in distinct)
    quoted = {
        cell: [re.sub(r"\\(['\"\\])", r"\1", word[1:-1]) for word in found]
        for cell in distinct
        if (bracketed or _PRINTED.fullmatch(cell)) and (found := _QUOTED.findall(cell))
    }
    is_marked = NO_TAGS in cells or bool(quoted) or (bracketed and bool(distinct))
    if task == "single" and not is_marked:
        return None
    texts = _unwrapped({cell: cell[1:-1] if bracketed else cell for cell in distinct if cell not in quoted})
    is_declared = is_marked or task == "multi" or heading in ("tags", "predicted labels")
    if not is_declared and not _are_lists(texts.values(), heading, file):
        return None
    if not (bracketed or quoted) and _is_spaced(texts.values(), heading, is_marked, file):
        lists = {cell: text.split() for cell, text in texts.items()}
    else:
        lists = quoted | _split_at_signs(texts, file)
    return [list(dict.fromkeys(filter(None, map(str.strip, lists.get(cell, []))))) for cell in cells]


def _unwrapped(texts: dict[str, str]) -> dict[str, str]:
    """A line break is a space if another cell has the same text on one line."""
    on_one_line = {tidy(text) for text in texts.values() if "\n" not in text}
    return {cell: tidy(text) if tidy(text) in on_one_line else text for cell, text in texts.items()}


def _are_lists(texts: Collection[str], heading: Heading, file: object) -> bool:
    """Whether cells under `label` or `labels` are lists. They are if their parts are labels by themselves."""
    parts = {text: _parts(text) for text in texts}
    alone = {part for each in parts.values() if len(each) == 1 for part in each}
    joined = [text for text in texts if len(parts[text]) > 1]
    strong = [text for text in joined if _STRONG_SEPARATOR.search(text)]
    if (strong and heading == "labels") or any(parts[text] & alone for text in strong):
        if heading == "predicted class":
            raise _one_or_several(strong[0], file)
        return True
    if heading == "predicted class":
        return False
    if any(parts[text] <= alone for text in joined if "\n" not in text):
        return True
    company = Counter(part for each in set(parts.values()) for part in each)
    doubtful = [text for text in joined if "\n" in text or any(company[part] > 1 for part in parts[text])]
    if strong or doubtful:
        raise _one_or_several((strong or doubtful)[0], file)
    if not joined and _has_few_words(texts):
        raise _one_or_several(max(texts, key=len), file)
    return False


def _is_spaced(texts: Collection[str], heading: Heading, is_marked: bool, file: object) -> bool:
    """Whether lists have just spaces between their labels."""
    if any(re.search("[,;|]", text) for text in texts):
        return False
    has_breaks = any("\n" in text for text in texts)
    if heading == "tags" and has_breaks and any(" " in text for text in texts):
        raise UserError(f"the tags in {file} have both spaces and line breaks between them; use semicolons")
    may_be_spaced = heading in ("label", "labels") and not (is_marked or has_breaks)
    return heading == "tags" or (may_be_spaced and _has_few_words(texts))


def _has_few_words(texts: Collection[str]) -> bool:
    """Whether cells are more than their words, as combinations are."""
    return len(set(texts)) > len({word for text in texts for word in text.split()})


def _split_at_signs(texts: dict[str, str], file: object) -> dict[str, list[str]]:
    """Beside semicolons or bars, commas and line breaks part labels only if those also occur by themselves."""
    strong = [text for text in texts.values() if _STRONG_SEPARATOR.search(text)]
    if not strong:
        return {cell: _SEPARATOR.split(text) for cell, text in texts.items()}
    pieces = {cell: [each.strip(", \n") for each in _STRONG_SEPARATOR.split(text)] for cell, text in texts.items()}
    names = _unwrapped({piece: piece for each in pieces.values() for piece in each})
    parts = {name: _parts(name) for name in names.values()}
    alone = {part for each in parts.values() if len(each) == 1 for part in each}
    joined = [name for name, each in parts.items() if len(each) > 1]
    if any(parts[name] <= alone for name in joined):
        return {cell: _SEPARATOR.split(";".join(map(names.__getitem__, each))) for cell, each in pieces.items()}
    commas_are_in_names = any("," in text for text in strong)  # As in `Oak, red; Elm`.
    if doubtful := [name for name in joined if "\n" in name or parts[name] & alone or not commas_are_in_names]:
        raise UserError(
            f"{_shown(doubtful[0])} in {file} could be one label or several: "
            "put semicolons between all labels, or write JSON lists if a label holds a comma"
        )
    return {cell: [names[piece] for piece in each] for cell, each in pieces.items()}


def _parts(text: str) -> frozenset[str]:
    return frozenset(filter(None, (tidy(part).casefold() for part in _SEPARATOR.split(text))))


def _one_or_several(text: str, file: object) -> UserError:
    return UserError(
        f"{_shown(text)} in {file} could be one class or several labels; add --task single or --task multi"
    )


def _shown(text: str) -> str:
    return "“" + text.replace("\n", "\\n") + "”"


def _as_list(cell: str) -> str:
    """A tuple, a set or an array, as Python prints it, in the form of a list. Any other cell stays as it is."""
    printed = _PRINTED.fullmatch(cell)
    return f"[{', '.join(map(''.join, _ITEM.findall(printed[1])))}]" if printed else cell


def indicator_columns(columns: dict[str, list[str]], lines: list[int], file: object) -> list[str]:
    """The titles of the columns that say yes or no."""
    titles = []
    for title, cells in columns.items():
        filled = [(line, cell) for line, cell in zip(lines, cells, strict=True) if cell]
        odd = [(line, cell) for line, cell in filled if not (says_yes(cell) or says_no(cell))]
        if odd and (len(odd) < len(filled) / 2 or all(cell == "-1" for _, cell in odd)):
            line, cell = odd[0]
            raise UserError(f"{file}, line {line}, has {cell} under {title}; use 1, 0 or, for not known, an empty cell")
        if filled and not odd:
            titles.append(title)
    return titles if len(titles) > 1 else []


def read_indicators(columns: dict[str, list[str]]) -> list[Tags | None]:
    """Each row's labels; None if all its cells are empty. Where no cell of the file says no, an empty one does."""
    has_no = any(says_no(cell) for cells in columns.values() for cell in cells)
    return [
        Tags(
            tuple(title for title, cell in zip(columns, row, strict=True) if says_yes(cell)),
            tuple(title for title, cell in zip(columns, row, strict=True) if has_no and not cell),
        )
        if any(row)
        else None
        for row in zip(*columns.values(), strict=True)
    ]
