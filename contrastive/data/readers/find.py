"""Choosing the reader for what a user gives as data."""

from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from contrastive.config.common import Labels, TaskName
from contrastive.data.cache_space import cache_folder
from contrastive.data.readers import demo, named
from contrastive.data.readers.datasets import ORIGIN, Datasets, read_datasets
from contrastive.data.readers.folders import SUFFIXES, file_source, read_folder, version, walk
from contrastive.data.readers.source import Entry, Source
from contrastive.data.readers.table_images import read_table
from contrastive.data.readers.targets import for_task
from contrastive.data.readers.voc import read_voc, voc_root
from contrastive.errors import UserError

Data = str | Path | Datasets | None


def find_images(data: Data, labels: Labels | Path = "auto", task: TaskName = "auto") -> Source:
    """List the images of a folder, a labels CSV, a named data set, Datasets or, given None, the demo.

    Args:
        labels: What the subfolders mean, or a CSV with labels for some of a folder's images.
        task: Whether an image has one class or any number of labels. Auto stops where the data could mean either.
    """
    place = _place(data)
    if isinstance(labels, Path):
        if not (place and place.is_dir()):
            raise UserError(f"--labels {labels} needs --data to be the folder of the images")
        return for_task(read_table(labels.expanduser(), place, task=task), task)
    voc = voc_root(place) if place and place.is_dir() and labels != "folders" else None
    if place and place.is_dir() and not voc:
        return for_task(read_folder(place, labels), task)
    if place and place.suffix.lower() in SUFFIXES:
        raise UserError(f"{place} is a single image; the data must be a folder of images or a CSV")
    if place:
        source = read_voc(voc, place) if voc else read_table(place, needs_labels=labels != "none", task=task)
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
