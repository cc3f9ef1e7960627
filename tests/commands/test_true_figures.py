"""Figures that would mislead if copies, samples, sizes or the starting point were handled naively."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import nn

import augment
import contrastive
from augment.corruptions.beyond import perturb
from contrastive.loading import EncoderSource
from contrastive.methods.supervised import SupervisedMethod
from contrastive.probing.fitting import Rows
from contrastive.probing.statistics import Estimate, calibration_error
from contrastive.probing.tasks.average_precision import average_precision
from contrastive.probing.tasks.softmax_regression import fit_softmax
from contrastive.reporting import wording
from contrastive.run import Run

FOG = ["--perturbations", "fog"]
ALTERATIONS = [
    ImageOps.mirror,
    lambda image: ImageEnhance.Brightness(image).enhance(1.08),
    lambda i: i.resize((48, 48)),
]


def write_copy(file, destination, number=0):
    destination.parent.mkdir(parents=True, exist_ok=True)
    ALTERATIONS[number % 3](Image.open(file)).save(destination, quality=95)


def test_copies_under_random_labels_score_at_chance(tmp_path, write_images):
    write_images(tmp_path / "shots", 60)
    for number, file in enumerate(sorted((tmp_path / "shots").iterdir())):
        for copy in (1, 2, 4):
            write_copy(file, tmp_path / "data" / "abcd"[number % 4] / f"{number}-{copy}.png", copy)
    result = contrastive.probe(contrastive.ProbeConfig(encoder="small", data=tmp_path / "data", out=tmp_path / "run"))
    assert (result.train_images, result.test_images) == (144, 12) and result.accuracy < 0.6


@pytest.fixture(scope="module")
def leaky(labelled, tmp_path_factory):
    """A run whose test split has six altered training images, and whose unlabelled images hold one test image."""
    root = tmp_path_factory.mktemp("leaky")
    data = shutil.copytree(labelled, root / "data")
    for number in range(6):
        write_copy(data / f"train/down/0-00{number}.png", data / f"test/down/=copy{number}.jpg", number)
    write_copy(data / "test/across/1-000.png", data / "unlabelled/a.png")
    report = {"perturbations": ["fog", "occlusion"], "test_images": 9}
    return contrastive.pretrain(contrastive.PretrainConfig(data=data, out=root / "run", epochs=1, report=report))


def test_near_copies_in_a_given_test_split_are_left_out_listed_and_not_pretrained_on(leaky):
    probe, report, run = leaky.probe, leaky.robustness, Run(leaky.folder)
    assert (probe.test_images, probe.test_copies_dropped, report.test_set.copies_dropped) == (22, 7, 7)
    assert len(run.provenance().seen.pretrained) == 48 - 6 and probe.train_images == 48
    assert probe.accuracy_with_copies == pytest.approx(report.clean_with_copies)
    assert 22 * probe.accuracy + 5 <= round(29 * probe.accuracy_with_copies) <= 22 * probe.accuracy + 7
    with (leaky.folder / "copies.csv").open() as file:
        rows = [tuple(row.values()) for row in csv.DictReader(file)]
    assert len(rows) == 7 and ("test/down/=copy4.jpg", "left out", "train/down/0-004.png", "train", "near") in rows
    assert "test/down/=copy0.jpg<br>train/down/0-000.png" in run.report.page.read_text("utf-8")


def test_near_copies_of_training_images_in_another_folder_are_left_out(finished, labelled, tmp_path, write_classes):
    data = write_classes(tmp_path / "new", 4, seed=9)
    for number in range(3):
        write_copy(labelled / f"train/plain/0-00{number}.png", data / f"plain/copy{number}.jpg", number)
    config = contrastive.RobustnessConfig(model=finished.folder, data=data, out=tmp_path / "out", perturbations="fog")
    test = contrastive.robustness(config).test_set
    assert (test.images, test.copies_dropped) == (12, 3)


def test_the_baseline_is_the_weights_that_training_began_with(finished, labelled, tmp_path):
    shared = {"encoder": finished.folder, "data": labelled}
    before = contrastive.probe(contrastive.ProbeConfig(**shared, out=tmp_path / "before"))
    corrupted = contrastive.robustness(contrastive.RobustnessConfig(model=tmp_path / "before", perturbations="fog"))
    result = contrastive.pretrain(
        contrastive.PretrainConfig(**shared, out=tmp_path / "after", epochs=1, report={"perturbations": "fog"})
    )
    start = result.robustness.start
    assert result.probe.starting_accuracy == start.clean == before.accuracy and result.probe.untrained_accuracy is None
    assert start.corrupted == pytest.approx(corrupted.corrupted.accuracy.value, abs=0.02)
    assert start.corrupted_gain.value == pytest.approx(result.robustness.corrupted.accuracy.value - start.corrupted)
    again = contrastive.robustness(contrastive.RobustnessConfig(model=result.folder, perturbations="fog"))
    assert again.start == start and "a probe on the encoder of the run run" in Run(result.folder).report.page.read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0.01, 0.1, "helped"), (-0.1, -0.01, "hurt"), (-0.1, 0.1, "no clear")]
)
def test_the_verdict_follows_the_interval(low, high, verdict):
    assert verdict in wording.change(Estimate((low + high) / 2, low, high), "clean images", 0.5, 0.5)


def test_the_gain_from_the_probe_s_views_is_not_credited_to_training(finished, labelled, tmp_path, monkeypatch):
    monkeypatch.setattr(EncoderSource, "gains_from_views", lambda _: False)  # As for hub weights.
    report = {"perturbations": ["fog", "impulse_noise"]}
    untrained = {"epochs": 1, "optimizer": {"rate": 1e-12, "frozen_norms": True}, "report": report}
    common = {"data": labelled, "encoder": str(finished.folder)}
    result = contrastive.pretrain(contrastive.PretrainConfig(out=tmp_path / "run", **common, **untrained)).robustness
    contrastive.probe(contrastive.ProbeConfig(out=tmp_path / "plain", **common))
    plain = contrastive.robustness(contrastive.RobustnessConfig(model=tmp_path / "plain", **report))
    assert result.start.views_when_corrupted and result.start.clean == plain.clean_all.accuracy.value
    assert (
        abs(result.start.corrupted_gain.value)
        < abs(result.corrupted.accuracy.value - plain.corrupted.accuracy.value) / 2
    )


def test_the_summary_covers_all_that_was_asked_for_and_no_gain_is_called_worst(leaky):
    result = leaky.robustness
    text = " ".join(wording.summary(result))
    assert "encoder: small" in text and "22 clean test images" in text
    assert "under 1 standard corruption" in text and "under 1 further perturbation" in text
    hopeless = replace(result, clean=replace(result.clean, accuracy=Estimate(0, 0, 0)))
    assert "worst" not in " ".join(wording.summary(hopeless))


def test_compare_uses_all_clean_test_images_and_counts_the_validation_images(leaky, tmp_path, run_cli):
    other = shutil.copytree(leaky.folder, tmp_path / "other")
    comparison = contrastive.compare(contrastive.CompareConfig(runs=[leaky.folder, other], out=tmp_path / "a.html"))
    assert comparison.test_set.images == 9 and comparison.clean_images == 22
    assert comparison.overall["Clean"].accuracy == [[leaky.probe.accuracy]] * 2
    assert f"% of {leaky.probe.validation_images}<" in (tmp_path / "a.html").read_text("utf-8")


class Recorder(nn.Module):
    """Always answers with the first class, and keeps what it was shown."""

    shown = []  # noqa: RUF012

    def __init__(self, classes, image_size):
        super().__init__()
        self.classes, self.image_size = classes, image_size

    def forward(self, images):
        Recorder.shown.append(images)
        return torch.eye(len(self.classes))[[0] * len(images)]


def test_rare_classes_count_in_the_macro_accuracy_but_do_not_tilt_the_accuracy(tmp_path, write_images):
    for name, count in {"a": 96, "b": 1, "c": 1, "d": 2}.items():
        write_images(tmp_path / "data" / name, count)
    config = contrastive.RobustnessConfig(
        data=tmp_path / "data", out=tmp_path / "out", perturbations="fog", test_images=10
    )
    result = contrastive.robustness(config, Recorder(list("abcd"), 32))
    assert result.clean.macro_accuracy == result.corrupted.macro_accuracy == 0.25
    assert (result.clean_accuracy, result.clean_all.accuracy.value, result.test_set.images) == (1, 0.96, 10)


def test_models_of_two_sizes_face_the_same_perturbed_images(tmp_path, write_images, run_cli):
    for name in "ab":
        write_images(tmp_path / "data" / name, 2, size=96)
    seen = {}
    for size in (96, 24):
        Recorder.shown.clear()
        config = contrastive.RobustnessConfig(
            data=tmp_path / "data", out=tmp_path / str(size), perturbations="shot_noise"
        )
        assert contrastive.robustness(config, Recorder(["a", "b"], size)).test_set.image_size == 96
        seen[size] = (255 * Recorder.shown[5][0]).round().byte().permute(1, 2, 0).numpy()
    assert np.abs(np.asarray(Image.fromarray(seen[96]).resize((24, 24)), int) - seen[24]).max() <= 1
    run_cli("compare", tmp_path / "96", tmp_path / "24", "--out", tmp_path / "a.html")


def test_grey_images_get_grey_noise_of_full_strength(tmp_path):
    for name, shade in {"a": 100, "b": 150}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("L", (32, 32), shade).save(tmp_path / "data" / name / "0.png")
    Recorder.shown.clear()
    names = ["gaussian_noise", "occlusion", "low_light"]
    config = contrastive.RobustnessConfig(data=tmp_path / "data", out=tmp_path / "out", perturbations=names)
    contrastive.robustness(config, Recorder(["a", "b"], 32))
    assert all((images == images[:, :1]).all() for images in Recorder.shown)
    assert Recorder.shown[5][0].std() == pytest.approx(0.1, rel=0.1)


def test_low_light_is_darker_and_noisier_with_each_severity():
    images = [perturb(torch.full((1, 3, 64, 64), 128, dtype=torch.uint8), "low_light", n).float() for n in range(1, 6)]
    assert (np.diff([128, *(image.mean() for image in images)]) < 0).all()
    assert (np.diff([0, *(image.std() for image in images)]) > 0).all() and images[-1].std() > 6


def test_a_head_on_few_labels_is_calibrated_without_test_labels():
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(4200) % 10
    features = 0.25 * torch.randn(10, 400, generator=random)[labels] * torch.rand(4200, 1, generator=random)
    features += torch.randn(4200, 400, generator=random)
    rows = torch.arange(200)
    head = fit_softmax(Rows(features[:200], labels[:200], rows >= 0, rows < 40, [400], 200, rows // 10 % 5), 10).layer
    confidence, predicted = head(features[200:]).softmax(dim=1).max(dim=1)
    assert calibration_error((predicted == labels[200:]).numpy(), confidence.numpy()) < 0.06


def test_a_label_that_every_image_has_gets_no_score():
    assert list(average_precision(np.eye(3), np.array([[1, 1, 0], [1, 0, 0], [-1, 0, 0]])).by_label) == [1]


def test_finetuning_starts_from_the_probe_s_head(finished, labelled, tmp_path, run_cli):
    flags = ["--epochs", 1, "--optimizer.rate", 1e-9, "--optimizer.frozen-norms", "--no-evaluate"]
    run_cli("finetune", "--data", labelled, "--encoder", finished.folder, "--out", tmp_path, *flags)
    scores = Run(tmp_path).probe_scores()
    assert scores["accuracy"] > 0.85 and not scores["kept_start"]


def test_finetuning_that_does_harm_hands_back_its_start(finished, labelled, tmp_path, run_cli, monkeypatch):
    forward = SupervisedMethod.forward
    monkeypatch.setattr(
        SupervisedMethod, "forward", lambda self, batch, at, labels: forward(self, batch, at, 0 * labels)
    )
    flags = ["--epochs", 3, "--batch-size", 8, "--report.perturbations", "fog"]
    printed = run_cli("finetune", "--data", labelled, "--encoder", finished.folder, "--out", tmp_path, *flags)
    scores, images = Run(tmp_path).probe_scores(), torch.rand(2, 3, 32, 32)
    assert "keeps that probe" in printed and scores["accuracy"] == scores["starting_accuracy"] > 0.85
    assert torch.equal(*(contrastive.load_encoder(run)(images) for run in (tmp_path, finished.folder)))
    assert "Fine-tuning did not help" in printed.splitlines()[-2]
    assert "Fine-tuning did not help" in Run(tmp_path).report.page.read_text("utf-8")


def test_a_sweep_refuses_to_mix_runs_on_different_data(labelled, tmp_path, run_cli, refusal):
    data = shutil.copytree(labelled, tmp_path / "data")
    words = f"sweep --base.data {data} --base.epochs 1 --base.image-size 16 --base.report.perturbations fog".split()
    run_cli(*words, "--out", tmp_path / "out", "--seeds", 0, 1)
    (data / "train/down/0-000.png").rename(data / "train/plain/moved.png")
    assert "other images or labels" in refusal(*words, "--out", tmp_path / "out", "--seeds", 0, 1, 2)


@pytest.mark.parametrize(
    "wrong", [lambda x: 255 * x, lambda x: (255 * x).byte(), lambda x: (x - 0.45) / 0.22, lambda x: 2 * x - 1]
)
def test_images_outside_0_to_1_are_refused(wrong, finished):
    images = torch.rand(2, 3, 32, 32)
    models = [contrastive.load_classifier(finished.folder), contrastive.load_encoder(finished.folder)]
    for module in (*models, augment.ColorLoss(), augment.GaussianNoise(), augment.AttentionErasure(), augment.Cutout()):
        assert module(1.1 * images - 0.05).isfinite().all()
        with pytest.raises(ValueError, match=r"\[0, 1\]"):
            module(wrong(images))
