"""The run folder. No other code knows its file names or its format version."""

import io
import json
import pickle
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import yaml
from filelock import FileLock, Timeout
from torch import nn

from contrastive.data.splits import History
from contrastive.errors import UserError
from contrastive.files import replacing, write_whole
from contrastive.models.classifier import Classifier, RootedLinear
from contrastive.models.encoder import Encoder
from contrastive.models.interface import SPARSE, Architecture, ImageEncoder

FORMAT = 1

_MANIFEST = "run.json"
_CONFIG = "config.yaml"
_PROBE_CONFIG = "probe.yaml"
_ENCODER = "encoder.safetensors"
_HEAD = "head.safetensors"
_HISTORY = "images.npz"
_METRICS = "metrics.jsonl"
_CHECKPOINT = "checkpoint.pt"
_PROBE = "probe.json"
_ROBUSTNESS = "robustness.json"
_PREDICTIONS = "predictions.npz"
_PAGE = "report.html"
_REPORTS = "reports"
_GRAPH, _GRAPH_PICTURE = "label_graph.npz", "label_graph.png"
_OF_HEAD = (_HEAD, _GRAPH, _GRAPH_PICTURE, _PROBE_CONFIG, _PROBE, _ROBUSTNESS, _PREDICTIONS, _PAGE, _REPORTS)
_ALL = (*_OF_HEAD, _ENCODER, _CHECKPOINT, _HISTORY, _METRICS, _CONFIG, _MANIFEST)


@dataclass(frozen=True)
class Provenance:
    """What an encoder has been through.

    Attributes:
        augmentations: The names of those that it was trained with, or None for weights from elsewhere.
    """

    augmentations: list[str] | None = None
    history: History = field(default_factory=History)


class StoredClassifier(Classifier):
    """A run's classifier. It carries its provenance, so that it is never scored on its training images."""

    provenance: Provenance


def check_free(path: Path, overwrite: bool, mark: str = "") -> None:
    """Refuse to write a user's file over another, unless told to, or ever over a part of a run.

    A file with `mark` near its start is an earlier one of the same kind, and cheap to make again.
    """
    if Run(path.parent).exists() and path.name.lower() in _ALL:
        raise UserError(f"{path} is one of a run's own files; choose another --out")
    if path.exists() and not overwrite and not (mark and mark.encode() in path.read_bytes()[:1024]):
        raise UserError(f"{path} exists; choose another --out, or add --overwrite")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def _write_weights(path: Path, module: nn.Module) -> None:
    write_whole(
        path, safetensors.torch.save({name: value.cpu().contiguous() for name, value in module.state_dict().items()})
    )


