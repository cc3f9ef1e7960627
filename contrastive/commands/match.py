"""Match the keypoints of two images, and find the homography between them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from contrastive import hardware
from contrastive.classical import keypoints, matching
from contrastive.data.decode import whole_picture
from contrastive.errors import UserError
from contrastive.hardware import HardwareConfig
from contrastive.loading import load_encoder
from contrastive.reporting.match_picture import match_picture
from contrastive.reporting.terminal import Terminal
from contrastive.run import checked_output
from contrastive.settings import UserPath, settings

_LONGEST_SIDE, _MOST_STRETCH = 1600, 100
_RATIOS = {"sift": 0.8, "sparse": 0.88}
"""Even a true match's sparse codes share only some of their atoms, so its lead over the next is smaller."""


@settings
class MatchConfig:
    pair: list[UserPath] = field(default_factory=list)
    """The two image files, A and B."""
    out: UserPath
    """The folder for match.json and match.png."""
    homography: UserPath | None = None
    """A text file with the true 3×3 matrix from A to B. It is used only to score the matches."""
    descriptor: Literal["sift", "sparse"] = "sift"
    """SIFT, or SIFT sparse-coded over a dictionary that is learnt from the two images."""
    encoder: UserPath | None = None
    """Describe each keypoint by this encoder's feature map of its patch instead: a run folder or timm:NAME."""
    keypoints: Annotated[int, Field(ge=20, le=20_000)] = 6000
    """The most keypoints in each image."""
    overwrite: bool = False
    """Replace those files if they exist."""
    hardware: HardwareConfig = field(default_factory=HardwareConfig)

    def __post_init__(self) -> None:
        if len(self.pair) != 2:
            raise ValueError("give two images")
        if self.out.suffix.lower() in (".png", ".json") or self.out.is_file():
            raise ValueError("out is the folder to write match.json and match.png in, not a file")
        if self.encoder and self.descriptor != "sift":
            raise ValueError("give either descriptor or encoder, not both")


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


def match(config: MatchConfig) -> MatchResult:
    """Write the verified matches and a picture of them. Images with nothing in common give no matches."""
    device = hardware.start(config.hardware).device
    table, drawing = (checked_output(config.out / name, config.overwrite) for name in ("match.json", "match.png"))
    truth = _read_homography(config.homography) if config.homography else None
    pictures, scales = zip(*(whole_picture(file, _LONGEST_SIDE) for file in config.pair), strict=True)
    for path, picture in zip(config.pair, pictures, strict=True):
        if max(picture.size) > _MOST_STRETCH * min(picture.size):
            raise UserError(f"{path} is too narrow to match: one side may be at most {_MOST_STRETCH} times the other")
    images = [torch.tensor(np.asarray(picture), device=device).permute(2, 0, 1) / 255 for picture in pictures]
    frames = [keypoints.detect(image, config.keypoints) for image in images]
    candidates = np.empty((0, 4))
    if all(map(len, frames)):
        with torch.no_grad(), hardware.seeded(0):
            places = frames[0][:, :, 2], frames[1][:, :, 2]
            candidates = matching.pair(*_described(config, images, frames), places, _RATIOS[config.descriptor])
    homography, points = matching.verify(candidates)

    first, second = (np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) for x, y in scales)

    def in_files(pairs: np.ndarray) -> np.ndarray:
        return (pairs + 0.5) * np.concatenate(scales) - 0.5

    def right(pairs: np.ndarray) -> np.ndarray:
        return (
            np.ones(len(pairs), bool)
            if truth is None
            else matching.errors(in_files(pairs), truth) <= matching.TOLERANCE
        )

    result = MatchResult(
        matches=len(points),
        correct=None if truth is None else int(right(points).sum()),
        candidates=len(candidates),
        correct_candidates=None if truth is None else int(right(candidates).sum()),
        keypoints=list(map(len, frames)),
        homography=None if homography is None else (second @ homography @ np.linalg.inv(first)).tolist(),
        points=in_files(points).round(2).tolist(),
    )
    with drawing.open() as file:
        match_picture(pictures, points, right(points), homography).save(file, "png", compress_level=1)
    table.write(json.dumps(asdict(result)) + "\n")
    Terminal().say(
        "Keypoints: {:,} in A, {:,} in B".format(*result.keypoints),
        _counted("Matches before verification", result.candidates, result.correct_candidates),
        _counted("Verified matches", result.matches, result.correct) if result.matches else "No match",
        f"Written: {config.out / 'match.json'}, {config.out / 'match.png'}",
    )
    return result


def _described(config: MatchConfig, images: list[Tensor], frames: list[Tensor]) -> tuple[Tensor, Tensor]:
    if config.encoder:
        encoder = load_encoder(config.encoder).to(images[0].device)
        if encoder.architecture.depth:
            raise UserError(f"{config.encoder} needs depth, which match does not read")
        return keypoints.centred(*(keypoints.encoded(encoder, *each) for each in zip(images, frames, strict=True)))
    first, second = map(keypoints.sift, images, frames, strict=True)
    return keypoints.sparse_coded(first, second) if config.descriptor == "sparse" else (first, second)


def _read_homography(file: Path) -> np.ndarray:
    try:
        words = file.read_text(encoding="utf-8-sig").translate(str.maketrans("[],;", "    ")).split()
        matrix = np.array(words, float).reshape(3, 3)
        if np.isfinite(matrix).all() and np.linalg.det(matrix):
            return matrix
    except ValueError:
        pass
    raise UserError(f"{file} must hold just the nine numbers of an invertible 3×3 matrix, with decimal points")


def _counted(stage: str, count: int, correct: int | None) -> str:
    rate = f", {correct:,} correct ({correct / count:.1%})" if count and correct is not None else ""
    return f"{stage}: {count:,}{rate}"
