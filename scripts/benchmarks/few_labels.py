"""A labelled data set with most of its labels hidden."""

import csv
from pathlib import Path

import numpy as np

from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, split, stratified_sample


def write_table(data: Path, file: Path, labels: int | None, seed: int = 0, held_out: int = 0) -> Path:
    """A CSV for `--data`, in which an equal number of each class's training images keep their label, `labels` in all.

    Args:
        held_out: For tuning, this many training images take the place of the test split.
    """
    images = load_images(find_images(data), 32)
    splits, random = split(images, SeenImages()), np.random.default_rng(seed)
    test = stratified_sample(images, splits.train, held_out) if held_out else np.union1d(splits.test, splits.left_out)
    train = random.permutation(np.setdiff1d(splits.train, test))
    each = labels // len(images.classes) if labels else None
    shown = {*test.tolist()}.union(
        *(train[images.labels[train] == n][:each].tolist() for n in range(len(images.classes)))
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["path", "label", "split"])
        for name, indices in ("train", np.sort(train)), ("test", test):
            for index in indices.tolist():
                label = images.classes[images.labels[index]] if index in shown else ""
                rows.writerow([data.resolve() / images.names[index], label, name])
    return file
