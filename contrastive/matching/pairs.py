"""From two image files to their verified matches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from contrastive.data.decode import whole_picture
from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.loading import load_encoder
from contrastive.matching.homography import TOLERANCE, errors, pair, verify
from contrastive.matching.keypoints import centred, detect, encoded, sift, sparse_coded
from contrastive.matching.picture import match_picture

_LONGEST_SIDE, _MOST_STRETCH = 1600, 100
_RATIOS = {"sift": 0.8, "sparse": 0.88}
"""Even a true match's sparse codes share only some of their atoms, so its lead over the next is smaller."""


@dataclass(frozen=True)
class MatchResult:
    """The content of `match.json`; docs/matching.md describes each field."""

    matches: int
    correct: int | None
    candidates: int
    correct_candidates: int | None
    keypoints: list[int]
    homography: list[list[float]] | None
    points: list[list[float]]


def match_pair(
    files: list[Path], descriptor: str, encoder: Path | None, most: int, truth: np.ndarray | None, device: torch.device
) -> tuple[MatchResult, Image.Image]:
    """The matches among the `most` strongest keypoints, scored by the true homography if it is given, and a picture."""
    pictures, scales = zip(*(whole_picture(file, _LONGEST_SIDE) for file in files), strict=True)
    for path, picture in zip(files, pictures, strict=True):
        if max(picture.size) > _MOST_STRETCH * min(picture.size):
            raise UserError(f"{path} is too narrow to match: one side may be at most {_MOST_STRETCH} times the other")
    images = [torch.tensor(np.asarray(picture), device=device).permute(2, 0, 1) / 255 for picture in pictures]
    frames = [detect(image, most) for image in images]
    candidates = np.empty((0, 4))
    if all(map(len, frames)):
        with torch.no_grad(), seeded(0):
            places = frames[0][:, :, 2], frames[1][:, :, 2]
            candidates = pair(*_described(descriptor, encoder, images, frames), places, _RATIOS[descriptor])
    homography, points = verify(candidates)

    first, second = (np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) for x, y in scales)

    def in_files(pairs: np.ndarray) -> np.ndarray:
        return (pairs + 0.5) * np.concatenate(scales) - 0.5

    def right(pairs: np.ndarray) -> np.ndarray:
        return np.ones(len(pairs), bool) if truth is None else errors(in_files(pairs), truth) <= TOLERANCE

    result = MatchResult(
        matches=len(points),
        correct=None if truth is None else int(right(points).sum()),
        candidates=len(candidates),
        correct_candidates=None if truth is None else int(right(candidates).sum()),
        keypoints=list(map(len, frames)),
        homography=None if homography is None else (second @ homography @ np.linalg.inv(first)).tolist(),
        points=in_files(points).round(2).tolist(),
    )
    return result, match_picture(pictures, points, right(points), homography)


def _described(descriptor: str, name: Path | None, images: list[Tensor], frames: list[Tensor]) -> tuple[Tensor, Tensor]:
    if name:
        encoder = load_encoder(name).to(images[0].device)
        if encoder.channels > COLOR_CHANNELS:
            raise UserError(f"{name} needs channels beyond RGB, which match does not read")
        return centred(*(encoded(encoder, *each) for each in zip(images, frames, strict=True)))
    first, second = map(sift, images, frames, strict=True)
    return sparse_coded(first, second) if descriptor == "sparse" else (first, second)


def read_homography(file: Path) -> np.ndarray:
    try:
        words = file.read_text(encoding="utf-8-sig").translate(str.maketrans("[],;", "    ")).split()
        matrix = np.array(words, float).reshape(3, 3)
        if np.isfinite(matrix).all() and np.linalg.det(matrix):
            return matrix
    except ValueError:
        pass
    raise UserError(f"{file} must hold just the nine numbers of an invertible 3×3 matrix, with decimal points")
