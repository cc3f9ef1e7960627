import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import contrastive
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.run import Run
from contrastive.training.loop import Trainer

SCRIPT = Path(__file__).parents[2] / "pretrain.py"
ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch"]


@pytest.fixture
def short(labelled):
    """The words of a run of six steps."""
    return lambda out, *more: [
        "pretrain",
        "--data",
        labelled,
        "--out",
        out,
        "--epochs",
        2,
        "--batch-size",
        16,
        "--no-evaluate",
        *more,
    ]


def weights(folder):
    return (folder / "encoder.safetensors").read_bytes()


def test_the_run_folder(finished, labelled):
    folder = finished.folder
    probe, report = (json.loads((folder / name).read_text()) for name in ("probe.json", "robustness.json"))
    assert probe["classes"] == ["across", "down", "plain"] and probe["test_images"] == 23
    assert probe["accuracy"] == report["clean_accuracy"] > 0.8
    assert report["corrupted_accuracy"] == pytest.approx(np.mean(list(report["accuracy"].values())[:15]))
    assert len(report["accuracy"]) == 26 and {len(row) for row in report["accuracy"].values()} == {5}
    last = Run(folder).metrics()[-1]
    assert last["step"] == 24 and {
        "loss",
        "learning_rate",
        "images_per_second",
        "spread",
        "effective_rank",
        "knn_accuracy",
    } < set(last)

    images, classifier = load_images(find_images(labelled), 32), contrastive.load_classifier(folder)
    test = np.flatnonzero(images.source_splits == "test")
    assert not np.isin(images.content_hashes[test], Run(folder).provenance().seen.pretrained).any()
    predicted = classifier(images.read(test) / 255).argmax(dim=1).numpy()
    assert (predicted == images.labels[test]).mean() == pytest.approx(probe["accuracy"], abs=0.05)


def test_one_seed_gives_one_result_and_the_stored_config_repeats_it(short, tmp_path, run_cli):
    run_cli(*short(tmp_path / "a"))
    run_cli("pretrain", "--config", tmp_path / "a" / "config.yaml", "--out", tmp_path / "b")
    run_cli(*short(tmp_path / "c", "--seed", 1))
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


@pytest.mark.parametrize(
    "flags",
    [
        "--loss.name dcl --twin.weights momentum --optimizer.name adamw",
        "--loss.name vicreg --model.pooling attention --chunk-size 4",
        "--loss.name barlow --model.attention false --optimizer.name sgd --optimizer.rate 0.001",
        "--encoder resnet18 --image-size 16 --hardware.precision fp32",
    ],
)
def test_other_recipes_train(flags, short, tmp_path, run_cli):
    run_cli(*short(tmp_path, *flags.split()))
    assert contrastive.load_encoder(tmp_path)(torch.rand(2, 3, 32, 32)).isfinite().all()
    assert Run(tmp_path).metrics()[-1]["spread"] > 0.1


def test_hub_weights_are_trained_at_a_lower_rate_and_so_is_a_run_that_began_as_them(
    short, tmp_path, run_cli, monkeypatch
):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    monkeypatch.setattr("huggingface_hub.file_exists", lambda *_: True)
    run_cli(*short(tmp_path / "a", "--encoder", "timm:resnet18.a1_in1k", "--image-size", 32, "--epochs", 1))
    run_cli(*short(tmp_path / "b", "--encoder", tmp_path / "a", "--epochs", 1))
    for run in (Run(tmp_path / "a"), Run(tmp_path / "b")):
        assert run.config()["optimizer"]["encoder_rate"] < 0.1 and run.config()["augment"]["noise"]["after"] == 0
        assert not run.encoder().backbone.network.bn1.running_mean.any()


def test_a_timed_run_fits_its_schedule_to_the_budget(labelled, tmp_path, run_cli, monkeypatch):
    seconds = iter(range(1, 1000))
    monkeypatch.setattr("contrastive.training.clock.Clock.read", lambda _: (float(next(seconds)), 0))
    run_cli("pretrain", "--data", labelled, "--out", tmp_path, "--minutes", 0.25, "--batch-size", 8, "--no-evaluate")
    rows = Run(tmp_path).metrics()
    assert 15 <= rows[-1]["seconds"] <= 16 and rows[-1]["learning_rate"] < 0.3 * rows[0]["learning_rate"]


