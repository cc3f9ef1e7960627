import csv

import numpy as np
import pytest
import torch
from PIL import Image

import contrastive
from contrastive.run import Run

SMALL = ["--coding.atoms", 32, "--coding.width", 400, "--iterations", 2]
PATTERNS = ["--depth", "*.png", "*_depth.png"]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Domes, bowls, cones and boxes before a tilted wall, seen by a noisy sensor. Their colour says nothing."""
    root, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for split, count in {"train": 20, "test": 15}.items():
        for number, name in enumerate(["dome", "bowl", "cone", "box"] * count):
            down, across = (np.mgrid[:32, :32] - random.uniform(12, 20, (2, 1, 1))) / random.uniform(8, 12)
            dome = np.sqrt(np.maximum(0, 1 - down**2 - across**2))
            cone, box = np.maximum(0, 1 - np.hypot(down, across)), np.maximum(abs(down), abs(across)) < 0.8
            height = {"dome": dome, "bowl": -dome, "cone": cone, "box": box}[name] * random.uniform(40, 80)
            depth = random.uniform(700, 1200) + random.normal(0, 8) * down - height + random.normal(0, 1, (32, 32))
            (folder := root / split / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray((depth * (random.random((32, 32)) > 0.03)).astype(np.uint16)).save(
                folder / f"{number}_depth.png"
            )
            Image.fromarray(random.integers(100, 150, (32, 32, 3), np.uint8)).save(folder / f"{number}.png")
    return root


def test_every_command_takes_a_sparse_encoder(labelled, finished, tmp_path, run_cli, refusal):
    run = tmp_path / "run"
    assert "Next: contrastive probe" in run_cli(
        "dictionary", "--data", labelled, "--out", run, "--coding.foreground", *SMALL
    )
    run_cli("probe", "--encoder", run, "--data", labelled, "--out", run)
    assert Run(run).probe_scores()["accuracy"] > 0.9 and Run(run).probe_scores()["test_images_pretrained_on"] == 0
    run_cli("robustness", "--model", run, "--perturbations", "gaussian_noise", "attended_occlusion")
    assert "gaussian_noise" in run_cli("compare", finished.folder, run, "--out", tmp_path / "both.html")
    run_cli("embed", "--encoder", run, "--data", labelled / "test", "--out", tmp_path / "features.npz")
    run_cli("preview", "--encoder", run, "--data", labelled, "--out", tmp_path / "preview.png")
    features = np.load(tmp_path / "features.npz")["features"]
    assert features.shape[0] == 23 and 300 < features.shape[1] <= 400
    assert contrastive.load_encoder(run)(torch.zeros(1, 3, 32, 32)).isfinite().all()
    assert "sparse-coding" in refusal("export", "--model", run, "--out", tmp_path / "model.onnx")
    assert "sparse-coding" in refusal("finetune", "--encoder", run, "--data", labelled)
    assert "already holds a run" in refusal("dictionary", "--data", labelled, "--out", run)


def test_depth_tells_apart_shapes_that_colour_cannot(shapes, tmp_path, run_cli, refusal):
    table = shapes / "colour.csv"
    files = [file.relative_to(shapes) for file in shapes.glob("*/*/*[0-9].png")]
    table.write_text("path,split,label\n" + "".join(f"{file},{file.parts[0]},{file.parts[1]}\n" for file in files))
    for name, data, flags in (("colour", table, []), ("depth", shapes, PATTERNS)):
        run_cli("dictionary", "--data", data, "--out", tmp_path / name, *SMALL, *flags)
        run_cli("probe", "--encoder", tmp_path / name, "--data", data, "--out", tmp_path / name)
    blind, seeing = (Run(tmp_path / name).probe_scores() for name in ("colour", "depth"))
    assert blind["accuracy"] < 0.45 and seeing["accuracy"] > 0.9 and seeing["test_images"] == blind["test_images"] == 60

    run_cli("robustness", "--model", tmp_path / "depth", "--perturbations", "fog", "attended_occlusion")
    assert "Only the colour is perturbed" in (tmp_path / "depth" / "report.html").read_text("utf-8")
    assert min(Run(tmp_path / "depth").report.summary()["accuracy"]["fog"]) > 0.8
    run_cli("predict", "--model", tmp_path / "depth", "--data", shapes / "test", "--out", tmp_path / "said.csv")
    assert (
        np.mean([row["path"].startswith(row["label"]) for row in csv.DictReader((tmp_path / "said.csv").open())]) > 0.9
    )
    model, color, depth = (
        contrastive.load_classifier(tmp_path / "depth"),
        torch.rand(2, 3, 32, 32),
        torch.rand(2, 1, 32, 32),
    )
    assert model.channels == 4 and torch.equal(model(color, 2**16 * depth), model(torch.cat([color, depth], dim=1)))
    assert "60 depth files are missing" in refusal(
        "dictionary", "--data", shapes / "test", "--depth", "*_depth.png", "*.d"
    )
    assert "each with one *" in refusal("dictionary", "--data", shapes, "--depth", "a.png", "b.png")


def test_real_pairs_load_and_encode(real_data, tmp_path, run_cli):
    data = real_data("rgbd")
    run_cli("dictionary", "--data", data, "--out", tmp_path / "run", "--depth", "*_crop.png", "*_depthcrop.png", *SMALL)
    run_cli("embed", "--encoder", tmp_path / "run", "--data", data, "--out", tmp_path / "features.npz")
    features = np.load(tmp_path / "features.npz")["features"]
    assert len(np.unique(features, axis=0)) == 20 and np.isfinite(features).all()


@pytest.mark.parametrize("blank", [False, True])
def test_one_image_is_enough_to_learn_from(blank, tmp_path, write_images, run_cli):
    write_images(tmp_path / "data", 1)
    if blank:
        Image.new("RGB", (32, 32), "grey").save(next((tmp_path / "data").iterdir()))
    run_cli("dictionary", "--data", tmp_path / "data", "--out", tmp_path / "run", "--iterations", 2)
    features = contrastive.load_encoder(tmp_path / "run")(torch.rand(2, 3, 32, 32))
    assert features.isfinite().all() and not torch.equal(*features)
