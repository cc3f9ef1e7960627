"""The spelling of the names of classes and files."""

import re
import unicodedata
from collections.abc import Iterable

from contrastive.errors import UserError

_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_A-Za-z]+")


def tidy(name: str) -> str:
    """A name without stray spaces, and with one encoding of each accent."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def words(name: str) -> list[str]:
    """A name's words in lower case, whether it parts them by spaces, signs or capitals."""
    return [token.lower() for token in _TOKEN.findall(name)]


def printable(text: str) -> str:
    """Text from the file system, with escapes for the bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def check_utf8(name: str, place: str) -> None:
    """Stop at a class's name that no run could store. `place` is the folder or file that has the name."""
    if printable(name) != name:
        raise UserError(f"{printable(place)} names a class, but the name is not UTF-8; rename it")


def other_case(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two names that differ only in letter case."""
    first: dict[str, str] = {}
    return next(((other, name) for name in names if (other := first.setdefault(name.casefold(), name)) != name), None)
