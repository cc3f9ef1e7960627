import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import contrastive
from contrastive import UserError
from contrastive.data.images import load_images
from contrastive.data.input_spec import Scaling
from contrastive.data.readers.find import find_images
from contrastive.run import Run

GRAIN = np.random.default_rng(0).random((8, 32, 32))


def through_files(folder, arrays):
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(arrays):
        Image.fromarray(values).save(folder / f"{number:02}.tif")
    images = load_images(find_images(folder), 32)
    return images.read(np.arange(len(arrays)))[:, 0].numpy().astype(int)


def test_a_brighter_image_stays_brighter(tmp_path):
    dimmer, brighter = through_files(tmp_path, [(peak * GRAIN[0]).astype(np.uint16) for peak in (1000, 1100)])
    assert brighter.mean() / dimmer.mean() == pytest.approx(1.1, abs=0.01) and dimmer.max() > 200


def test_floats_a_little_over_one_keep_their_grey_levels(tmp_path):
    pixels = through_files(tmp_path, (1.02 * GRAIN).astype(np.float32))
    assert np.abs(pixels - 255 * (1.02 * GRAIN).clip(max=1)).max() <= 1


def test_hot_pixels_and_a_saturated_frame_darken_nothing(tmp_path):
    values = (1000 * GRAIN).astype(np.uint16)
    values[:, 0, 0], values[-1] = 65535, 65535
    assert np.abs(through_files(tmp_path, values) - values / 1023 * 255)[:-1, 1:].max() <= 1


def test_a_narrow_band_of_values_fills_the_range(tmp_path):
    pixels = through_files(tmp_path, (51200 + 1020 * GRAIN).astype(np.uint16))
    assert len(np.unique(pixels)) > 230 and np.corrcoef(pixels.ravel(), GRAIN.ravel())[0, 1] > 0.999


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6), st.sampled_from([0, 1]))
def test_the_range_holds_nearly_all_values_and_is_kept_for_like_data(low, span, kind):
    bounds = np.array([[kind, low, low + span]] * 3)
    scaling = Scaling().fitted(bounds)
    black, white = scaling.floating if kind else scaling.integer
    assert black < white and black - 0.06 * (white - black) <= low and low + span <= white + 0.06 * (white - black)
    assert scaling.fitted(bounds) == scaling.completed(bounds) == scaling


@pytest.fixture(scope="module")
def thermal(tmp_path_factory):
    """A run on images that differ only in warmth, and in a stripe that is below 8 bits' resolution."""
    root, random = tmp_path_factory.mktemp("thermal"), np.random.default_rng(0)
    for number in range(24):
        name, part = ("cool", "warm")[number % 2], "train" if number < 16 else "test"
        stripes = 40 * (np.arange(32) // 4 % 2)
        values = 51200 + (stripes[:, None] + 60 if number % 2 else stripes) + 50 * random.random((32, 32))
        (root / "data" / part / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values.astype(np.uint16)).save(root / "data" / part / name / f"{number}.png")
    config = contrastive.ProbeConfig(
        encoder="small", data=root / "data", out=root / "run", hardware={"precision": "fp32"}
    )
    assert contrastive.probe(config).accuracy == 1
    return root


def test_the_run_s_scale_is_applied_to_a_single_image_and_exported(thermal, tmp_path, run_cli):
    black, white = Run(thermal / "run").architecture().input.scaling.integer
    assert 51190 <= black <= 51201 and 51348 <= white <= 51360
    file = thermal / "data/test/cool/16.png"
    run_cli(
        "embed",
        "--encoder",
        thermal / "run",
        "--data",
        file,
        "--out",
        tmp_path / "a.npz",
        "--hardware.precision",
        "fp32",
    )
    image = ((np.asarray(Image.open(file), np.float32) - black) / (white - black) * 255).round() / 255
    expected = contrastive.load_encoder(thermal / "run")(torch.tensor(image).expand(1, 3, 32, 32))
    np.testing.assert_allclose(np.load(tmp_path / "a.npz")["features"], expected.detach(), atol=1e-2)
    run_cli("export", "--model", thermal / "run", "--out", tmp_path / "a.onnx")
    metadata = {each.key: each.value for each in onnx.load(tmp_path / "a.onnx").metadata_props}
    assert json.loads(metadata["scaling"])["integer"] == [black, white]


def test_test_images_have_no_say_in_the_scale(thermal, tmp_path, run_cli):
    data = shutil.copytree(thermal / "data", tmp_path / "data")
    for file in data.glob("test/*/*"):
        Image.fromarray(np.asarray(Image.open(file)) + 100).save(file)
    run_cli("probe", "--encoder", "small", "--data", data, "--out", tmp_path / "run")
    assert Run(tmp_path / "run").architecture().input.scaling == Run(thermal / "run").architecture().input.scaling


def test_values_of_another_scale_are_refused_by_the_model_and_measured_anew_for_learning(thermal, tmp_path, refusal):
    through_files(tmp_path / "other", (4095 * GRAIN).astype(np.uint16))
    line = refusal("predict", "--model", thermal / "run", "--data", tmp_path / "other", "--out", tmp_path / "a.csv")
    assert "was trained on values from 51" in line
    assert Run(thermal / "run").architecture().input.scaling.fitted(np.array([[0, 0, 4000]])).integer == (0, 4095)


def test_white_icons_on_nothing_stay_visible_and_dark_ones_lie_on_white(tmp_path):
    for number, (colour, box) in enumerate(
        [("white", (2, 2, 12, 28)), ("white", (2, 2, 28, 12)), ("navy", (9, 9, 20, 20))]
    ):
        ImageDraw.Draw(icon := Image.new("RGBA", (32, 32))).rectangle(box, colour)
        icon.save(tmp_path / f"{number}.png")
    images = load_images(find_images(tmp_path), 32)
    assert images.read(np.arange(3))[:, 0, [20, 31], [5, 31]].tolist() == [[255, 0], [0, 0], [255, 255]]
    assert len(set(images.content_hashes)) == 3


def test_a_class_that_cannot_be_read_stops_the_command(tmp_path, write_classes):
    for file in write_classes(tmp_path, 3).glob("down/*"):
        file.write_bytes(b"not a picture")
    with pytest.raises(UserError, match="no train image of the class down can be read"):
        load_images(find_images(tmp_path), 32)


def test_single_images_of_another_scale_are_named_and_not_predicted(thermal, tmp_path, run_cli):
    data = shutil.copytree(thermal / "data/test", tmp_path / "data")
    Image.fromarray((4095 * GRAIN[0]).astype(np.uint16)).save(data / "other camera.png")
    printed = run_cli("predict", "--model", thermal / "run", "--data", data, "--out", tmp_path / "a.csv")
    rows = (tmp_path / "a.csv").read_text().splitlines()[1:]
    assert "other camera.png (values from" in printed and len(rows) == len(list(data.glob("*/*")))
