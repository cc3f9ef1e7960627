import itertools

import numpy as np
import pytest
import torch

from augment.corruptions.ice import TEXTURES, frost_patches, paint
from augment.corruptions.water import water_shading


def test_snow(case, plain):
    c = case("snow")
    mean, deviation, zoom, threshold, radius, sigma, kept = c.constants
    field = plain.zoom(mean + deviation * c.draws.normal(1, *c.image.shape[1:])[0].double().numpy(), zoom)
    flakes = np.floor(np.where(field < threshold, 0, field).clip(0, 1) * 255)
    flakes = plain.streak(flakes, radius, sigma, c.draws.uniform().item() * 90 - 135)
    luma = np.tensordot([0.299, 0.587, 0.114], c.image, 1)
    whitened = kept * c.image + (1 - kept) * np.maximum(c.image, 1.5 * luma + 127.5)
    c.check(whitened + flakes + np.rot90(flakes, 2, (1, 2)), worst=2)  # Either flake layer can be one level off.


def test_fog(case, size):
    c = case("fog")
    strength, decay = c.constants
    side = 2 ** int(np.ceil(np.log2(max(size))))
    noise = iter((2 * c.draws.uniform(side * side)[0, 1:] - 1).tolist())
    cloud, step, amplitude = np.zeros((side, side)), side, 100
    while half := step // 2:
        square, diamond = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
        for top, left, around in ((half, half, square), (0, half, diamond), (half, 0, diamond)):
            for y, x in itertools.product(range(top, side, step), range(left, side, step)):
                total = sum(cloud[(y + dy * half) % side, (x + dx * half) % side] for dy, dx in around)
                cloud[y, x] = total / 4 + amplitude * next(noise)
        step, amplitude = half, amplitude / decay**2
    cloud = ((cloud - cloud.min()) / np.ptp(cloud))[: size[0], : size[1]]
    brightest = c.image.max() / 255
    c.check((c.image + 255 * strength * cloud) * brightest / (brightest + strength))


def test_spatter(case, plain):
    c = case("spatter")
    mean, deviation, sigma, threshold, liquid, amount = c.constants
    field = plain.blur(mean + deviation * c.draws.normal(1, *c.image.shape[1:])[0].double().numpy(), sigma)
    if liquid == "water":
        depth = torch.from_numpy(np.where(field < threshold, 0, field * 255).astype(np.int16) % 256)
        c.check(c.image + amount * water_shading(depth).numpy() * np.reshape([175, 238, 238], (3, 1, 1)))
    else:
        opacity = plain.blur((field > threshold).astype(float), amount)
        opacity[opacity < 0.8] = 0
        c.check(c.image * (1 - opacity) + opacity * np.reshape([63, 42, 20], (3, 1, 1)))


def test_frost(case):
    c = case("frost")
    kept, added, scale = c.constants
    c.check(kept * c.image + added * frost_patches(c.draws.uniform(3), *c.image.shape[1:], scale)[0].numpy())


@pytest.mark.parametrize("texture", TEXTURES, ids=lambda texture: str(texture.size))
def test_frost_textures_have_the_photographs_size_and_colour(texture):
    picture = paint(texture)
    assert picture.shape == (3, *reversed(texture.size))
    np.testing.assert_allclose(picture.mean(axis=(1, 2)), texture.mean, atol=0.5)
    np.testing.assert_allclose(picture.std(axis=(1, 2)), texture.deviation, atol=0.5)


def test_the_second_frost_texture_is_picked_twice_as_often():
    choices = torch.tensor([[pick, 0, 0] for pick in (0.1, 0.3, 0.5, 0.7, 0.9)])
    for patch, index in zip(frost_patches(choices, 20, 30, 1), (0, 1, 1, 2, 3), strict=True):
        np.testing.assert_array_equal(patch, paint(TEXTURES[index])[:, :20, :30])
