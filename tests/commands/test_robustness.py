import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import contrastive
from augment import corrupt
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.report_folder import Report


@pytest.fixture
def score(finished, tmp_path):
    def run(out="report", **settings):
        return contrastive.robustness(
            contrastive.RobustnessConfig(model=finished.folder, out=tmp_path / out, **settings)
        )

    return run


@pytest.fixture(scope="module")
def untrained(tmp_path_factory, labelled):
    folder = tmp_path_factory.mktemp("untrained")
    contrastive.probe(contrastive.ProbeConfig(encoder="small", data=labelled, out=folder))
    contrastive.robustness(contrastive.RobustnessConfig(model=folder, perturbations=["impulse_noise", "contrast"]))
    return folder


@pytest.fixture(scope="module")
def test_images(labelled):
    images = load_images(find_images(labelled / "test"), 32)
    return images, images.read(np.arange(23))


def test_two_processes_count_each_image_once(finished, launch, tmp_path, write_classes):
    data = write_classes(tmp_path / "data", 89, seed=5)
    next(data.glob("plain/*")).unlink()
    words = [
        "robustness",
        "--model",
        finished.folder,
        "--data",
        data,
        "--test-images",
        263,
        "--perturbations",
        "glass_blur",
        "occlusion",
        "--hardware.precision",
        "fp32",
    ]
    launch("-m", "contrastive", *words, "--out", tmp_path / "two")
    assert contrastive.cli.main([*map(str, words), "--out", str(tmp_path / "one")]) == 0
    one, two = (Report(tmp_path / name).predictions() for name in ("one", "two"))
    assert two["perturbed"].shape == (2, 5, 263) and np.array_equal(one["perturbed"], two["perturbed"])
    np.testing.assert_allclose(one["confidence"], two["confidence"], atol=1e-4)


def test_figures_equal_a_plain_evaluation(score, finished, test_images):
    images, pixels = test_images
    result, classifier = (
        score(perturbations=["impulse_noise"], hardware={"precision": "fp32"}),
        contrastive.load_classifier(finished.folder),
    )
    predicted = [
        classifier(corrupt(pixels, "impulse_noise", severity) / 255).argmax(1).numpy() for severity in range(1, 6)
    ]
    assert result.accuracy["impulse_noise"] == pytest.approx([(each == images.labels).mean() for each in predicted])
    assert result.corrupted_accuracy is None and result.perturbations["impulse_noise"].resembles_training


def test_another_test_set_does_not_overwrite_the_first(score, tmp_path):
    for count in (1000, 9, 9, 1000):
        score(perturbations=["fog"], test_images=count)
    first = Report(tmp_path / "report")
    assert [report.summary()["test_images"] for report in (first, *first.later_ones())] == [23, 9]


def test_baseline_shift_and_attacks(score, finished, tmp_path, write_classes):
    shifted = write_classes(tmp_path / "night", 4, seed=7, classes=("down", "plain"))
    result = score(
        perturbations=["impulse_noise"], attacks=True, baseline=finished.folder, shifted=shifted, image_size=64
    )
    assert result.baseline.mce is None or result.baseline.mce.value == 1
    assert (result.shift.name, result.shift.images) == ("night", 8) and result.shift.accuracy.value > 0.6
    assert list(result.accuracy) == ["impulse_noise", "fgsm", "pgd"]
    assert result.accuracy["pgd"][4] <= result.accuracy["pgd"][0] <= result.clean_accuracy + 0.05


def test_training_images_are_never_scored(score, labelled):
    with pytest.raises(contrastive.UserError, match="is a training image"):
        score(data=labelled / "train")


def test_runs_that_split_differently_are_refused_until_they_share_a_split(labelled, tmp_path, run_cli, refusal):
    data, ours, theirs = labelled / "train", tmp_path / "ours", tmp_path / "theirs"
    probe = ["probe", "--encoder", "small", "--data", data, "--overwrite", "--out"]
    score = ["robustness", "--perturbations", "impulse_noise", "--model"]
    run_cli(*probe, ours, "--split-seed", 1)
    run_cli(*probe, theirs)
    assert "was fitted on" in refusal(*score, ours, "--baseline", theirs)
    run_cli(*probe, theirs, "--split-like", ours)
    assert "mCE against theirs" in run_cli(*score, ours, "--baseline", theirs)
    run_cli(*score, theirs)
    assert "All 9 test images" in run_cli("compare", theirs, ours, "--out", tmp_path / "a.html")
    config = contrastive.RobustnessConfig(data=data, out=tmp_path / "module", perturbations=["fog"])
    assert contrastive.robustness(config, contrastive.load_classifier(ours)).test_set.images == 9


