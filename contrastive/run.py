"""The run folder. No other code knows its file names or its format version."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import yaml
from filelock import FileLock, Timeout
from torch import nn

from contrastive.config.parsing import STORED_SETTINGS
from contrastive.data.input_spec import InputSpec
from contrastive.data.splits import SeenImages
from contrastive.errors import UserError
from contrastive.files import Output, Signature, delete_unfinished, read_arrays, reading, writing
from contrastive.hardware import on_main
from contrastive.models.classifier import Classifier, RootedLinear
from contrastive.models.encoder import Architecture, Encoder
from contrastive.registry import build_encoder
from contrastive.report_folder import REPORT_FILES, Report, as_json, slug

FORMAT = 2
NEWER_SETTINGS = {"task": "auto"}
"""Settings that format 1 did not store, with the values that it acted on."""

_DESCRIPTION = "run.json"
_CONFIG = "config.yaml"
_PROBE_CONFIG = "probe.yaml"
_ENCODER = "encoder.safetensors"
_HEAD = "head.safetensors"
_SEEN_IMAGES = "images.npz"
_METRICS = "metrics.jsonl"
_CHECKPOINT = "checkpoint.pt"
_PROBE = "probe.json"
_COPIES = "copies.csv"
_GRAPH, _GRAPH_PICTURE = "label_graph.npz", "label_graph.png"
_OPTIONAL: dict[str, Signature] = REPORT_FILES | {
    _PROBE_CONFIG: STORED_SETTINGS,
    _PROBE: (b'"test_copies_dropped": ',),
    _GRAPH: (b"coefficients.npy", b"vectors.npy"),
    _GRAPH_PICTURE: (),
    _COPIES: (b"path,use,copy_path,copy_use,kind",),
}
"""Files that a run may lack, so that one of the same name may be the user's."""
_OF_HEAD = (_HEAD, *_OPTIONAL)
_ALL = (*_OF_HEAD, _ENCODER, _CHECKPOINT, _SEEN_IMAGES, _METRICS, _CONFIG, _DESCRIPTION)


class Provenance(NamedTuple):
    """What an encoder has been through.

    Attributes:
        augmentations: The names of those that it was trained with, or None for weights from elsewhere.
    """

    augmentations: list[str] | None = None
    seen: SeenImages = SeenImages()


class StoredClassifier(Classifier):
    """A run's classifier. It carries its provenance, so that it is never scored on its training images."""

    provenance: Provenance
    folder: Path


def checked_output(path: Path, overwrite: bool, signature: Signature = ()) -> Output:
    """A file that the user asked for, once it is known to be free. A part of a run never is."""
    if Run(path.parent).exists() and path.name.lower() in _ALL:
        raise UserError(f"{path} is one of a run's own files; choose another --out")
    output = Output(path, overwrite, signature)
    output.check()
    return output


def choose_run(out: Path | None, title: str) -> Run:
    """The folder `out`, or else a new one under `runs/`."""

    def new_folder() -> Path:
        for number in count(1):
            with suppress(FileExistsError):
                (folder := Path("runs", slug(title) + (f"-{number}" if number > 1 else ""))).mkdir(parents=True)
                break
        return folder

    return Run(out or on_main(new_folder))


