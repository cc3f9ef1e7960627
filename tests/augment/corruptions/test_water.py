import math

import numpy as np
import pytest
import torch

from augment.corruptions.water import water_shading


def correlate(plane, kernel, border):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 1, border), (3, 3))
    return (windows * kernel).sum(axis=(2, 3))


def canny(depth):
    sobel = np.outer([1, 2, 1], [-1, 0, 1])
    dx, dy = correlate(depth, sobel, "edge"), correlate(depth, sobel.T, "edge")
    magnitude = dict(np.ndenumerate(abs(dx) + abs(dy)))
    ridge = set()
    for (y, x), value in magnitude.items():
        down, right = [(0, 1), (1, 1), (1, 0), (1, -1)][round(math.atan2(dy[y, x], dx[y, x]) / (math.pi / 4)) % 4]
        before, after = magnitude.get((y - down, x - right), 0), magnitude.get((y + down, x + right), 0)
        if value > max(50, before) and (value > after if down and right else value >= after):
            ridge.add((y, x))
    edges = [point for point in ridge if magnitude[point] > 150]
    for y, x in edges:
        edges.extend({(y + i, x + j) for i in (-1, 0, 1) for j in (-1, 0, 1)} & ridge - set(edges))
    return edges


def shading(depth):
    distance = np.full(depth.shape, 20.0)
    for y, x in canny(depth):
        short, long = np.sort(np.abs(np.indices(depth.shape) - np.reshape([y, x], (2, 1, 1))), axis=0)
        knights = np.minimum(short, long - short)
        distance = np.minimum(distance, 2.1969 * knights + 1.4 * (short - knights) + long - short - knights)
    levels = (correlate(distance, 1, "reflect") / 9 + 1e-9).astype(int)
    above = np.bincount(levels.ravel()).cumsum() - (levels == levels.min()).sum()
    equalised = np.round(above * 255 / above[-1])[levels]
    relief = correlate(equalised, [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], "reflect").clip(0, 255)
    result = np.round(correlate(relief, 1, "reflect") / 9) * depth
    return result / result.max()


@pytest.mark.parametrize(("sigma", "threshold"), [(0.7, 0.7), (1, 0.0), (2, 0.68), (4, 0.68)])
def test_shading_follows_a_pixel_by_pixel_reference(plain, sigma, threshold):
    field = plain.blur(np.random.default_rng(0).normal(0.65, 0.3, (3, 45, 38)), sigma)
    depths = np.where(field < threshold, 0, field * 255).astype(np.int16) % 256
    for depth, result in zip(depths, water_shading(torch.from_numpy(depths)), strict=True):
        np.testing.assert_allclose(result, shading(depth.astype(int)), atol=1e-6)


def test_a_dry_image_has_no_shading():
    assert torch.equal(water_shading(torch.zeros(2, 8, 8, dtype=torch.int16)), torch.zeros(2, 8, 8))
