"""Where the cache lies, who may read it, and how large it may grow."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import platformdirs
from filelock import FileLock

from contrastive.errors import UserError

DEFAULT_GB = 20
_ENTRY = re.compile(r"[0-9a-f]{16}-\d+-\d+")
_IN_USE: WeakKeyDictionary[object, Path] = WeakKeyDictionary()


def cache_folder() -> Path:
    """Where decoded images and downloads are kept."""
    return Path(os.environ.get("CONTRASTIVE_CACHE") or platformdirs.user_cache_dir("robust-contrastive"))


def entries_folder() -> Path:
    """The folder of decoded images, which only this user can enter."""
    folder = cache_folder() / "decoded"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def mark_in_use(entry: Path, user: object) -> None:
    """Make `entry` the most recently used, and keep this process from deleting it while `user` lives."""
    os.utime(entry)
    _IN_USE[user] = entry


def bytes_in(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def make_room(needed: int, entry: Path) -> None:
    """Delete other entries, the least recently used first, until they and `needed` bytes are within the limit."""
    others = {}
    for other in entry.parent.iterdir():
        if other != entry and _ENTRY.fullmatch(other.name):
            with suppress(FileNotFoundError):  # Another process may be changing it.
                others[other] = other.stat().st_mtime_ns, bytes_in(other)
    excess = needed + sum(size for _, size in others.values()) - _limit()
    for other in sorted(others.keys() - _IN_USE.values(), key=others.__getitem__):
        if excess > 0:
            with suppress(OSError), FileLock(other.with_suffix(".lock"), blocking=False):
                shutil.rmtree(other)
                excess -= others[other][1]


def _limit() -> float:
    text = os.environ.get("CONTRASTIVE_CACHE_GB") or str(DEFAULT_GB)
    if not re.fullmatch(r"\d*\.?\d+", text.strip()):
        raise UserError(f"CONTRASTIVE_CACHE_GB is {text}; give a number of gigabytes, such as {DEFAULT_GB}")
    return float(text) * 1e9
