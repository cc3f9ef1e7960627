"""The files of a robustness report."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from contrastive.errors import UserError
from contrastive.files import Output, Signature, has_signature, read_arrays, reading

_SUMMARY = "robustness.json"
_PREDICTIONS = "predictions.npz"
_PAGE = "report.html"
_LATER = "reports"
REPORT_FILES: dict[str, Signature] = {
    _SUMMARY: (b'{\n "clean_accuracy": ', b',\n "corrupted_accuracy": '),
    _PREDICTIONS: (b"names.npy", b"clean_confidence.npy", b"perturbed.npy"),
    _PAGE: (b"<title>Robustness of ", b"default-src 'none'; img-src data:"),
}


class Report:
    """A folder that holds one robustness report."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.page = folder / _PAGE
        self._files = {name: Output(folder / name, signature=signature) for name, signature in REPORT_FILES.items()}

    def exists(self) -> bool:
        return has_signature(self.folder / _SUMMARY, REPORT_FILES[_SUMMARY])

    def summary(self) -> dict[str, Any]:
        with reading(self.folder / _SUMMARY):
            return json.loads((self.folder / _SUMMARY).read_bytes())

    def predictions(self) -> dict[str, np.ndarray]:
        return read_arrays(self.folder / _PREDICTIONS)

    def place_for(self, key: str, title: str) -> Report:
        """This folder, unless another report or the user's files are in the way: then a folder of its own below it."""
        own_folder = Report(self.folder / _LATER / f"{slug(title)}-{key[:8]}")
        for place in (self, own_folder):
            if place.earlier().get("key") in (None, key) and all(file.is_free() for file in place._files.values()):
                return place
        raise UserError(f"{own_folder.folder} holds files that are not this report's; move them, or change --out")

    def later_ones(self) -> list[Report]:
        """The reports in folders of their own below this one."""
        return [report for folder in sorted(self.folder.glob(f"{_LATER}/*")) if (report := Report(folder)).exists()]

    def delete_later_ones(self) -> None:
        """Delete those reports' files, and their folders if nothing else is in them."""
        for report in self.later_ones():
            for file in report._files.values():
                if file.is_free():
                    file.path.unlink(missing_ok=True)
            for folder in (report.folder, report.folder.parent):
                with suppress(OSError):
                    folder.rmdir()

    def save(self, summary: dict[str, Any], predictions: dict[str, Any], page: str) -> None:
        self._files[_PREDICTIONS].write_arrays(predictions, compressed=True)
        self._files[_PAGE].write(page)
        self._files[_SUMMARY].write(as_json(summary))

    def earlier(self) -> dict[str, Any]:
        """The summary of the report here; empty if there is no readable one."""
        with suppress(UserError):
            return self.summary() if self.exists() else {}
        return {}


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def slug(title: str) -> str:
    """A title as a folder's name."""
    return re.sub(r"[^\w-]+", "-", title).strip("-") or "data"
