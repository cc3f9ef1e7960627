"""A frozen teacher's features and attention maps, computed once for each image's content.

An entry in the cache is a folder for one set of weights, size and scaling. It holds files of a few seconds' work each,
which are written whole and never changed, so a killed command loses little and others can read while one writes.
"""

import secrets
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional as F

from augment.crop import antialias, resample
from contrastive.console import progress_bar
from contrastive.data import cache_space
from contrastive.data.images import ImageSet
from contrastive.errors import UserError
from contrastive.files import Output, read_arrays, writing
from contrastive.hardware import on_main
from contrastive.models.encoder import Encoder
from contrastive.probing.features import frozen_copy, in_batches, inference_batch, weights_digest

_FORMAT = 1
_IMAGES_IN_A_FILE = 256
_CROP_AREA = 0.3, 0.7
_ODD = np.uint64(0x9E3779B97F4A7C15)


class TeacherOutputs(NamedTuple):
    """Features (..., D) and attention maps (..., h, w) in float16, and the boxes (..., 4) that they are of."""

    features: Tensor
    maps: Tensor
    boxes: Tensor


class Teacher:
    """A frozen encoder in front of a data set."""

    def __init__(self, encoder: Encoder, images: ImageSet, accelerator: Accelerator) -> None:
        self.encoder, self.accelerator = encoder, accelerator
        self.images = replace(images, size=encoder.image_size)
        self.frozen = frozen_copy(encoder, accelerator.device)
        self.batch_size = inference_batch(encoder.image_size, accelerator.device)
        key = (
            weights_digest(encoder),
            encoder.architecture.backbone,
            images.decoded.scaling,
            accelerator.mixed_precision,
        )
        name = f"{xxhash.xxh64_hexdigest(repr(key).encode())}-{encoder.image_size}-{_FORMAT}"
        self.folder = cache_space.entries_folder() / name

    def images_per_second(self) -> float:
        """Over all processes, from the faster of two batches."""
        indices, seconds = np.arange(self.batch_size) % len(self.images.names), []
        for _ in range(2):
            start = time.perf_counter()
            self._encode(indices, 0)
            seconds.append(time.perf_counter() - start)
        return on_main(lambda: len(indices) / min(seconds) * self.accelerator.num_processes)

    def features(self, indices: np.ndarray) -> Tensor:
        """Those of whole images, (n, width). Only the pooled ones are cached, and any others are zero."""
        return F.pad(self.outputs(indices, 1).features[:, 0], (0, self.encoder.width - self.encoder.map_width))

    def outputs(self, indices: np.ndarray, crops: int) -> TeacherOutputs:
        """Outputs (n, crops, ...) for each image whole, then for random crops of it. Cached ones are not computed."""
        hashes = self.images.content_hashes[indices]
        keys = hashes[:, None] + np.arange(crops, dtype=np.uint64) * _ODD
        missing = on_main(lambda: ~np.isin(keys, self._stored(keys, "keys")["keys"]))
        step, done = max(_IMAGES_IN_A_FILE, self.batch_size) * self.accelerator.num_processes, 0
        with progress_bar("Teacher") as advance:
            for crop in range(crops):
                lacking = np.flatnonzero(missing[:, crop])
                for rows in np.split(lacking, range(step, len(lacking), step)) if len(lacking) else []:
                    self._compute(indices[rows], crop, keys[rows, crop])
                    advance((done := done + len(rows)) / missing.sum())
        stored = on_main(lambda: self._stored(keys, "keys", "features", "maps"))
        order = np.argsort(stored["keys"])
        rows = order[np.searchsorted(stored["keys"], keys, sorter=order)]
        boxes = torch.stack([crop_boxes(hashes, crop) for crop in range(crops)], dim=1)
        return TeacherOutputs(torch.from_numpy(stored["features"][rows]), torch.from_numpy(stored["maps"][rows]), boxes)

    def _compute(self, indices: np.ndarray, crop: int, keys: np.ndarray) -> None:
        batches = in_batches(lambda rows: self._encode(indices[rows], crop), len(indices), self.batch_size)
        features, maps = (torch.cat(column).numpy() for column in zip(*batches, strict=True))
        if not np.isfinite(features).all():
            raise UserError("the teacher gives non-finite features; try --hardware.precision fp32")
        file = Output(self.folder / f"{secrets.token_hex(8)}.npz")
        on_main(lambda: file.write_arrays({"keys": keys, "features": features, "maps": maps}))

    @torch.no_grad()
    def _encode(self, indices: np.ndarray, crop: int) -> tuple[Tensor, Tensor]:
        size, device = self.images.size, self.accelerator.device
        if crop:
            images = replace(self.images, size=3 * size // 2).inputs(indices, device)
            boxes = crop_boxes(self.images.content_hashes[indices], crop).to(device)
            images = resample(antialias(images, boxes, size), boxes, size)
        else:
            images = self.images.inputs(indices, device)
        with self.accelerator.autocast():
            features, maps = self.frozen.features_and_attention(images)
        return features.half().cpu(), (maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).half().cpu()

    def _stored(self, keys: np.ndarray, *names: str) -> dict[str, np.ndarray]:
        """The arrays `names` of the cached rows with these keys. A damaged file is deleted."""
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
        cache_space.mark_in_use(self.folder, self)
        cache_space.make_room(cache_space.bytes_in(self.folder), self.folder)
        parts, wanted = [], np.unique(keys)
        for file in sorted(self.folder.glob("*.npz")):
            try:
                arrays = read_arrays(file)
            except UserError:
                file.unlink(missing_ok=True)
                continue
            chosen = wanted[np.searchsorted(wanted, arrays["keys"]) % len(wanted)] == arrays["keys"]
            parts.append({name: arrays[name][chosen] for name in names})
        return {name: np.concatenate([part[name] for part in parts] or [keys.ravel()[:0]]) for name in names}


def crop_boxes(content_hashes: np.ndarray, crop: int) -> Tensor:
    """Boxes (n, 4) that follow from each image's content. Crop 0 is the whole image."""
    if not crop:
        return torch.tensor([0.0, 0, 1, 1]).expand(len(content_hashes), 4)
    draws = np.array([np.random.default_rng([crop, each]).random(3) for each in content_hashes.tolist()], np.float32)
    half = np.sqrt(np.interp(draws[:, :1], (0, 1), _CROP_AREA))
    return torch.tensor(np.hstack([(2 * draws[:, 1:] - 1) * (1 - half), half, half]), dtype=torch.float32)
