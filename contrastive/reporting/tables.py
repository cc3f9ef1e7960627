"""CSV files that open safely and legibly in a spreadsheet."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np

from contrastive.data.manifest import Manifest
from contrastive.data.readers.table import FORMULA_SIGNS
from contrastive.data.splits import Splits


def row_writer(file: IO[bytes], names: Iterable[str]) -> Callable[[Iterable[str]], None]:
    """A function that writes a row to `file`. `names` are all of the user's names that the rows may hold."""
    if not all(name.isascii() for name in names):
        file.write(codecs.BOM_UTF8)  # Without it, Excel garbles all but ASCII.
    table = csv.writer(codecs.getwriter("utf-8")(file, "replace"))
    return lambda cells: table.writerow(map(_as_text, cells))


def copies_table(images: Manifest, splits: Splits) -> bytes:
    """The pairs of duplicates, with the use of each image. Those with a test image that was left out come first."""
    uses = np.full(len(images.names), "left out", object)
    for use in ("pretrain", "train", "validation", "test"):
        uses[getattr(splits, use)] = use
    file = io.BytesIO()
    write = row_writer(file, (images.names[index] for index in images.pairs.flat))
    write(["path", "use", "copy_path", "copy_use", "kind"])
    for first, second in images.pairs_by_interest(splits.left_out):
        kind = "exact" if images.content_hashes[first] == images.content_hashes[second] else "near"
        write([images.names[first], uses[first], images.names[second], uses[second], kind])
    return file.getvalue()


def _as_text(cell: str) -> str:
    """A name that a spreadsheet will not run as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(FORMULA_SIGNS) and not re.fullmatch(r"-\d+", cell) else cell