class Run:
    """A folder with all that one run learnt and measured."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(os.path.expanduser(folder))  # noqa: PTH111 (pathlib raises for an unknown user)
        self.report = Report(self.folder)

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    def exists(self) -> bool:
        return (self.folder / _DESCRIPTION).exists()

    def has_encoder(self) -> bool:
        return (self.folder / _ENCODER).exists()

    def has_checkpoint(self) -> bool:
        return (self.folder / _CHECKPOINT).exists()

    def has_later_probe(self) -> bool:
        return (self.folder / _PROBE_CONFIG).exists()

    def has_head(self) -> bool:
        return (self.folder / _HEAD).exists()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other commands from writing here. The system frees the lock if this process dies."""

        def acquire() -> None:
            try:
                held.enter_context(FileLock(self.folder / ".lock", blocking=False))
            except Timeout:
                raise UserError(f"{self.folder} is in use by another run") from None
            for name in _ALL:
                delete_unfinished(self.folder / name)

        with ExitStack() as held:
            on_main(acquire)
            yield

    def clear(self, overwrite: bool, head_only: bool = False) -> None:
        """Make room for a new run, or for a new head. Files that are not a run's are never touched."""
        present = [self.folder / name for name in (_OF_HEAD if head_only else _ALL) if (self.folder / name).exists()]
        if not self.exists():
            if present:
                raise UserError(f"{self.folder} is not a run folder but has a {present[0].name}; choose another --out")
            return
        self._description()  # A newer format may have files that this version would leave behind.
        if {_HEAD, _ENCODER, _CHECKPOINT} & {path.name for path in present} and not overwrite:
            advice = "" if self.has_encoder() else ", add --resume to go on with it"
            raise UserError(f"{self.folder} already holds a run; choose another --out{advice}, or add --overwrite")
        self.check_room_for_head(overwrite)
        self.report.delete_later_ones()
        for path in present:
            path.unlink()

    def check_room_for_head(self, overwrite: bool) -> None:
        """Refuse if one of the user's files has a name that a head or its report needs."""
        for name, signature in _OPTIONAL.items():
            Output(self.folder / name, overwrite or (name == _GRAPH_PICTURE and self.has_head()), signature).check()

    def begin(self, config: dict[str, Any], architecture: Architecture, provenance: Provenance) -> None:
        """Record what the run is, before anything is learnt."""
        self.describe_encoder(architecture, provenance.augmentations)
        self.save_seen_images(provenance.seen)
        self.save_config(config)
        (self.folder / _METRICS).touch()

    def save_config(self, config: dict[str, Any], of_later_probe: bool = False) -> None:
        """Store the settings, without those that were meant for this one command."""
        config = config | {name: False for name in ("overwrite", "resume") if name in config}
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self._own(_PROBE_CONFIG if of_later_probe else _CONFIG).write(text)

    @contextmanager
    def stored_config(self, latest: bool = False) -> Iterator[dict[str, Any]]:
        """The settings that made the run or, if `latest` and there was one, those of a later probe in it.

        A file that was cut short can still be YAML, so an error within the block is blamed on it too.
        """
        self._description()
        path = self.folder / (_PROBE_CONFIG if latest and self.has_later_probe() else _CONFIG)
        with reading(path):
            yield NEWER_SETTINGS | yaml.safe_load(path.read_bytes())

    def config(self, latest: bool = False) -> dict[str, Any]:
        with self.stored_config(latest) as config:
            return config

    def save_seen_images(self, seen: SeenImages) -> None:
        self._own(_SEEN_IMAGES).write_arrays(seen._asdict())

    def provenance(self, with_head: bool = False) -> Provenance:
        stored = self._description()
        augmentations = stored["augmentations"]
        if with_head and augmentations is not None:
            augmentations = sorted({*augmentations, *stored["head_augmentations"]})
        return Provenance(augmentations, SeenImages(**read_arrays(self.folder / _SEEN_IMAGES)))

    def save_encoder(self, encoder: Encoder) -> None:
        self._save_weights(_ENCODER, encoder)

    def describe_encoder(self, architecture: Architecture, augmentations: list[str] | None) -> None:
        stored = asdict(architecture)
        self._update({"architecture": stored.pop("input") | stored, "augmentations": augmentations})

    def format(self) -> int:
        return self._description()["format"]

    def save_copies(self, table: bytes) -> Path:
        self._own(_COPIES).write(table)
        return self.folder / _COPIES

    def architecture(self) -> Architecture:
        with reading(self.folder / _DESCRIPTION):
            stored = self._description()["architecture"]
            spec = InputSpec(**{name: stored.pop(name) for name in ("image_size", "scaling", "depth")})
            return Architecture(input=spec, **stored)

    def encoder(self) -> Encoder:
        encoder = build_encoder(self.architecture())
        if not self.has_encoder():
            raise UserError(f"{self.folder} has no encoder yet; finish its training with --resume")
        self._load_weights(_ENCODER, encoder)
        return encoder.eval()

    def save_head(self, classifier: Classifier, scores: dict[str, Any], augmentations: list[str]) -> None:
        """Store a head, with its scores and the augmentations that it alone was fitted with."""
        of_head: dict[str, Any] = {"classes": classifier.classes, "head_augmentations": augmentations}
        of_head |= {"thresholds": classifier.thresholds, "rooted": isinstance(classifier.head, RootedLinear)}
        self._update(of_head)
        self._own(_PROBE).write(as_json(scores))
        self._save_weights(_HEAD, classifier.head)

    def save_label_graph(self, arrays: dict[str, Any], picture: bytes) -> Path:
        """Store what a graph head was made from, and return where its picture is."""
        self._own(_GRAPH).write_arrays(arrays)
        self._own(_GRAPH_PICTURE).write(picture)
        return self.folder / _GRAPH_PICTURE

    def probe_scores(self) -> dict[str, Any]:
        with reading(self.folder / _PROBE):
            return json.loads((self.folder / _PROBE).read_bytes())

    def classifier(self) -> StoredClassifier:
        encoder = self.encoder()
        if not self.has_head():
            raise UserError(f"{self.folder} has an encoder but no classifier; train one with `contrastive probe`")
        stored = self._description()
        head = (RootedLinear if stored.get("rooted") else nn.Linear)(encoder.width, len(stored["classes"]))
        self._load_weights(_HEAD, head)
        classifier = StoredClassifier(encoder, head, stored["classes"], stored.get("thresholds"))
        classifier.folder, classifier.provenance = self.folder.resolve(), self.provenance(with_head=True)
        return classifier.eval()

    def log(self, row: dict[str, Any]) -> None:
        with writing(self.folder / _METRICS), (self.folder / _METRICS).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows, without a last one that was cut short."""
        path = self.folder / _METRICS
        with reading(path):
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def rewind_metrics(self, step: int) -> None:
        """Forget the rows after `step`, which a resumed run logs again."""
        self._own(_METRICS).write("".join(json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()  # Writing by itself, torch would report a full disk as a fault of its own.
        torch.save(state, content)
        self._own(_CHECKPOINT).write(content.getvalue())

    def checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / _CHECKPOINT
        with reading(path, ", or holds more than a checkpoint; delete it to start afresh"):
            return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None

    def _update(self, changes: dict[str, Any]) -> None:
        earlier = self._description() if self.exists() else {}
        self._own(_DESCRIPTION).write(as_json(earlier | {"format": FORMAT} | changes))

    def _own(self, name: str) -> Output:
        """One of the run's files. `clear` has made sure that the name is free."""
        return Output(self.folder / name, overwrite=True)

    def _save_weights(self, name: str, module: nn.Module) -> None:
        weights = {key: value.cpu().contiguous() for key, value in module.state_dict().items()}
        self._own(name).write(safetensors.torch.save(weights))

    def _load_weights(self, name: str, module: nn.Module) -> None:
        with reading(self.folder / name):
            module.load_state_dict(safetensors.torch.load_file(self.folder / name))

    def _description(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(f"{self.folder} {'is not a run folder' if self.folder.exists() else 'does not exist'}")
        with reading(self.folder / _DESCRIPTION, ", or is another program's"):
            stored = json.loads((self.folder / _DESCRIPTION).read_bytes())
            if stored["format"] > FORMAT:
                raise UserError(f"{self.folder} has format {stored['format']}; upgrade robust-contrastive to open it")
            if "architecture" not in stored:
                raise ValueError("not a run's description")
            if stored["format"] == 1:
                stored["architecture"]["scaling"] = {"per_image": True}
            return stored
