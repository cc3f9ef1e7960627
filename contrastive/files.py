"""Reading and writing our own files.

One rule protects the user's: without `--overwrite`, a command replaces or deletes only what it wrote itself.
"""

import mmap
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from contrastive.errors import UserError

type Signature = tuple[bytes, ...]
"""Strings that all occur in every file of one kind that we write, and hardly in anyone else's."""


def has_signature(path: Path, signature: Signature) -> bool:
    """Whether `path` is one of our files of that kind."""
    if not (signature and path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(text) >= 0 for text in signature)


@dataclass(frozen=True)
class Output:
    """A file to be written, whole or not at all.

    Attributes:
        overwrite: Replace whatever file is there.
        signature: Recognises an earlier output that is cheap to make again, and so may be replaced.
    """

    path: Path
    overwrite: bool = False
    signature: Signature = ()

    def is_free(self) -> bool:
        return not self.path.exists(follow_symlinks=False) or self._may_replace()

    def check(self, remedy: str = "add --overwrite") -> None:
        """Fail before the work, and not after it, if the file cannot be written."""
        if self.path.is_dir():
            raise UserError(f"{self.path} is a folder; choose another --out")
        if not self.is_free():
            raise UserError(f"{self.path} exists; choose another --out, or {remedy}")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A file that takes the place of `path` once it is written whole, unless another has appeared there since."""
        unfinished = self.path.with_name(f".{self.path.name[:50]}.{secrets.token_hex(6)}.unfinished")
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with unfinished.open("xb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                if not self._may_replace():
                    self.path.touch(exist_ok=False)  # Of several commands, only one can succeed in this.
                unfinished.replace(self.path)
            finally:
                unfinished.unlink(missing_ok=True)

    def write(self, content: str | bytes) -> None:
        with self.open() as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)

    def write_arrays(self, arrays: dict[str, Any], compressed: bool = False) -> None:
        with self.open() as file:
            (np.savez_compressed if compressed else np.savez)(file, allow_pickle=False, **arrays)

    def _may_replace(self) -> bool:
        return self.overwrite or has_signature(self.path, self.signature)


def delete_unfinished(path: Path) -> None:
    """Delete what killed commands left of their attempts to write `path`. The caller holds its folder's lock."""
    for leftover in path.parent.glob(f".{path.name}.*unfinished"):
        leftover.unlink()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with reading(path), path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the error of a failed write, as the system does not for a full disk."""
    try:
        yield
    except OSError as error:
        raise UserError(f"could not write {path}: {error.strerror or error}") from error


@contextmanager
def reading(path: Path, advice: str = "; restore it, or run the command that wrote it again") -> Iterator[None]:
    """Turn any failure to parse or use the content of `path` into one line that names it."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except Exception as error:  # A cut file makes each format's reader raise errors of its own.
        if isinstance(error, PermissionError):
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        raise UserError(f"{path} is {'damaged' if path.exists() else 'missing'}{advice}") from error
