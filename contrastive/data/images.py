"""A data set, ready to be read by index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.data.cache import DecodedImages, decode_cached
from contrastive.data.decode import sampled_bounds, skipped_files
from contrastive.data.duplicates.groups import duplicate_pairs, group_pairs, linked
from contrastive.data.input_spec import Scaling, join_channels
from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.data.readers.rgbd import extra_channel_hashes, read_extra_channels
from contrastive.data.readers.source import Entry, Source
from contrastive.data.readers.targets import encode_targets
from contrastive.errors import UserError

type Augment = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ImageSet(Manifest):
    """A manifest with its images' pixels, at one size.

    Attributes:
        decoded: The source's pixels, and `entries` each image's index in it.
        notes: What a user should know about how the images were read.
    """

    size: int
    decoded: DecodedImages
    entries: np.ndarray
    notes: list[str]

    def read(self, indices: np.ndarray) -> Tensor:
        """The uint8 RGB (n, 3, size, size) of some images."""
        return torch.from_numpy(self.decoded.read(self.entries[indices], self.size))

    def read_extra_channels(self, indices: np.ndarray) -> Tensor | None:
        return read_extra_channels(self.decoded.source, self.entries[indices], self.size)

    def inputs(self, indices: np.ndarray, device: torch.device, augment: Augment | None = None) -> Tensor:
        """Some images, or views of them, as an encoder takes them: float (n, channels, size, size)."""
        color = self.read(indices).to(device) / 255
        return join_channels(augment(color) if augment else color, self.read_extra_channels(indices))


def load_images(source: Source, size: int, scaling: Scaling | None = None) -> ImageSet:
    """Decode a source, or map its cache, leaving out the files that cannot be read.

    Args:
        scaling: By default, one that suits a sample of the images.
    """
    decoded = decode_cached(source, size, scaling or Scaling().fitted(sampled_bounds(source)))
    skipped = skipped_files(source, decoded.unreadable)
    kept = np.delete(np.arange(len(source.entries)), list(decoded.unreadable))
    entries = [source.entries[index] for index in kept]
    _check_classes_remain(source, entries, decoded.unreadable)
    labels, targets = encode_targets(source, entries)
    content_hashes = (decoded.content_hashes ^ extra_channel_hashes(source))[kept]
    pairs = duplicate_pairs(decoded, kept, content_hashes)
    duplicate_groups = linked(content_hashes, pairs)
    conflicts = [
        f"Duplicates are filed under different classes, such as {entries[n].name}"
        for n in _conflicting_duplicates(labels, duplicate_groups)[:1]
    ]
    return ImageSet(
        name=source.name,
        size=size,
        classes=source.classes,
        names=[entry.name for entry in entries],
        labels=labels,
        source_splits=np.array([entry.split for entry in entries]),
        content_hashes=content_hashes,
        pairs=pairs,
        duplicate_groups=duplicate_groups,
        split_groups=linked(content_hashes, np.concatenate([pairs, group_pairs([entry.group for entry in entries])])),
        decoded=decoded,
        entries=kept,
        notes=[*source.notes, *skipped, *conflicts],
        targets=targets,
    )


def _check_classes_remain(source: Source, readable: list[Entry], unreadable: dict[int, str]) -> None:
    remaining = {(entry.label, entry.split) for entry in readable} if unreadable else set()
    for index, cause in unreadable.items():
        if (entry := source.entries[index]).label is not None and (entry.label, entry.split) not in remaining:
            raise UserError(
                f"no {entry.split} image of the class {entry.label} can be read, such as {entry.name} ({cause}); "
                "convert them, or remove the class"
            )


def _conflicting_duplicates(labels: np.ndarray, duplicate_groups: np.ndarray) -> np.ndarray:
    """Images that have a duplicate with another label."""
    order = np.lexsort((labels, duplicate_groups))
    order = order[labels[order] != NO_LABEL]
    return order[1:][(np.diff(duplicate_groups[order]) == 0) & (np.diff(labels[order]) != 0)]
