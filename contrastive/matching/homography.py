"""Pairing two pictures' keypoints, and keeping the pairs that one homography explains."""

import numpy as np
import torch
from torch import Tensor

TOLERANCE = 5
"""Pixels within which a match agrees with a true homography."""
_INLIER_PIXELS, _FEWEST = 2.5, 15


def pair(first: Tensor, second: Tensor, places: tuple[Tensor, Tensor], ratio: float) -> np.ndarray:
    """Points (M, 4) whose unit descriptors are each other's nearest, at under `ratio` of the next one's distance.

    A keypoint that has several orientations is still one point.
    """
    if min(len(first), len(second)) < 2:
        return np.empty((0, 4))
    likeness = first @ second.T
    best, nearest = likeness.topk(2, dim=1)
    mutual = likeness.amax(dim=0)[nearest[:, 0]] == best[:, 0]
    chosen = mutual & (1 - best[:, 0] < ratio**2 * (1 - best[:, 1]))
    return np.unique(
        torch.cat([places[0][chosen], places[1][nearest[chosen, 0]]], dim=1).cpu().double().numpy(), axis=0
    )


def verify(points: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The homography from the first picture to the second and the points that fit it, or None and no points.

    Any four pairs fit some homography, so it takes many that neither mirror nor collapse the picture.
    """
    import cv2

    homography = None
    if len(points) >= _FEWEST:
        homography, _ = cv2.findHomography(
            points[:, :2], points[:, 2:], cv2.USAC_MAGSAC, _INLIER_PIXELS, maxIters=10_000
        )
    if homography is not None:
        fitting = points[errors(points, homography) <= _INLIER_PIXELS]
        area_gain = np.linalg.det(homography) / (fitting[:, :2] @ homography[2, :2] + homography[2, 2]) ** 3
        spots = min(len(np.unique(side // 8, axis=0)) for side in (fitting[:, :2], fitting[:, 2:]))
        if spots >= _FEWEST and ((area_gain > 1e-3) & (area_gain < 1e3)).all():
            return homography, fitting
    return None, points[:0]


def errors(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """How far, in the second picture's pixels, each pair (M, 4) is from what a homography says."""
    carried = points[:, :2] @ homography[:, :2].T + homography[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.linalg.norm(carried[:, :2] / carried[:, 2:] - points[:, 2:], axis=1)
