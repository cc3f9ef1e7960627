"""Taking images from a torch `Dataset`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from contrastive.data.readers.folders import version
from contrastive.data.readers.source import Entry, Source
from contrastive.data.readers.split_names import SPLIT_NAMES, is_unlabelled
from contrastive.errors import UserError

ORIGIN = "dataset:"
"""How a run's settings show data that existed only in a Python program."""

Datasets = Dataset | Mapping[str, Dataset]


def read_datasets(data: Datasets) -> Source:
    """List a Dataset, or several under the names of splits. Each item is read once here, for its label and content."""
    datasets: Mapping[str, Any] = data if isinstance(data, Mapping) else {"train": data}
    if not datasets or set(datasets) - {*SPLIT_NAMES, "unlabelled", "unlabeled"}:
        raise UserError(f"name the Datasets train, val, test or unlabelled, not {', '.join(datasets) or 'nothing'}")
    entries, places, versions = [], [], []
    for key, dataset in datasets.items():
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
            raise UserError("a Dataset must have a length, and items to look up by index")
        classes = _classes(dataset)
        for index in range(len(dataset)):
            image, label = _item(dataset, index)
            versions.append(_version(image))
            if index < 8 and _version(_item(dataset, index)[0]) != versions[-1]:
                raise UserError("the Dataset gives another image each time; leave out its random transforms")
            name = _class_name(label, classes) if key in SPLIT_NAMES else None
            name = None if is_unlabelled(name or "") else name
            entries.append(Entry(f"{key}/{index:06}", name, SPLIT_NAMES.get(key, "train")))
            places.append((dataset, index))
    title = type(places[0][0]).__name__
    origin = f"{ORIGIN}{title}-{versions[0]:016x}"
    return Source(title, origin, np.array(versions, np.uint64), entries, lambda index: _item(*places[index])[0])


def _classes(dataset: Any) -> list[str] | None:
    """The class names, also through the wrappers that `random_split` and `+` make."""
    inner = getattr(dataset, "dataset", None) or next(iter(getattr(dataset, "datasets", [])), None)
    return getattr(dataset, "classes", None) or (_classes(inner) if inner else None)


def _item(dataset: Any, index: int) -> tuple[Path | Image.Image, Any]:
    item = dataset[index]
    if isinstance(item, Mapping):
        item = item.get("image"), item.get("label")
    image, label = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
    if isinstance(image, str | Path):
        return Path(image), label
    return image if isinstance(image, Image.Image) else _picture(image, index), label


def _picture(image: Any, index: int) -> Image.Image:
    if not isinstance(image, torch.Tensor | np.ndarray):
        raise UserError(f"item {index} of the Dataset is a {type(image).__name__}, not a picture, an array or a path")
    pixels = torch.tensor(image) if isinstance(image, np.ndarray) else image.detach().cpu()
    if pixels.ndim == 3 and pixels.shape[0] <= 4 and (isinstance(image, torch.Tensor) or pixels.shape[2] > 4):
        pixels = pixels.permute(1, 2, 0)
    if pixels.ndim not in (2, 3) or pixels.shape[2:].numel() > 4:
        raise UserError(f"item {index} of the Dataset has the shape {tuple(image.shape)}, which is no image's")
    if pixels.is_floating_point() and pixels.min() >= -0.01 and pixels.max() <= 1.01:
        pixels = (pixels.clamp(0, 1) * 255).round().byte()
    if pixels.dtype != torch.uint8:
        raise UserError(f"item {index} of the Dataset is neither uint8 nor float in [0, 1]; leave out Normalize")
    return Image.fromarray(pixels.squeeze(-1).numpy())


def _class_name(label: Any, classes: list[str] | None) -> str | None:
    if label is None or isinstance(label, str):
        return label or None
    try:
        index = int(label.item() if hasattr(label, "item") else label)
        return None if index < 0 else str(classes[index] if classes else index)
    except TypeError, ValueError, RuntimeError, IndexError:
        raise UserError("a Dataset's label must be a name, a class's number, or None or -1 for none") from None


def _version(image: Path | Image.Image) -> int:
    if isinstance(image, Path):
        return version(image)
    return xxhash.xxh64_intdigest(
        image.convert("RGBA").tobytes() if image.mode == "P" else image.tobytes(), image.width
    )