def test_any_module_from_python(labelled, tmp_path):
    class Stripes(torch.nn.Module):
        def forward(self, images):
            across, down = (images.mean(dim=(1, axis)).diff().abs().mean(dim=1) for axis in (3, 2))
            return 100 * torch.stack([across, down, torch.full_like(down, 0.04)], dim=1)

    model = Stripes().train()
    result = contrastive.robustness(
        contrastive.RobustnessConfig(data=labelled, out=tmp_path, perturbations=["contrast", "attended_occlusion"]),
        model,
    )
    assert result.clean_accuracy == 1 and result.accuracy["contrast"][4] == pytest.approx(9 / 23)
    assert model.training and result.training_augmentations is None and (tmp_path / "report.html").exists()
    model.classes = ["across", "down", "plain", "other"]
    with pytest.raises(contrastive.UserError, match="4 classes"):
        contrastive.robustness(contrastive.RobustnessConfig(data=labelled, out=tmp_path), model)


@pytest.mark.parametrize("layout", ["arrays", "folders"])
def test_a_released_set_scores_like_the_same_pixels_generated(layout, score, test_images, tmp_path):
    (images, pixels), names, released = test_images, ["impulse_noise", "glass_blur"], tmp_path / "released"
    released.mkdir()
    order = np.random.default_rng(0).permutation(23)
    for name in names:
        blocks = [corrupt(pixels, name, severity).permute(0, 2, 3, 1).numpy() for severity in range(1, 6)]
        if layout == "arrays":
            np.save(released / f"{name}.npy", np.concatenate([block[order] for block in blocks]))
            np.save(released / "labels.npy", np.tile(images.labels[order], 5))
        for severity, block in enumerate(blocks if layout == "folders" else [], 1):
            for image, file in zip(block, images.names, strict=True):
                path = released / name / str(severity) / file
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)
    generated, read = score("generated", perturbations=names), score("read", corrupted=released)
    assert (generated.test_set.origin, read.test_set.origin) == ("generated", "released")
    assert np.array_equal(*(Report(tmp_path / name).predictions()["confidence"] for name in ("generated", "read")))


def test_a_released_set_of_other_images_is_refused(score, tmp_path):
    np.save(tmp_path / "fog.npy", np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8))
    np.save(tmp_path / "labels.npy", np.arange(30) % 3)
    with pytest.raises(contrastive.UserError, match="was not made from"):
        score(corrupted=tmp_path)


def test_released_folders_of_other_images_with_the_same_names_are_refused(score, tmp_path, write_images):
    for severity in "12345":
        write_images(tmp_path / "released" / "fog" / severity / "other", 7, seed=1)
        (tmp_path / "released" / "fog" / severity / "other").rename(tmp_path / "released" / "fog" / severity / "down")
    with pytest.raises(contrastive.UserError, match="was not made from"):
        score(corrupted=tmp_path / "released")


def test_compare_gives_paired_differences(finished, untrained, tmp_path):
    config = contrastive.CompareConfig(
        runs=[untrained, finished.folder, shutil.copytree(untrained, tmp_path / "copy")], out=tmp_path / "all.html"
    )
    row = contrastive.compare(config).perturbations["impulse_noise"]
    expected = [np.mean(Report(folder).summary()["accuracy"]["impulse_noise"]) for folder in config.runs]
    assert [seed for (seed,) in row.accuracy] == pytest.approx(expected)
    assert row.difference[0].value == pytest.approx(expected[1] - expected[0])
    assert row.difference[1].value == 0 and -0.2 < row.difference[1].low < 0 < row.difference[1].high < 0.2
    assert contrastive.compare(replace(config, runs=config.runs[:2])).runs == [untrained.name, "run"]


@pytest.mark.parametrize("change", [{"seed": 1}, {"test_images": 12}, {"image_size": 24}])
def test_compare_refuses_other_test_sets(change, score, untrained, tmp_path, refusal):
    score(perturbations=["contrast"], **change)
    assert "different test sets" in refusal("compare", untrained, tmp_path / "report", "--out", tmp_path / "a.html")
    assert not (tmp_path / "a.html").exists()


def test_a_newer_format_is_refused(untrained, tmp_path, refusal):
    run = shutil.copytree(untrained, tmp_path / "run")
    (run / "run.json").write_text(json.dumps({"format": 99}))
    assert "upgrade" in refusal("robustness", "--model", run)
