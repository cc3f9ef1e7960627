"""Released corruption sets, in the layouts of CIFAR-10-C and ImageNet-C."""

from pathlib import Path, PurePosixPath

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from contrastive.data.decode import UnreadableError, decode
from contrastive.data.images import ImageSet
from contrastive.data.readers.folders import walk
from contrastive.errors import UserError
from contrastive.probing.tasks import require_single_label
from contrastive.probing.tasks.single_label import SingleLabel
from contrastive.probing.tasks.task import Task
from contrastive.robustness_eval.suites import SEVERITIES


class ReleasedArrays:
    """`<name>.npy`, uint8 (5 N, H, W, 3) in five blocks of rising severity, beside `labels.npy`.

    Labels number the classes in the order of their names.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.arrays = {file.stem: np.load(file, mmap_mode="r") for file in sorted(folder.glob("[!.]*.npy"))}
        except (ValueError, EOFError) as error:
            raise UserError(f"a .npy file in {folder} is damaged: {error}") from error
        labels = self.arrays.pop("labels")
        if not self.arrays:
            raise UserError(f"{folder} has labels.npy but no corruption's .npy file")
        shape = next(iter(self.arrays.values())).shape
        for name, array in self.arrays.items():
            if array.dtype != np.uint8 or array.shape != shape or shape[3:] != (3,) or len(array) % 5:
                raise UserError(f"{name}.npy is {array.dtype} {array.shape}; all must be uint8 (5 N, H, W, 3)")
        self.count, self.size = shape[0] // 5, min(shape[1:3])
        if labels.shape not in ((self.count,), (shape[0],)):
            raise UserError(f"labels.npy has shape {labels.shape}, but the corruptions have {shape[0]} images")
        self.labels = np.asarray(labels[: self.count])
        self.names = list(self.arrays)
        self.rows: dict[int, int] = {}

    def match(self, images: ImageSet, indices: np.ndarray, classes: list[str]) -> np.ndarray:
        """Those of `indices` that have a released version.

        Arrays have no file names, so within each class, images are paired with the mildest corruptions by likeness.
        """
        from scipy.optimize import linear_sum_assignment

        labels, likeness = SingleLabel(sorted(classes)).targets(images, indices), []
        for label in np.intersect1d(labels, self.labels):
            clean, rows = indices[labels == label], np.flatnonzero(self.labels == label)
            mildest = sum(_outline(self._read(name, rows)) for name in self.names)
            similarity = (_outline(images.read(clean)) @ F.normalize(torch.as_tensor(mildest)).T).numpy()
            ours, theirs = linear_sum_assignment(similarity, maximize=True)
            self.rows |= dict(zip(clean[ours].tolist(), rows[theirs].tolist(), strict=True))
            likeness += similarity[ours, theirs].tolist()
        _require_likeness(likeness, self.folder, images, least=0.7)
        return indices[np.isin(indices, list(self.rows))]

    def read(self, name: str, severity: int, indices: np.ndarray) -> Tensor:
        """The released versions of some matched images."""
        return self._read(name, (severity - 1) * self.count + np.array([self.rows[index] for index in indices]))

    def stamp(self) -> str:
        """Tells releases apart, by a few images of each corruption."""
        samples = [array[:: max(1, len(array) // 10)].tobytes() for array in self.arrays.values()]
        return xxhash.xxh64_hexdigest(b"".join(samples))

    def _read(self, name: str, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(self.arrays[name][rows])).permute(0, 3, 1, 2)


class ReleasedFolders:
    """`<name>/<severity>/<class>/<image>`. An image is paired with the clean one of the same class and file stem."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = [child.name for child in sorted(folder.iterdir()) if (child / "1").is_dir()]
        listed = sorted(name for name, _ in walk(folder / self.names[0] / "1")) if self.names else []
        if not listed:
            raise UserError(f"{folder} has neither labels.npy nor images in <name>/<severity>/<class>/")
        if missing := [f"{n}/{s}" for n in self.names for s in SEVERITIES if not (folder / n / str(s)).is_dir()]:
            raise UserError(f"{folder} lacks {', '.join(missing)}")
        self.listed = {(name.partition("/")[0], PurePosixPath(name).stem): name for name in listed}
        self.first = listed[0]
        with Image.open(folder / self.names[0] / "1" / self.first) as image:
            self.size = min(image.size)
        self.files: dict[int, str] = {}

    def match(self, images: ImageSet, indices: np.ndarray, classes: list[str]) -> np.ndarray:
        """Those of `indices` that have a released version."""
        keys = {int(n): (images.classes[images.labels[n]], PurePosixPath(images.names[n]).stem) for n in indices}
        self.files = {index: self.listed[key] for index, key in keys.items() if key in self.listed}
        matched = indices[np.isin(indices, list(self.files))]
        if not len(matched):
            raise UserError(f"no test image of {images.name} has the class and name of one in {self.folder}")
        some = matched[:: max(1, len(matched) // 32)]
        mildest = sum(_outline(self.read(name, 1, some)) for name in self.names)
        likeness = F.cosine_similarity(_outline(images.read(some)), torch.as_tensor(mildest))
        _require_likeness(likeness.tolist(), self.folder, images, least=0.3)  # ImageNet-C is cropped; ours are not.
        return matched

    def stamp(self) -> str:
        """Tells releases apart, by an image of each corruption."""
        return xxhash.xxh64_hexdigest(b"".join((self.folder / n / "5" / self.first).read_bytes() for n in self.names))

    def read(self, name: str, severity: int, indices: np.ndarray) -> Tensor:
        """The released versions of some matched images."""
        pixels = []
        for index in indices:
            path = self.folder / name / str(severity) / self.files[index]
            try:
                pixels.append(decode(path, self.size).pixels)
            except UnreadableError as error:
                raise UserError(f"cannot read {path}: {error}") from error
        return torch.from_numpy(np.stack(pixels))


def open_released(folder: Path, task: Task) -> ReleasedArrays | ReleasedFolders:
    """The released set in `folder`, whichever layout it has."""
    require_single_label(
        task, "released sets have one label for each image; leave out --corrupted for multi-label data"
    )
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    return ReleasedArrays(folder) if (folder / "labels.npy").exists() else ReleasedFolders(folder)


def _require_likeness(likeness: list[float], folder: Path, images: ImageSet, least: float) -> None:
    if not likeness or np.median(likeness) < least:
        raise UserError(f"{folder} was not made from the test images of {images.name}; give its clean images as --data")


def _outline(pixels: Tensor) -> Tensor:
    """Unit vectors (N, 768) that mild corruptions barely turn."""
    small = F.adaptive_avg_pool2d(pixels.float(), 16)
    return F.normalize((small - small.mean(dim=(2, 3), keepdim=True)).flatten(1))