class Report:
    """A folder that holds one robustness report."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.page = folder / _PAGE

    def exists(self) -> bool:
        return (self.folder / _ROBUSTNESS).exists()

    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / _ROBUSTNESS).read_text())

    def predictions(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / _PREDICTIONS) as arrays:
            return dict(arrays)

    def place_for(self, key: str, title: str) -> "Report":
        """This folder, unless it holds some other report: then a folder of its own below it."""
        if self.summary().get("key") == key if self.exists() else not self.page.exists():
            return self
        return Report(self.folder / _REPORTS / f"{_slug(title)}-{key[:8]}")

    def with_later_ones(self) -> list["Report"]:
        """Every report in or below this folder, the first one first."""
        reports = [self, *map(Report, sorted(self.folder.glob(f"{_REPORTS}/*")))]
        return [report for report in reports if report.exists()]

    def save(self, summary: dict[str, Any], predictions: dict[str, Any], page: str) -> None:
        with replacing(self.folder / _PREDICTIONS) as file:
            np.savez_compressed(file, **predictions)
        write_whole(self.page, page)
        _write_json(self.folder / _ROBUSTNESS, summary)


class Run:
    """A folder with all that one run learnt and measured."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.report = Report(self.folder)

    @classmethod
    def fresh(cls, title: str) -> "Run":
        """A new folder under `runs/`."""
        for number in count(1):
            folder = Path("runs", _slug(title) + (f"-{number}" if number > 1 else ""))
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return cls(folder)

    def exists(self) -> bool:
        return (self.folder / _MANIFEST).exists()

    def has_encoder(self) -> bool:
        return (self.folder / _ENCODER).exists()

    def has_checkpoint(self) -> bool:
        return (self.folder / _CHECKPOINT).exists()

    def has_later_probe(self) -> bool:
        return (self.folder / _PROBE_CONFIG).exists()

    def has_head(self) -> bool:
        return (self.folder / _HEAD).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands from writing here. The system frees the lock if this process dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.folder} is in use by another run") from None
        try:
            yield
        finally:
            lock.release()

    def clear(self, overwrite: bool, head_only: bool = False) -> None:
        """Make room for a new run, or for a new head. Files that are not a run's are never touched."""
        if self.exists():
            self._manifest()  # A newer format may have files that this version would leave behind.
        present = [self.folder / name for name in (_OF_HEAD if head_only else _ALL) if (self.folder / name).exists()]
        if present and not self.exists():
            raise UserError(f"{self.folder} is not a run folder but has a {present[0].name}; choose another --out")
        learnt = {_HEAD, _ENCODER, _CHECKPOINT} & {path.name for path in present}
        if learnt and not overwrite:
            advice = "" if self.has_encoder() else ", add --resume to go on with it"
            raise UserError(f"{self.folder} already holds a run; choose another --out{advice}, or add --overwrite")
        for path in present:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def begin(self, config: dict[str, Any], architecture: Architecture, provenance: Provenance) -> None:
        """Record what the run is, before anything is learnt."""
        manifest = {"format": FORMAT, "architecture": asdict(architecture), "augmentations": provenance.augmentations}
        _write_json(self.folder / _MANIFEST, manifest)
        self.save_history(provenance.history)
        self.save_config(config)
        (self.folder / _METRICS).touch()

    def save_config(self, config: dict[str, Any], of_later_probe: bool = False) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_whole(self.folder / (_PROBE_CONFIG if of_later_probe else _CONFIG), text)

    def config(self, latest: bool = False) -> dict[str, Any]:
        """The settings that made the run or, if `latest` and there was one, those of a later probe in it."""
        self._manifest()
        later = latest and self.has_later_probe()
        return yaml.safe_load((self.folder / (_PROBE_CONFIG if later else _CONFIG)).read_bytes())

    def save_history(self, history: History) -> None:
        with replacing(self.folder / _HISTORY) as file:
            np.savez(file, **asdict(history))

    def provenance(self) -> Provenance:
        augmentations = self._manifest()["augmentations"]
        with np.load(self.folder / _HISTORY) as arrays:
            return Provenance(augmentations, History(**arrays))

    def save_encoder(self, encoder: ImageEncoder) -> None:
        _write_weights(self.folder / _ENCODER, encoder)

    def architecture(self) -> Architecture:
        return Architecture(**self._manifest()["architecture"])

    def encoder(self) -> ImageEncoder:
        architecture = self.architecture()
        if architecture.backbone == SPARSE:
            from contrastive.classical.sparse_encoder import SparseEncoder  # Importing Kornia would delay every start.

            encoder: ImageEncoder = SparseEncoder(architecture)
        else:
            encoder = Encoder(architecture)
        if not self.has_encoder():
            raise UserError(f"{self.folder} has no encoder yet; finish its training with --resume")
        encoder.load_state_dict(self._weights(_ENCODER))
        return encoder.eval()

    def save_head(self, classifier: Classifier, scores: dict[str, Any], augmentations: list[str]) -> None:
        """Store a head, with its scores and the augmentations that it alone was fitted with."""
        of_head: dict[str, Any] = {"classes": classifier.classes, "head_augmentations": augmentations}
        of_head |= {"thresholds": classifier.thresholds, "rooted": isinstance(classifier.head, RootedLinear)}
        _write_json(self.folder / _MANIFEST, self._manifest() | of_head)
        _write_json(self.folder / _PROBE, scores)
        _write_weights(self.folder / _HEAD, classifier.head)

    def save_label_graph(self, arrays: dict[str, Any], picture: bytes) -> Path:
        """Store what a graph head was made from, and return where its picture is."""
        with replacing(self.folder / _GRAPH) as file:
            np.savez(file, **arrays)
        write_whole(self.folder / _GRAPH_PICTURE, picture)
        return self.folder / _GRAPH_PICTURE

    def probe_scores(self) -> dict[str, Any]:
        return json.loads((self.folder / _PROBE).read_text())

    def classifier(self) -> StoredClassifier:
        encoder = self.encoder()
        if not self.has_head():
            raise UserError(f"{self.folder} has an encoder but no classifier; train one with `contrastive probe`")
        manifest = self._manifest()
        head = (RootedLinear if manifest.get("rooted") else nn.Linear)(encoder.width, len(manifest["classes"]))
        head.load_state_dict(self._weights(_HEAD))
        classifier = StoredClassifier(encoder, head, manifest["classes"], manifest.get("thresholds"))
        classifier.provenance = known = self.provenance()
        if known.augmentations is not None:
            used = sorted({*known.augmentations, *manifest["head_augmentations"]})
            classifier.provenance = Provenance(used, known.history)
        return classifier.eval()

    def log(self, row: dict[str, Any]) -> None:
        with (self.folder / _METRICS).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows, without a last one that was cut short."""
        path = self.folder / _METRICS
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def rewind_metrics(self, step: int) -> None:
        """Forget the rows after `step`, which a resumed run logs again."""
        write_whole(
            self.folder / _METRICS, "".join(json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step)
        )

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()  # Writing by itself, torch would report a full disk as a fault of its own.
        torch.save(state, content)
        write_whole(self.folder / _CHECKPOINT, content.getvalue())

    def checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / _CHECKPOINT
        try:
            return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None
        except (pickle.UnpicklingError, RuntimeError, EOFError):
            raise UserError(f"{path} is damaged, or holds more than a checkpoint; delete it to start afresh") from None

    def _weights(self, name: str) -> dict[str, torch.Tensor]:
        try:
            return safetensors.torch.load_file(self.folder / name)
        except safetensors.SafetensorError as error:
            raise UserError(f"{self.folder / name} is damaged: {error}") from error

    def _manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(f"{self.folder} {'is not a run folder' if self.folder.exists() else 'does not exist'}")
        try:
            manifest = json.loads((self.folder / _MANIFEST).read_text())
            newer = manifest["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.folder / _MANIFEST} is damaged, or is another program's") from None
        if newer:
            raise UserError(f"{self.folder} has format {manifest['format']}; upgrade robust-contrastive to open it")
        return manifest


def _slug(title: str) -> str:
    return re.sub(r"[^\w-]+", "-", title).strip("-") or "data"
