"""The spelling of the names of classes and files."""

import os
import unicodedata

from contrastive.errors import UserError


def tidy(name: str) -> str:
    """A name without stray spaces, and with one encoding of each accent."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def printable(text: str) -> str:
    """Text from the file system, with escapes for the bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def check_utf8(name: str, place: str) -> None:
    """Stop at a class's name that no run could store. `place` is the folder or file that has the name."""
    if printable(name) != name:
        raise UserError(f"{printable(place)} names a class, but the name is not UTF-8; rename it")
