"""Public data sets that torchvision downloads."""

from pathlib import Path

import numpy as np

from contrastive.data.readers.source import Entry, Source, SplitName
from contrastive.errors import UserError

NAMES = ("cifar10", "cifar100", "stl10")


def read_named(name: str, folder: Path) -> Source:
    """List the data set `name`, downloading it into `folder` on first use."""
    from torchvision import datasets

    splits: dict[SplitName, datasets.VisionDataset]
    try:
        if name == "stl10":
            splits = {
                "train": datasets.STL10(folder, split="train+unlabeled", download=True),
                "test": datasets.STL10(folder, split="test"),
            }
        else:
            cifar = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
            splits = {"train": cifar(folder, download=True), "test": cifar(folder, train=False)}
    except (OSError, RuntimeError) as error:
        raise UserError(f"could not download {name} into {folder}: {error}") from error

    entries, places = [], []
    for split, images in splits.items():
        for index, label in enumerate(images.labels if name == "stl10" else images.targets):
            entries.append(Entry(f"{split}/{index:06}", images.classes[label] if label >= 0 else None, split))
            places.append((images, index))

    versions = np.arange(len(entries), dtype=np.uint64)
    return Source(name, name, versions, entries, fetch=lambda index: places[index][0][places[index][1]][0])
