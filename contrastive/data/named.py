"""Public data sets that torchvision downloads."""

from pathlib import Path

import numpy as np

from contrastive.data.source import Entry, Part, Source
from contrastive.errors import UserError

NAMES = ("cifar10", "cifar100", "stl10")


def read_named(name: str, folder: Path) -> Source:
    """List the data set `name`, downloading it into `folder` on first use."""
    from torchvision import datasets

    parts: dict[Part, datasets.VisionDataset]
    try:
        if name == "stl10":
            parts = {
                "train": datasets.STL10(folder, split="train+unlabeled", download=True),
                "test": datasets.STL10(folder, split="test"),
            }
        else:
            cifar = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
            parts = {"train": cifar(folder, download=True), "test": cifar(folder, train=False)}
    except (OSError, RuntimeError) as error:
        raise UserError(f"could not download {name} into {folder}: {error}") from error

    entries, places = [], []
    for part, images in parts.items():
        for number, label in enumerate(images.labels if name == "stl10" else images.targets):
            entries.append(Entry(f"{part}/{number:06}", images.classes[label] if label >= 0 else None, part))
            places.append((images, number))

    versions = np.arange(len(entries), dtype=np.uint64)
    return Source(name, name, versions, entries, fetch=lambda number: places[number][0][places[number][1]][0])