def test_unlabelled_data_ends_in_a_probe_command_that_works(tmp_path, write_images, labelled, run_cli, refusal):
    write_images(tmp_path / "loose", 9)
    printed = run_cli("pretrain", "--data", tmp_path / "loose", "--out", tmp_path / "my run", "--epochs", 1)
    words = shlex.split(printed.splitlines()[-1].removeprefix("Next: contrastive"))
    before = weights(tmp_path / "my run")
    assert "no classifier" in refusal("robustness", "--model", tmp_path / "my run")
    words = [labelled if word == "CLASS_FOLDERS_OR_CSV" else word for word in words]
    run_cli(*words)
    assert "already holds" in refusal(*words)
    run_cli(*words, "--overwrite")
    assert weights(tmp_path / "my run") == before
    assert "All 23 test images" in run_cli("robustness", "--model", tmp_path / "my run", "--perturbations", "fog")


def test_a_stopped_run_resumes_to_the_same_weights_and_metrics(short, tmp_path, run_cli, refusal, stop_at):
    run_cli(*short(tmp_path / "whole", "--resume"))
    stop_at(3, *short(tmp_path / "broken"))
    assert "--resume" in refusal(*short(tmp_path / "broken"))
    assert "seed was 0, is now 1" in refusal(*short(tmp_path / "broken", "--resume", "--seed", 1))
    assert "Resuming from step 4" in run_cli(*short(tmp_path / "broken", "--resume"))
    assert weights(tmp_path / "whole") == weights(tmp_path / "broken")
    whole, broken = (
        [(row["step"], row["loss"]) for row in Run(tmp_path / name).metrics()] for name in ("whole", "broken")
    )
    assert whole == broken


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(short, tmp_path, refusal, monkeypatch):
    take_step = Trainer.take_step

    def poisoned(self, *arguments):
        if self.step == 3:
            next(self.method.parameters()).data.fill_(torch.nan)
        return take_step(self, *arguments)

    monkeypatch.setattr(Trainer, "take_step", poisoned)
    assert "non-finite by step 4" in refusal(*short(tmp_path, "--checkpoint-seconds", 0))
    checkpoint = Run(tmp_path).checkpoint()
    assert checkpoint["step"] == 3 and all(value.isfinite().all() for value in checkpoint["objective"].values())


def test_nothing_is_overwritten_unasked(short, finished, tmp_path, refusal):
    before = weights(finished.folder)
    assert "already holds a run" in refusal(*short(finished.folder))
    assert "encoder to start from" in refusal(*short(finished.folder, "--encoder", finished.folder, "--overwrite"))
    assert weights(finished.folder) == before
    (tmp_path / "config.yaml").write_text("mine")
    assert "not a run folder" in refusal(*short(tmp_path, "--overwrite"))
    with Run(tmp_path / "live").lock():
        assert "in use" in refusal(*short(tmp_path / "live", "--overwrite"))


