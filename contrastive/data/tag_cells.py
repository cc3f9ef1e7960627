"""Reading several labels for an image from a CSV's cells: a list in one column, or a 0/1 column for each label."""

import json
import re
from collections import Counter

from contrastive.data.source import Tags
from contrastive.errors import UserError

NO_TAGS = "[]"
"""The list of an image that has none of the labels. An empty cell is an unlabelled image."""
_YES = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|y|x", re.IGNORECASE).fullmatch
_NO = re.compile(r"0([.,]0*)?(e\+?0+)?|false|no|n", re.IGNORECASE).fullmatch
_SEPARATOR = re.compile(r"[,;|\n]")
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_QUOTED = re.compile(rf"(?<=[\[,\s])(?:{_STRING})")
_ITEM = re.compile(rf"(?:np\.\w+\(({_STRING}|\d++)\)|({_STRING}|\d++))[,\s]*+")
_PRINTED = re.compile(rf"(?:array\(|set)?[\[({{]\s*((?:{_ITEM.pattern})*)[\])}}](?:,\s*dtype=\S+)?\)?")


def join_list(labels: list[str], among: list[str]) -> str:
    """A cell that reads back as `labels`, which are some of the labels `among`."""
    if any(_SEPARATOR.search(name) or _as_list(name).startswith("[") for name in among):
        return json.dumps(labels, ensure_ascii=False)
    return "; ".join(labels) or NO_TAGS


def split_lists(cells: list[str], title: str, file: object) -> list[list[str]] | None:
    """The labels in each cell of a column, or None if every cell is one class's name, however it is punctuated.

    Cells are lists if their parts recur in other company. Under the title `tags` they always are; under `class` never.
    """
    if title not in ("label", "tag"):
        return None
    cells = list(map(_as_list, cells))
    distinct = set(cells) - {"", NO_TAGS}
    bracketed = all(cell[0] + cell[-1] == "[]" for cell in distinct)
    printed = {cell for cell in distinct if _PRINTED.fullmatch(cell) and _QUOTED.search(cell)}
    punctuated = (
        bracketed or printed or (title == "label" and NO_TAGS in cells) or any(map(_SEPARATOR.search, distinct))
    )

    def parts(cell: str) -> list[str]:
        if (bracketed or cell in printed) and (quoted := _QUOTED.findall(cell)):
            words = [re.sub(r"\\(['\"\\])", r"\1", word[1:-1]) for word in quoted]
        else:
            words = _SEPARATOR.split(cell[1:-1] if bracketed else cell) if punctuated else cell.split()
        return list(dict.fromkeys(filter(None, map(str.strip, words))))

    lists = {cell: parts(cell) for cell in distinct}
    company = Counter(part for each in set(map(frozenset, lists.values())) for part in each)
    if title == "label" and not punctuated and len(distinct) > len(company):
        raise UserError(
            f"the labels in {file} may be lists with spaces between them, such as {max(distinct, key=len)}: "
            "call the column tags if they are, or class if each is one name"
        )
    is_listed = (
        title == "tag"
        or NO_TAGS in cells
        or (bracketed and bool(distinct))
        or bool(printed)
        or (punctuated and max(company.values(), default=0) > 1)
    )
    return [lists.get(cell, []) for cell in cells] if is_listed else None


def _as_list(cell: str) -> str:
    """A tuple, a set or an array, as Python prints it, in the form of a list. Any other cell stays as it is."""
    printed = _PRINTED.fullmatch(cell)
    return f"[{', '.join(map(''.join, _ITEM.findall(printed[1])))}]" if printed else cell


def indicator_columns(columns: dict[str, list[str]], lines: list[int], file: object) -> list[str]:
    """The titles of the columns that say yes or no."""
    titles = []
    for title, cells in columns.items():
        filled = [(line, cell) for line, cell in zip(lines, cells, strict=True) if cell]
        odd = [(line, cell) for line, cell in filled if not (_YES(cell) or _NO(cell))]
        if odd and (len(odd) < len(filled) / 2 or all(cell == "-1" for _, cell in odd)):
            line, cell = odd[0]
            raise UserError(f"{file}, line {line}, has {cell} under {title}; use 1, 0 or, for not known, an empty cell")
        if not odd:
            titles.append(title)
    return titles if sum(any(columns[title]) for title in titles) > 1 else []


def read_indicators(columns: dict[str, list[str]]) -> list[Tags | None]:
    """Each row's labels; None if all its cells are empty. Where no cell of the file says no, an empty one does."""
    says_no = any(_NO(cell) for cells in columns.values() for cell in cells)
    return [
        Tags(
            tuple(title for title, cell in zip(columns, row, strict=True) if _YES(cell)),
            tuple(title for title, cell in zip(columns, row, strict=True) if says_no and not cell),
        )
        if any(row)
        else None
        for row in zip(*columns.values(), strict=True)
    ]
