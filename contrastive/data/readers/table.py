"""Reading the rows of a labels CSV, as spreadsheets save it."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from contrastive.config.common import TaskName
from contrastive.data.readers.folders import SUFFIXES
from contrastive.data.readers.label_cells import Heading, indicator_columns, read_indicators, split_lists
from contrastive.data.readers.names import other_case, tidy
from contrastive.data.readers.source import SplitName, Tags
from contrastive.data.readers.split_columns import Column, find_splits, read_split_column
from contrastive.data.readers.split_names import is_unlabelled
from contrastive.errors import UserError

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
"""What a spreadsheet would run a cell for. An apostrophe in front keeps it text."""

_TITLES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile"),
    "label": ("label", "class", "classname", "category", "tag"),
    "split": ("split",),
    "group": ("group",),
}
_FENCE = re.compile(r"(`{3,}|~{3,})\w*")
_NOT_AVAILABLE = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "n/a")


class Row(NamedTuple):
    """A row, with its line in the file. `split` is None where the file does not say."""

    line: int
    path: str
    label: str | None
    split: SplitName | None
    group: str | None
    tags: Tags | None = None


class Table(NamedTuple):
    """The rows below the header, the titles of the columns that are not used and, if rows have several, the labels."""

    rows: list[Row]
    unused: list[str]
    tag_names: tuple[str, ...]
    notes: list[str]


def read_rows(file: Path, needs_labels: bool = True, task: TaskName = "auto") -> Table:
    """Read a CSV. Unless `needs_labels`, its labels are left out unread."""
    header, lines, grid = _read_cells(file)
    places = {name: place for name in _TITLES if (place := _column(header, name, file)) is not None}
    columns = [Column(title, [cells[place] for cells in grid]) for place, title in enumerate(header)]
    named = {name: columns[place] for name, place in places.items()}
    spare = [column for place, column in enumerate(columns) if column.title and place not in places.values()]
    notes = []
    if "split" in named:
        splits = read_split_column(named["split"], lines, file)
    else:
        groups = [named["group"]] if "group" in named else []
        splits, used = find_splits(spare + groups, lines, file, "label" in named)
        spare = [column for column in spare if column not in used]
        named = {name: column for name, column in named.items() if column not in used}
        notes = [f"Took the splits from the column {column.title}" for column in used]
    if not needs_labels:
        named.pop("label", None)
    values = (named[name].cells if name in named else [""] * len(lines) for name in ("path", "label", "group"))
    rows = [_row(file, *row) for row in zip(lines, splits, *values, strict=True)]
    table = Table(rows, [column.title for column in spare], (), notes)
    if "label" in named:
        table = _with_lists(table, named["label"].cells, _heading(header, named["label"].title), file, task)
    elif needs_labels:
        table = _with_indicators(table, [column.cells for column in spare], file)
    _check_spelling(table.rows, file)
    return table


def _read_cells(file: Path) -> tuple[list[str], list[int], list[list[str]]]:
    """The header, and the line and the cells of each row."""
    try:
        header, found = _split_at_header(file.read_text(encoding="utf-8-sig"), file)
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as “CSV UTF-8”") from None
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except csv.Error as error:
        raise UserError(f"{file} is not valid CSV: {error}") from None
    lines, grid = [], []
    for line, cells in found:
        if any(cells[len(header) :]):
            raise UserError(f"{file}, line {line}, has more cells than the header; quote names that hold the separator")
        if any(cells) and cells != header:
            lines.append(line)
            grid.append(cells + [""] * (len(header) - len(cells)))
    if not grid:
        raise UserError(f"{file} has no rows below its header")
    return header, lines, grid


def _heading(header: list[str], title: str) -> Heading:
    if header[:3] == ["path", "label", "confidence"]:
        return "predicted labels" if any(re.fullmatch(r"p\(.+\)", each) for each in header) else "predicted class"
    if _plain(title) == "label":
        return "labels" if "labels" in title.lower() else "label"
    return "tags" if _plain(title) == "tag" else "class"


def _with_lists(table: Table, cells: list[str], heading: Heading, file: Path, task: TaskName) -> Table:
    cells = [cell if row.label else "" for row, cell in zip(table.rows, cells, strict=True)]
    lists = split_lists(cells, heading, file, task)
    if lists is None:
        return table
    tags = [Tags(tuple(sorted({*map(tidy, each)}))) if cell else None for cell, each in zip(cells, lists, strict=True)]
    return _tagged(table, tags, sorted({name for each in tags if each for name in each.present}))


def _with_indicators(table: Table, cells: list[list[str]], file: Path) -> Table:
    columns = dict(zip(map(tidy, table.unused), cells, strict=True))
    names = indicator_columns(columns, [row.line for row in table.rows], file)
    if not names:
        others = ", ".join(table.unused) or "none"
        raise UserError(f"{file} has no column called label, nor a 0/1 column for each; its other columns: {others}")
    if twice := [
        name for name in names if [tidy(title).casefold() for title in table.unused].count(name.casefold()) > 1
    ]:
        raise UserError(f"{file} has two columns called {twice[0]}")
    table = table._replace(unused=[title for title in columns if title not in names])
    return _tagged(table, read_indicators({name: columns[name] for name in names}), names)


def _tagged(table: Table, tags: list[Tags | None], names: list[str]) -> Table:
    """If each labelled image has exactly one label, those are classes."""
    pairs = list(zip(table.rows, tags, strict=True))
    if all(len(each.present) == 1 and not each.unknown for each in tags if each):
        return table._replace(rows=[row._replace(label=each.present[0] if each else None) for row, each in pairs])
    return table._replace(rows=[row._replace(label=None, tags=each) for row, each in pairs], tag_names=tuple(names))


def _split_at_header(text: str, file: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the row, under any separator, that names the most columns; a title above it names fewer."""
    found: list[tuple[int, int, int, str]] = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for _, cells in zip(range(50), reader, strict=False):
            named = [name for name, titles in _TITLES.items() if set(map(_plain, cells)) & set(titles)]
            if "path" in named:
                found.append((-len(named), reader.line_num, len(found), separator))
    if not found:
        raise UserError(f"{file} needs a header row with a column called path, and usually one called label")
    _, first, _, separator = min(found)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    (_, header), *lines = [(reader.line_num, list(map(_text, row))) for row in reader if reader.line_num >= first]
    if broken := [line - "".join(cells).count("\n") for line, cells in lines if _is_runaway(cells, separator)]:
        raise UserError(f"{file} has a quotation mark that is not closed, near line {broken[0]}")
    return header, _without_fences(lines)


