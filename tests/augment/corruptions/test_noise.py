import math

import numpy as np
import pytest
import torch

from augment.corruptions import corrupt


def test_gaussian_noise(case):
    c = case("gaussian_noise")
    c.check(c.image + 255 * c.constants[0] * c.draws.normal(*c.image.shape)[0].numpy())


def test_speckle_noise(case):
    c = case("speckle_noise")
    c.check(c.image * (1 + c.constants[0] * c.draws.normal(*c.image.shape)[0].numpy()))


def test_impulse_noise_sets_single_channels_to_black_or_white(case):
    c = case("impulse_noise")
    inner = (c.image > 0) & (c.image < 255)
    assert np.isin(c.result[c.result != c.image], (0, 255)).all()
    expected = c.constants[0] / 2 * inner.sum()
    for extreme in (0, 255):
        assert abs((c.result[inner] == extreme).sum() - expected) < 4 * math.sqrt(expected)


@pytest.mark.parametrize("level", [0, 3, 100, 255])
@pytest.mark.parametrize(("side", "severity", "photons"), [(32, 1, 500), (64, 3, 50), (224, 5, 3)])
def test_shot_noise_is_poisson(level, side, severity, photons):
    images = torch.full((1, 3, side, side), level, dtype=torch.uint8)
    ours = np.concatenate(
        [corrupt(images, "shot_noise", severity, seed).flatten() for seed in range(60_000 // side**2)]
    )
    counts = np.random.default_rng(0).poisson(level / 255 * photons, len(ours))
    theirs = (np.minimum(counts / photons, 1) * 255).astype(np.uint8)
    gap = np.cumsum(np.bincount(ours, minlength=256) - np.bincount(theirs, minlength=256)) / len(ours)
    assert np.abs(gap).max() < 0.007
