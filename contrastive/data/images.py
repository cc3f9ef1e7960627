"""A data set, ready to be read by number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from contrastive.data import demo, named
from contrastive.data.cache import Decoded, decode_once
from contrastive.data.cache_space import cache_folder
from contrastive.data.copies import Thumbnails, copy_pairs, group_pairs, linked
from contrastive.data.datasets import ORIGIN, Datasets, read_datasets
from contrastive.data.decode import THUMBNAIL, sampled_bounds, skipping
from contrastive.data.folders import SUFFIXES, file_source, read_folder, version, walk
from contrastive.data.layout import Labels, Task
from contrastive.data.listed import read_listed
from contrastive.data.rgbd import depth_identities, read_depth
from contrastive.data.source import Entry, Source
from contrastive.data.tasks import for_task
from contrastive.data.voc import read_voc, voc_root
from contrastive.errors import UserError
from contrastive.scaling import Scaling

NO_LABEL = -1


@dataclass(frozen=True)
class ImageSet:
    """The readable images of a source, at one size. Arrays have one element for each image.

    Attributes:
        labels: Positions in `classes`, or `NO_LABEL`. For multi-label data it is each image's rarest label, which
            serves only to split and sample in proportion.
        targets: For multi-label data (N, classes): 1 where a label is present, 0 where absent, else `NO_LABEL`.
        parts: "train", "validation" or "test", as the source has it.
        identities: Numbers that only exact copies share.
        pairs: Images (K, 2) that are exact or near copies of each other.
        copy_groups: Numbers shared by the images that those pairs link.
        units: Numbers shared by the images that must stay on one side of a split: copies, and groups.
        decoded: The source's pixels, and `entries` each image's number in it.
        notes: What a user should know about how the images were read.
    """

    name: str
    size: int
    classes: list[str]
    names: list[str]
    labels: np.ndarray
    parts: np.ndarray
    identities: np.ndarray
    pairs: np.ndarray
    copy_groups: np.ndarray
    units: np.ndarray
    decoded: Decoded
    entries: np.ndarray
    notes: list[str]
    targets: np.ndarray | None = None

    def read(self, numbers: np.ndarray) -> Tensor:
        """The uint8 pixels (n, 3, size, size) of some images."""
        return torch.from_numpy(self.decoded.read(self.entries[numbers], self.size))

    def read_depth(self, numbers: np.ndarray) -> tuple[Tensor, ...]:
        """Their depth (n, 1, size, size) for RGB-D, in a tuple that is otherwise empty."""
        return read_depth(self.decoded.source, self.entries[numbers], self.size)

    def thumbnails(self, numbers: np.ndarray) -> Thumbnails:
        return Thumbnails(
            lambda positions: self.decoded.read(self.entries[numbers[positions]], THUMBNAIL), len(numbers)
        )

    def copies_of(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the `chosen` images, given as a mask or as numbers, and of their copies."""
        return np.isin(self.copy_groups, self.copy_groups[chosen])

    def known_from(self, identities: np.ndarray) -> np.ndarray:
        """A mask of the images with these identities, and of their copies."""
        return self.copies_of(np.isin(self.identities, identities))

    def pairs_by_interest(self, numbers: np.ndarray) -> np.ndarray:
        """The pairs of copies, led by those with just one of the images `numbers`, which is put first."""
        among = np.isin(self.pairs, numbers)
        pairs = np.where((among[:, 1] > among[:, 0])[:, None], self.pairs[:, ::-1], self.pairs)
        return pairs[np.lexsort((pairs[:, 0], ~among.any(axis=1), among.sum(axis=1) != 1))]

    def inputs(self, numbers: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
        """What an encoder takes for some images: their float RGB, and their depth if they have any."""
        return self.read(numbers).to(device) / 255, *(depth.to(device) for depth in self.read_depth(numbers))

    def classes_of(self, numbers: np.ndarray) -> dict[str, int]:
        """The classes that some labelled images have, and how many have each."""
        present = self.labels[numbers] if self.targets is None else np.nonzero(self.targets[numbers] == 1)[1]
        return {
            self.classes[label]: int(count)
            for label, count in zip(*np.unique(present, return_counts=True), strict=True)
        }

    def labels_among(self, classes: list[str], numbers: np.ndarray) -> np.ndarray:
        """The labels of some images as positions in another list of classes, matched by name."""
        if self.targets is not None:
            raise UserError(f"{self.name} has several labels for an image, but this classifier would give just one")
        position = {name: number for number, name in enumerate(classes)}
        unknown = [self.classes[n] for n in np.unique(self.labels[numbers]) if self.classes[n] not in position]
        if unknown:
            raise UserError(f"{self.name} has test classes with no training images: {', '.join(unknown)}")
        return np.array([position.get(name, NO_LABEL) for name in self.classes])[self.labels[numbers]]

    def targets_among(self, classes: list[str], numbers: np.ndarray) -> np.ndarray:
        """Some images' targets (n, len(classes)), matched by name. A class counts as an image's only label."""
        one_hot = self.targets is None
        own = self.labels[numbers, None] == np.arange(len(self.classes)) if one_hot else self.targets[numbers]  # type: ignore[index]
        places = [self.classes.index(name) if name in self.classes else -1 for name in classes]
        return np.pad(own.astype(np.int8), ((0, 0), (0, 1)), constant_values=NO_LABEL)[:, places]


Data = str | Path | Datasets | None


def find_images(data: Data, labels: Labels | Path = "auto", task: Task = "auto") -> Source:
    """List the images of a folder, a labels CSV, a named data set, Datasets or, given None, the demo.

    Args:
        labels: What the subfolders mean, or a CSV with labels for some of a folder's images.
        task: Whether an image has one class or any number of labels. Auto stops where the data could mean either.
    """
    place = _place(data)
    if isinstance(labels, Path):
        if not (place and place.is_dir()):
            raise UserError(f"--labels {labels} needs --data to be the folder of the images")
        return for_task(read_listed(labels.expanduser(), place, task=task), task)
    voc = voc_root(place) if place and place.is_dir() and labels != "folders" else None
    if place and place.is_dir() and not voc:
        return for_task(read_folder(place, labels), task)
    if place and place.suffix.lower() in SUFFIXES:
        raise UserError(f"{place} is a single image; the data must be a folder of images or a CSV")
    if place:
        source = read_voc(voc, place) if voc else read_listed(place, needs_labels=labels != "none", task=task)
    else:
        source = _without_files(data)
    if labels == "none":
        return replace(
            source, entries=[entry._replace(label=None, tags=None) for entry in source.entries], tag_names=()
        )
    return for_task(source, task)


def find_every_image(data: Data) -> Source:
    """List images to apply a model to, whatever their labels and splits. A single image file will do."""
    place = _place(data)
    if place and place.is_dir():
        return read_folder(place, None)
    if place and place.suffix.lower() in SUFFIXES:
        return file_source(place.parent, place.resolve(), [Entry(place.name, None, "train")], [version(place)], [])
    return find_images(data, "none")


def _place(data: Data) -> Path | None:
    """The file or folder that `data` names, if any. A folder with no images does not hide a data set of its name."""
    if not isinstance(data, str | Path):
        return None
    place = Path(data).expanduser()
    if str(data) in (demo.NAME, *named.NAMES):
        return place if place.is_dir() and any(walk(place)) else None
    if str(data).startswith(ORIGIN):
        raise UserError("the run's images came from a Dataset in Python; give that again as data, or give a folder")
    if place.is_symlink() and not place.exists():
        raise UserError(f"{data} is a link that leads nowhere, or to itself")
    if not place.exists():
        raise UserError(f"{data} does not exist and is not a named data set ({', '.join(named.NAMES)})")
    return place


def _without_files(data: Data) -> Source:
    if not isinstance(data, str | Path | None):
        return read_datasets(data)
    if str(data or demo.NAME) == demo.NAME:
        return demo.read_demo()
    with FileLock(cache_folder() / f"{data}.lock"):
        return named.read_named(str(data), cache_folder() / "downloads")


def load_images(
    source: Source, size: int, progress: Callable[[float], None] | None = None, scaling: Scaling | None = None
) -> ImageSet:
    """Decode a source, or map its cache, leaving out the files that cannot be read.

    Args:
        scaling: By default, one that suits a sample of the images.
    """
    decoded = decode_once(source, size, scaling or Scaling().fitted(sampled_bounds(source)), progress)
    skipped = skipping(source, decoded.unreadable)
    kept = np.delete(np.arange(len(source.entries)), list(decoded.unreadable))
    entries = [source.entries[number] for number in kept]
    _check_classes_remain(source, entries, decoded.unreadable)
    classes = source.classes
    position: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    labels = np.array([position.get(entry.label, NO_LABEL) for entry in entries])
    identities = (decoded.identities ^ depth_identities(source))[kept]
    targets = _targets(entries, position) if source.tag_names else None
    if targets is not None:
        rarest = np.where(targets == 1, (targets == 1).sum(axis=0), len(targets) + 1).argmin(axis=1)
        labels = np.where((targets != NO_LABEL).any(axis=1), rarest, NO_LABEL)
    pairs = copy_pairs(decoded, kept, identities)
    copy_groups = linked(identities, pairs)
    conflicts = [
        f"Copies are filed under different classes, such as {entries[n].name}"
        for n in _conflicting_copies(labels, copy_groups)[:1]
    ]
    return ImageSet(
        name=source.name,
        size=size,
        classes=classes,
        names=[entry.name for entry in entries],
        labels=labels,
        parts=np.array([entry.part for entry in entries]),
        identities=identities,
        pairs=pairs,
        copy_groups=copy_groups,
        units=linked(identities, np.concatenate([pairs, group_pairs([entry.group for entry in entries])])),
        decoded=decoded,
        entries=kept,
        notes=[*source.notes, *skipped, *conflicts],
        targets=targets,
    )


def _check_classes_remain(source: Source, readable: list[Entry], unreadable: dict[int, str]) -> None:
    remaining = {(entry.label, entry.part) for entry in readable} if unreadable else set()
    for number, cause in unreadable.items():
        if (entry := source.entries[number]).label is not None and (entry.label, entry.part) not in remaining:
            raise UserError(
                f"no {entry.part} image of the class {entry.label} can be read, such as {entry.name} ({cause}); "
                "convert them, or remove the class"
            )


def _targets(entries: list[Entry], position: dict[str | None, int]) -> np.ndarray:
    targets = np.full((len(entries), len(position)), NO_LABEL, np.int8)
    for row, entry in zip(targets, entries, strict=True):
        if entry.tags:
            row[:] = 0
            row[[position[name] for name in entry.tags.present]] = 1
            row[[position[name] for name in entry.tags.unknown]] = NO_LABEL
    return targets


def _conflicting_copies(labels: np.ndarray, copy_groups: np.ndarray) -> np.ndarray:
    """Images that have a copy with another label."""
    order = np.lexsort((labels, copy_groups))
    order = order[labels[order] != NO_LABEL]
    return order[1:][(np.diff(copy_groups[order]) == 0) & (np.diff(labels[order]) != 0)]
