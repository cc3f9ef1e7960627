"""Depth files that lie beside colour files, read as an extra channel."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor

from contrastive.data.input_spec import InputSpec
from contrastive.data.readers.source import Source
from contrastive.errors import UserError

DEPTH_RANGE = 2**16
"""The depth that becomes 1 in its channel."""


def with_extra_channels(source: Source, spec: InputSpec) -> Source:
    """The source's colour images, each with its depth file. Patterns, such as `*_rgb.png`, fit the ends of paths."""
    if not (patterns := spec.depth):
        return source
    colour, depth = (
        re.compile(f"(.*){re.escape(start)}(.*){re.escape(end)}") for start, end in (p.split("*") for p in patterns)
    )
    files = [source.fetch(index) for index in range(len(source.entries))]
    found = {
        n: fit for n, file in enumerate(files) if isinstance(file, Path) and (fit := colour.fullmatch(file.as_posix()))
    }
    paired = {n: Path(fit[1] + patterns[1].replace("*", fit[2])) for n, fit in found.items()}
    if len(patterns[1]) > len(patterns[0]):  # Then, as with *.png and *_depth.png, depth files may fit both.
        paired = {n: file for n, file in paired.items() if not depth.fullmatch(found[n][0])}
    if not paired:
        raise UserError(f"no image in {source.origin} is named like {patterns[0]}, so none has a depth file")
    if missing := [file for file in paired.values() if not file.is_file()]:
        raise UserError(f"{len(missing):,} of {len(paired):,} depth files are missing, such as {missing[0]}")
    kept, others = list(paired), len({*map(str, files)} - {*map(str, paired.values())}) - len(paired)
    notes = [f"Left out {others:,} images that are named like neither {' nor '.join(patterns)}"] if others else []
    return replace(
        source,
        versions=source.versions[kept],
        entries=[source.entries[index] for index in kept],
        fetch=lambda index: files[kept[index]],
        notes=(*source.notes, *notes),
        channel_files=tuple(paired.values()),
    )


def extra_channel_hashes(source: Source) -> np.ndarray:
    """Numbers that tell apart images whose colour is the same and whose depth is not; 0 without depth."""
    hashes = [xxhash.xxh64_intdigest(file.read_bytes()) for file in source.channel_files]
    return np.array(hashes or [0] * len(source.entries), np.uint64)


def read_extra_channels(source: Source, indices: Iterable[int], size: int) -> Tensor | None:
    """Some entries' channels after RGB, as float (n, 1, size, size), if they have any."""
    if not source.channel_files:
        return None
    depths = [_decoded(source.channel_files[index], size) for index in indices]
    return torch.from_numpy(np.stack(depths))[:, None] / DEPTH_RANGE


def _decoded(file: Path, size: int) -> np.ndarray:
    """Resized to the nearest pixel, as a mean of a distance and a hole would be neither."""
    try:
        with Image.open(file) as image:
            if not image.mode.startswith(("I", "F")):
                raise UserError(f"{file} is an ordinary picture; a depth file must hold distances, as 16-bit grey")
            values = np.asarray(image.resize((size, size), Image.Resampling.NEAREST), np.float32)
    except OSError as error:
        raise UserError(f"cannot read the depth file {file}: {error}") from None
    return np.nan_to_num(values, posinf=0, neginf=0)
