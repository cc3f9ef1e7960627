"""The table that every reader ends in, and that splitting works on."""

from dataclasses import dataclass

import numpy as np

NO_LABEL = -1


@dataclass(frozen=True)
class Manifest:
    """A row for each readable image of a data set.

    Attributes:
        names: Where each image is within the data.
        targets: Positions in `classes` (N,); for multi-label data (N, classes), 1 if present and 0 if absent.
            `NO_LABEL` stands for what is not known.
        labels: One position in `classes` to stratify by: the image's class or its rarest label, or `NO_LABEL`.
        source_splits: "train", "validation" or "test", as the data has it.
        content_hashes: Only exact duplicates share one.
        pairs: Images (K, 2) that are exact or near duplicates of each other.
        duplicate_groups: Shared by the images that those pairs link.
        split_groups: Shared by the images that must stay on one side of a split: duplicates, and the data's groups.
    """

    name: str
    classes: list[str]
    names: list[str]
    targets: np.ndarray
    labels: np.ndarray
    source_splits: np.ndarray
    content_hashes: np.ndarray
    pairs: np.ndarray
    duplicate_groups: np.ndarray
    split_groups: np.ndarray

    def duplicates_of(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the `chosen` images, given as a mask or as indices, and of their duplicates."""
        return np.isin(self.duplicate_groups, self.duplicate_groups[chosen])

    def with_hashes(self, content_hashes: np.ndarray) -> np.ndarray:
        """A mask of the images with these hashes, and of their duplicates."""
        return self.duplicates_of(np.isin(self.content_hashes, content_hashes))

    def are_exactly(self, indices: np.ndarray, content_hashes: np.ndarray) -> bool:
        """Whether the images `indices` are those with these hashes, apart from duplicates."""
        same_pictures = np.array_equal(self.duplicates_of(indices), self.with_hashes(content_hashes))
        return same_pictures and bool(np.isin(content_hashes, self.content_hashes).all())

    def pairs_by_interest(self, indices: np.ndarray) -> np.ndarray:
        """The pairs of duplicates, led by those with just one of the images `indices`, which is put first."""
        among = np.isin(self.pairs, indices)
        pairs = np.where((among[:, 1] > among[:, 0])[:, None], self.pairs[:, ::-1], self.pairs)
        return pairs[np.lexsort((pairs[:, 0], ~among.any(axis=1), among.sum(axis=1) != 1))]