def test_a_test_class_unknown_to_training_is_named_before_training(labelled, tmp_path, write_images, refusal):
    data = shutil.copytree(labelled, tmp_path / "data")
    write_images(data / "test" / "zebra", 1, seed=9)
    assert "zebra" in refusal("pretrain", "--data", data, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_accelerate_launch_uses_every_core(short, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    printed = subprocess.check_output([*ACCELERATE, SCRIPT, *map(str, short(tmp_path)[1:])], text=True, env=environment)
    assert f"threads: {contrastive.hardware.joblib.cpu_count(only_physical_cores=True)}\n" in printed


def test_two_machines_on_loopback_run_the_whole_job(labelled, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = (
        f"--multi_gpu --num_machines 2 --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}".split()
    )
    job = [
        SCRIPT,
        "--data",
        labelled,
        "--out",
        tmp_path,
        *("--epochs", "4", "--batch-size", "16", "--report.perturbations", "fog", "--hardware.threads", "1"),
    ]
    launchers = [
        subprocess.Popen(
            [*ACCELERATE, *flags, "--machine_rank", str(rank), *job],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        )
        for rank in (0, 1)
    ]
    try:
        printed = [launcher.communicate(timeout=200)[0] for launcher in launchers]
    finally:
        for launcher in launchers:
            launcher.kill()
    assert [launcher.returncode for launcher in launchers] == [0, 0]
    assert "2 processes" in printed[0] and "Report" not in printed[1]
    assert Run(tmp_path).metrics()[-1]["step"] == 12 and Run(tmp_path).probe_scores()["test_images"] == 23


def test_preview_shows_the_views_that_a_run_was_trained_on(labelled, tmp_path, run_cli):
    run, quiet = tmp_path / "run", ["--augment.color.gray", 1]
    run_cli("pretrain", "--data", labelled, "--epochs", 1, "--no-evaluate", "--out", run, *quiet)
    pictures = []
    for flags in ([], ["--augment.color.gray", 0]):
        run_cli("preview", "--data", labelled, "--encoder", run, "--out", tmp_path / "a.png", "--count", 1, *flags)
        pictures.append(np.array(Image.open(tmp_path / "a.png"))[268:396, 150:278].astype(int))
    assert np.ptp(pictures[0], axis=2).max() <= 1 < np.ptp(pictures[1], axis=2).max()


@pytest.mark.parametrize("suffix", [".png", ".html"])
def test_pictures_and_comparisons_replace_only_their_like(suffix, finished, labelled, tmp_path, run_cli, refusal):
    words = ["preview", "--data", labelled] if suffix == ".png" else ["compare", finished.folder, finished.folder]
    (file := tmp_path / f"mine{suffix}").write_bytes(b"mine")
    assert "--overwrite" in refusal(*words, "--out", file) and file.read_bytes() == b"mine"
    run_cli(*words, "--out", file, "--overwrite")
    run_cli(*words, "--out", file)
    assert len(file.read_bytes()) > 1000


def test_a_comparison_never_replaces_a_report(finished, refusal):
    page = finished.folder / "report.html"
    assert "own files" in refusal("compare", finished.folder, finished.folder, "--out", page, "--overwrite")


def test_preview_and_embed(finished, labelled, tmp_path, run_cli):
    run_cli("preview", "--data", labelled, "--encoder", finished.folder, "--out", tmp_path / "a.png", "--count", 3)
    assert len(Image.open(tmp_path / "a.png").getcolors(2**24)) > 1000
    run_cli(
        "embed",
        "--data",
        labelled,
        "--encoder",
        finished.folder,
        "--out",
        tmp_path / "a.npz",
        "--hardware.precision",
        "fp32",
    )
    arrays = np.load(tmp_path / "a.npz")
    image = torch.tensor(np.array(Image.open(labelled / arrays["paths"][40]))).permute(2, 0, 1) / 255
    assert len(arrays["paths"]) == 71
    np.testing.assert_allclose(
        arrays["features"][40], contrastive.load_encoder(finished.folder)(image[None])[0].detach(), atol=1e-3
    )


def test_pretraining_helps_on_the_demo(tmp_path):
    probe = contrastive.pretrain(
        contrastive.PretrainConfig(out=tmp_path, epochs=5, report={"perturbations": ["fog"]})
    ).probe
    assert probe.accuracy > probe.untrained_accuracy + 0.1


def test_the_whole_job_on_real_photographs(real_data, tmp_path):
    data, report = real_data("imagenette"), {"test_images": 100}
    result = contrastive.pretrain(
        contrastive.PretrainConfig(data=data, out=tmp_path, image_size=32, epochs=3, report=report)
    )
    assert (result.probe.train_images, result.probe.test_images) == (2500, 800) and result.probe.accuracy > 0.5
    assert 0.3 < result.robustness.corrupted_accuracy < result.robustness.clean_accuracy
