import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("method", ["pca", "attention-tsne"])
def test_a_map_is_fitted_on_training_images_alone(method, labelled, tmp_path, run_cli):
    data = shutil.copytree(labelled, tmp_path / "data")
    (data / "train/down/0-000.png").rename(data / "train/down/<!--<script>$x$.png")
    said = run_cli("embed", "--encoder", "small", "--data", data, "--out", tmp_path / "a.npz", "--reduce", method)
    first = np.load(tmp_path / "a.npz")
    assert "on 23 held-out images" in said and first["coordinates"].shape == (71, 2)
    assert [path.startswith("train") for path in first["paths"]] == first["fitted"].tolist()
    assert ("weights" in first) == (method != "pca") and Image.open(tmp_path / "a.png").width > 800
    assert (tmp_path / "a.html").read_text("utf-8").count("<script>") == 1

    for file in data.glob("test/*/*.png"):
        Image.open(file).rotate(90).save(file)
    run_cli("embed", "--encoder", "small", "--data", data, "--out", tmp_path / "b.npz", "--reduce", method)
    assert np.array_equal(
        np.load(tmp_path / "b.npz")["coordinates"][first["fitted"]], first["coordinates"][first["fitted"]]
    )


def test_a_map_without_labels(tmp_path, write_images, run_cli, refusal):
    write_images(tmp_path / "data", 9)
    words = ["embed", "--encoder", "small", "--data", tmp_path / "data", "--out", tmp_path / "map.npz"]
    assert "dimensions needs" in refusal(*words, "--reduce", "tsne", "--dimensions", 3)
    assert "at least 10 training images" in refusal(*words, "--reduce", "pca", "--dimensions", 10)
    (tmp_path / "map.html").write_text("mine")
    assert "map.html exists" in refusal(*words, "--reduce", "pca")
    run_cli(*words, "--reduce", "attention-pca", "--dimensions", 3, "--overwrite")
    arrays = np.load(tmp_path / "map.npz")
    assert arrays["coordinates"].shape == (9, 3) and arrays["weights"].shape == arrays["features"].shape