def _without_fences(lines: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """A Markdown fence closes the table. Below it, only lines that name an image are rows; the rest is prose."""
    end = next((n for n, (_, cells) in enumerate(lines) if cells and _FENCE.fullmatch(cells[0])), len(lines))
    return lines[:end] + [
        (line, cells) for line, cells in lines[end:] if any(cell.lower().endswith(SUFFIXES) for cell in cells)
    ]


def _is_runaway(cells: list[str], separator: str) -> bool:
    """Whether a cell has swallowed the rows below it. A note of several lines holds no file names."""
    return any(re.search(rf"\n.*\.\w{{3,4}}\"?({re.escape(separator)}|$)", cell) for cell in cells)


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title).lower().removesuffix("" if title.lower().strip().endswith("ss") else "s")


def _text(cell: str) -> str:
    cell = cell.replace("\0", "").strip().strip("\u200b\ufeff")
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_SIGNS) else cell


def _column(header: list[str], name: str, file: Path) -> int | None:
    """The place of the column whose title fits best."""
    titles = list(map(_plain, header))
    title = next((title for title in _TITLES[name] if title in titles), None)
    if title and titles.count(title) > 1:
        raise UserError(f"{file} has two columns called {title}")
    return titles.index(title) if title else None


def _row(file: Path, line: int, split: SplitName | None, path: str, label: str, group: str) -> Row:
    if not path:
        raise UserError(f"{file}, line {line}, has no path")
    if label in _NOT_AVAILABLE:
        raise UserError(
            f"{file}, line {line}, has the label {label}: empty the cell if the image has none, or rename the class"
        )
    label, group = tidy(label), tidy(group)
    return Row(line, path, label if label and not is_unlabelled(label) else None, split, group.casefold() or None)


def _check_spelling(rows: list[Row], file: Path) -> None:
    lines: dict[str, int] = {}
    for row in rows:
        for label in row.tags.present if row.tags else filter(None, [row.label]):
            lines.setdefault(label, row.line)
    if pair := other_case(lines):
        first, second = (f"{label} (line {lines[label]})" for label in pair)
        raise UserError(
            f"{file} has the labels {first} and {second}; spell them alike, or rename one if they are two classes"
        )
