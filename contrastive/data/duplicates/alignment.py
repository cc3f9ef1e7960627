"""Aligning pairs of thumbnails by a small shift and stretch along each axis."""

import numpy as np

SIDE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CENTRE = (SIDE - 1) / 2
_STEPS_PER_PIXEL = 64
_LIMITS = np.array([[2.0], [0.14]], np.float32)
"""The largest shift, in pixels, and the largest stretch."""


def grey(pixels: np.ndarray) -> np.ndarray:
    """The float32 luma (n, H, W) of RGB images (n, 3, H, W)."""
    count, _, height, width = pixels.shape
    return (LUMA @ pixels.reshape(count, 3, height * width).astype(np.float32, copy=False)).reshape(-1, height, width)


def gaussian(positions: np.ndarray, length: int, sigma: float) -> np.ndarray:
    """Weights (len(positions), length) that blur a line of pixels and sample it at `positions`."""
    weights = np.exp(-0.5 * ((positions[:, None] - np.arange(length)) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers would slow every product.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def cosines(length: int) -> np.ndarray:
    """The orthonormal basis (frequency, position) of the discrete cosine transform."""
    basis = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


def filtered(images: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Images (..., H, W) under a separable filter, given as weights (..., h, H) and (..., w, W)."""
    return down @ images @ np.ascontiguousarray(across.mT)


class Grid:
    """Blurred samples at `points` × `points` places, which leave out a border that a crop may have removed.

    A warp (n, 2, 2) holds a shift and a stretch (axis 1) for the vertical and the horizontal (axis 2).
    """

    def __init__(self, points: int, sigma: float) -> None:
        self._places = np.linspace(2 - _CENTRE, _CENTRE - 2, points, dtype=np.float32)
        self._table = gaussian(np.arange((SIDE - 1) * _STEPS_PER_PIXEL + 1) / _STEPS_PER_PIXEL, SIDE, sigma)
        before, self._weights, after = (gaussian(self._places + _CENTRE + by, SIDE, sigma) for by in (-0.25, 0, 0.25))
        self._slopes = 2 * (after - before)

    def sample(self, images: np.ndarray, warp: np.ndarray | None = None) -> np.ndarray:
        """Samples (n, C, points, points) of images (n, C, SIDE, SIDE)."""
        if warp is None:
            return filtered(images, self._weights, self._weights)
        places = _CENTRE + warp[:, 0, :, None] + (1 + warp[:, 1, :, None]) * self._places
        weights = self._table.take((places * _STEPS_PER_PIXEL + 0.5).astype(np.intp), axis=0, mode="clip")
        return filtered(images, weights[:, :1], weights[:, 1:])

    def align(self, fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray, steps: int) -> np.ndarray:
        """Improve the warp of `moving` onto `fixed`, both (n, SIDE, SIDE), by inverse compositional Gauss-Newton steps.

        A gain and an offset are fitted along with it.
        """
        down, across = filtered(fixed, self._slopes, self._weights), filtered(fixed, self._weights, self._slopes)
        parts = [down, across, down * self._places[:, None], across * self._places, self.sample(fixed)]
        jacobian = np.stack(parts, axis=1).reshape(len(fixed), len(parts), self._places.size**2)
        jacobian -= jacobian.mean(axis=2, keepdims=True)
        normal = jacobian @ jacobian.mT.copy()
        # The damping holds the warp still along an axis on which the image has no detail.
        inverse = np.linalg.inv(normal + np.diag(np.array([0.02, 0.02, 4, 4, 0.001], np.float32)))
        for _ in range(steps):
            moved = self.sample(moving[:, None], warp).reshape(len(fixed), jacobian.shape[2], 1)
            fit = inverse @ (jacobian @ (moved - moved.mean(axis=1, keepdims=True)))
            step = fit[:, :4].reshape(-1, 2, 2) / fit[:, 4:].clip(min=0.5)
            warp = (warp - step * (1 + warp[:, 1:])).clip(-_LIMITS, _LIMITS)
        return warp
