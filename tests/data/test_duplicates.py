import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from contrastive.data.decode import decode
from contrastive.data.duplicates import search
from contrastive.data.duplicates.alignment import SIDE, Grid, grey
from contrastive.data.duplicates.near import find_near_duplicates
from contrastive.data.readers.demo import read_demo


def scene(seed, size=128):
    """Blotches of every size, as in a photograph."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8)) for side in (3, 6, 12, 24)]
    return Image.fromarray(np.mean([layer.resize((size, size)) for layer in layers], axis=0).astype(np.uint8))


def saved(picture, kind="JPEG", quality=75):
    file = io.BytesIO()
    picture.save(file, kind, quality=quality)
    return Image.open(file)


def thumbnails(pictures):
    return np.stack([decode(picture, SIDE)[0] for picture in pictures])


def pairs_of(pixels):
    return find_near_duplicates(pixels.__getitem__, len(pixels)).tolist()


def groups_of(pixels):
    """For each image, the lowest index in its group."""
    pairs = find_near_duplicates(pixels.__getitem__, len(pixels))
    labels = connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(len(pixels),) * 2))[1]
    return np.unique(labels, return_index=True)[1][labels].tolist()


def noisy(pixels, count, sigma, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, (count, 3, SIDE, SIDE))
    return (pixels + noise).round().clip(0, 255).astype(np.uint8)


def flat(*colours):
    return thumbnails(Image.new("RGB", (SIDE, SIDE), colour) for colour in colours)


ALTERATIONS = {
    "unchanged": lambda picture: picture,
    "jpeg": lambda picture: saved(picture, quality=50),
    "webp": lambda picture: saved(picture, "WEBP"),
    "resized": lambda picture: picture.resize((64, 80)),
    "mirrored": lambda picture: picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "upside down": lambda picture: saved(picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)),
    "quarter turn": lambda picture: saved(picture.rotate(90)),
    "half turn": lambda picture: saved(picture.rotate(180)),
    "cropped": lambda picture: picture.crop((6, 0, 123, 122)),
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.8),
    "lifted": lambda picture: picture.point(lambda level: level + 20),
}


@pytest.mark.parametrize("name", ALTERATIONS)
def test_each_copy_is_paired_with_its_original_only(name):
    originals = [scene(seed) for seed in range(10)]
    pixels = thumbnails([*originals, *map(ALTERATIONS[name], originals)])
    assert pairs_of(pixels) == [[number, number + 10] for number in range(10)]


@given(
    seed=st.integers(0, 10**6),
    margins=st.tuples(*[st.integers(0, 6)] * 4),
    brightness=st.floats(0.8, 1.2),
    mirror=st.booleans(),
    order=st.permutations(range(4)),
)
def test_combined_changes_are_found_in_any_order(seed, margins, brightness, mirror, order):
    original, (left, top, right, bottom) = scene(seed), margins
    copy = ImageEnhance.Brightness(original.crop((left, top, 128 - right, 128 - bottom))).enhance(brightness)
    copy = saved(ALTERATIONS["mirrored"](copy) if mirror else copy)
    pixels = thumbnails([original, copy, scene(seed + 1), scene(seed + 2)])
    assert pairs_of(pixels[order]) == [sorted([order.index(0), order.index(1)])]


def test_brightening_that_clips_the_background_is_found():
    picture = Image.linear_gradient("L").resize((128, 128)).point(lambda level: 200 + level // 5).convert("RGB")
    picture.paste(scene(0, 64), (40, 30))
    assert pairs_of(thumbnails([picture, ImageEnhance.Brightness(picture).enhance(1.2)])) == [[0, 1]]


def test_alignment_recovers_a_crop():
    whole, part = grey(thumbnails([scene(0), scene(0).crop((8, 0, 128, 128))]))[:, None]
    warp = Grid(28, 0.8).align(whole, part, np.zeros((1, 2, 2), np.float32), steps=5)
    assert warp[0, 0] == pytest.approx([0, -4 * 32 / 120], abs=0.05)
    assert warp[0, 1] == pytest.approx([0, 128 / 120 - 1], abs=0.005)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_no_pairs_are_an_empty_table(count):
    pairs = find_near_duplicates(thumbnails(map(scene, range(5))).__getitem__, count)
    assert (pairs.shape, pairs.dtype) == ((0, 2), np.int64)


def test_digits_on_one_background_stay_apart():
    pictures = [scene(0) for _ in range(10)]
    for digit, picture in enumerate(pictures):
        ImageDraw.Draw(picture).text((50, 40), str(digit), "white", ImageFont.load_default(40))
    assert pairs_of(thumbnails(pictures)) == []


@pytest.mark.parametrize("radius", [8, 40])
def test_one_shape_in_other_colours_stays_apart(radius):
    colours = ["red", "blue", (0, 130, 0), (76, 76, 76)]  # The last two have the luma of red.
    pictures = [Image.new("RGB", (128, 128), "white") for _ in colours]
    for colour, picture in zip(colours, pictures, strict=True):
        ImageDraw.Draw(picture).regular_polygon((60, 70, radius), 5, fill=colour)
    assert pairs_of(thumbnails(pictures)) == []


def test_scans_with_one_outline_stay_apart():
    radius = np.hypot(*np.mgrid[-1.2:1.2:128j, -1.4:1.4:128j])
    tissues = (np.asarray(scene(seed).convert("L")) for seed in range(40))
    scans = (np.select([radius < 0.88, radius < 1], [tissue, np.uint8(230)], np.uint8(0)) for tissue in tissues)
    assert pairs_of(thumbnails(map(Image.fromarray, scans))) == []


def test_flat_images_of_other_colours_stay_apart():
    greys = [(level,) * 3 for level in range(0, 256, 5)]
    assert pairs_of(flat(*greys, "red", "blue", (100, 100, 110))) == []


def test_sea_tiles_are_told_apart_by_their_grain():
    tiles = noisy(flat((30, 50, 80)), 100, 1)
    copies = noisy(1.1 * tiles[:5, :, :, ::-1], 5, 0.5, seed=1)
    assert pairs_of(np.concatenate([tiles, copies])) == [[number, number + 100] for number in range(5)]


@pytest.mark.parametrize("level", [8, 250])
def test_nearly_black_or_white_tiles_with_their_own_grain_stay_apart(level):
    assert pairs_of(noisy(flat((level,) * 3), 50, 1)) == []


def test_the_stripes_stay_apart(labelled):
    assert pairs_of(thumbnails(sorted(labelled.rglob("*.png")))) == []


def test_the_demo_stays_apart():
    assert pairs_of(thumbnails(map(read_demo().fetch, range(600)))) == []


@pytest.mark.parametrize("exhaustive", [4096, 64])
def test_large_clusters_are_connected_by_few_pairs(monkeypatch, exhaustive):
    monkeypatch.setattr(search, "_EXHAUSTIVE", exhaustive)
    monkeypatch.setattr(search, "_LIST_LENGTH", 16)
    monkeypatch.setattr(search, "_PROBES", 2)
    frames, black = noisy(thumbnails([scene(0)]), 400, 2), flat(*[(4, 4, 4), (5, 4, 4), (5, 5, 6), (6, 6, 6)] * 25)
    pixels = np.concatenate([frames, black, flat(*["white"] * 100), thumbnails([scene(1)])])
    assert groups_of(pixels) == [0] * 400 + [400] * 100 + [500] * 100 + [600]
    assert len(pairs_of(pixels)) < 2 * len(pixels)


def test_a_panning_shot_is_one_group():
    view = scene(0, 256)
    assert groups_of(thumbnails(view.crop((left, 0, left + 128, 128)) for left in range(0, 128, 2))) == [0] * 64


def test_inverted_lists_find_mirrored_neighbours():
    random, odd = np.random.default_rng(0), np.arange(32) % 2 == 1
    vectors = random.normal(size=(4000, 32)).astype(np.float32)
    mirrored = np.where(odd, -vectors, vectors) + random.normal(0, 0.1, vectors.shape).astype(np.float32)
    descriptors = search.Descriptors.normalised(np.vstack([vectors, mirrored]), odd)
    with ThreadPoolExecutor(3) as pool:
        found = search.earlier_neighbours(descriptors, 0.9, pool)
    assert found[:, 0].tolist() == [-1] * 4000 + list(range(4000))


@pytest.mark.parametrize("name", ["imagenette", "eurosat", "trashnet"])
def test_real_copies_are_found_and_nothing_else(real_data, name):
    files = sorted(real_data(name).glob("train/*/*"))[::25]
    alterations = itertools.cycle(ALTERATIONS.values())
    copies = [next(alterations)(Image.open(file).convert("RGB").resize((128, 128))) for file in files]
    groups = np.array(groups_of(thumbnails([*files, *copies])))
    assert groups[: len(files)].tolist() == list(range(len(files)))
    assert (groups[len(files) :] == groups[: len(files)]).mean() >= 0.97
