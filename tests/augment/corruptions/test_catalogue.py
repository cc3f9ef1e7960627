import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from augment.corruptions import EXTRA, STANDARD, corrupt
from augment.corruptions.catalogue import CORRUPTIONS
from augment.corruptions.levels import nearest_side

every_name = pytest.mark.parametrize("name", STANDARD + EXTRA)


def test_names_are_the_standard_ones_in_order():
    assert " ".join(STANDARD) == (
        "gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow frost fog "
        "brightness contrast elastic_transform pixelate jpeg_compression"
    )
    assert EXTRA == ("speckle_noise", "gaussian_blur", "spatter", "saturate")


@pytest.mark.parametrize(
    ("height", "width", "side"),
    [(1, 1, 32), (45, 45, 32), (46, 46, 64), (119, 119, 64), (120, 120, 224), (16, 256, 64), (4000, 3000, 224)],
)
def test_constants_come_from_the_nearest_side_on_a_log_scale(height, width, side):
    assert nearest_side(height, width) == side


@every_name
@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(
    count=st.integers(1, 5),
    height=st.integers(1, 70),
    width=st.integers(1, 70),
    severity=st.integers(1, 5),
    seed=st.integers(),
)
def test_an_image_is_corrupted_alike_in_any_batch_and_layout(pictures, name, count, height, width, severity, seed):
    images = pictures(count, height, width)
    before = images.clone()
    result = corrupt(images, name, severity, seed)
    assert (result.shape, result.dtype, result.is_contiguous()) == (images.shape, torch.uint8, True)
    assert torch.equal(images, before)
    assert torch.equal(result, torch.cat([corrupt(image, name, severity, seed) for image in images.split(1)]))
    for layout in (images.contiguous(memory_format=torch.channels_last), images.repeat_interleave(2, 3)[..., ::2]):
        assert torch.equal(corrupt(layout, name, severity, seed), result)


@every_name
@pytest.mark.parametrize(("shape", "severities"), [((131, 32, 32), (2, 5)), ((3, 224, 224), (1,))], ids=str)
def test_chunks_order_and_threads_change_nothing(pictures, name, shape, severities):
    images, threads = pictures(*shape), torch.get_num_threads()
    try:
        for severity in severities:
            torch.set_num_threads(1)
            expected = corrupt(images, name, severity)
            torch.set_num_threads(2)
            assert torch.equal(corrupt(images.flip(0), name, severity), expected.flip(0))
    finally:
        torch.set_num_threads(threads)


def test_another_process_gives_the_same_pixels(pictures, tmp_path):
    images, file = pictures(2, 32, 32), tmp_path / "images.pt"
    torch.save(images, file)
    program = (
        "import sys, torch; from augment.corruptions import *; images = torch.load(sys.argv[1]);"
        "torch.save([corrupt(images, name, 3) for name in STANDARD + EXTRA], sys.argv[1])"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", program, file], check=True, env=environment)
    for name, result in zip(STANDARD + EXTRA, torch.load(file), strict=True):
        assert torch.equal(result, corrupt(images, name, 3)), name


@every_name
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(0, 32, 32), (2, 1, 1), (2, 2, 3), (1, 1, 3000), (1, 20_000, 1)], ids=str)
def test_extreme_shapes_of_black_and_white(name, shape):
    for value, severity in ((0, 1), (255, 1), (0, 5), (255, 5)):
        images = torch.full((shape[0], 3, *shape[1:]), value, dtype=torch.uint8)
        result = corrupt(images, name, severity)
        assert result.shape == images.shape
        if name.endswith("_blur") or name in ("contrast", "elastic_transform", "pixelate"):
            assert torch.equal(result, images)


@every_name
def test_a_large_image_is_changed_to_its_far_corner(pictures, name):
    images = pictures(1, 401, 650)
    assert (corrupt(images, name, 5) != images)[..., -50:, -50:].float().mean() > 0.05


@every_name
def test_the_seed_matters_only_to_random_corruptions(pictures, name):
    images = pictures(2, 32, 32)
    assert torch.equal(corrupt(images, name, 3, seed=0), corrupt(images, name, 3, seed=1)) != CORRUPTIONS[name].random
    assert torch.equal(corrupt(images, name, np.int64(3), np.int64(1)), corrupt(images, name, 3, 1))


@every_name
def test_global_state_is_neither_used_nor_changed(pictures, name):
    images = pictures(2, 33, 31)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    with torch.autocast("cpu"), torch.inference_mode():
        result = corrupt(images, name, 3)
    assert torch.equal(result, corrupt(images, name, 3))
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(result, corrupt(images, name, 3))
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "rain"}, "unknown corruption 'rain'; choose from gaussian_noise"),
        *(({"severity": bad}, "severity must be an integer from 1 to 5") for bad in (0, 6, 2.5, "3", True)),
        ({"seed": None}, "seed must be an integer"),
        ({"images": np.zeros((1, 3, 8, 8), np.uint8)}, "got ndarray"),
        ({"images": torch.zeros(1, 3, 8, 8)}, "must be uint8"),
        *(
            ({"images": torch.zeros(shape, dtype=torch.uint8)}, r"shape \(N, 3, H, W\)")
            for shape in ((3, 8, 8), (1, 1, 8, 8), (1, 8, 8, 3), (1, 3, 0, 8))
        ),
        ({"images": torch.zeros(1, 3, 1, 70_000, dtype=torch.uint8), "name": "jpeg_compression"}, "at most 65500"),
    ],
)
def test_a_bad_request_is_refused_in_one_line(change, message):
    request = {"images": torch.zeros(1, 3, 8, 8, dtype=torch.uint8), "name": "fog", "severity": 1}
    with pytest.raises(ValueError, match=message) as error:
        corrupt(**request | change)
    assert "\n" not in str(error.value)


@every_name
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_follows_the_cpu(pictures, name):
    images = pictures(5, 64, 48)
    for severity in (2, 5):
        result = corrupt(images.cuda(), name, severity)
        assert result.is_cuda
        assert torch.equal(result[3:4], corrupt(images[3:4].cuda(), name, severity))
        assert (result.cpu().float() - corrupt(images, name, severity)).abs().mean() < 0.1
