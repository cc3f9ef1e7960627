import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import contrastive
from contrastive.config.defaults import resolve_distill
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.probing.teacher_cache import Teacher
from contrastive.run import Run

SMALL = "--encoder", "small", "--batch-size", 16, "--optimizer.name", "adamw"
QUICK = *SMALL, "--report.perturbations", "fog", "contrast"


@pytest.fixture(scope="module")
def few_labels(tmp_path_factory, labelled, write_classes):
    """Four labels a class, 60 unlabelled images, and the test images of `labelled`."""
    root = write_classes(tmp_path_factory.mktemp("few") / "data/train", 4, seed=5).parent
    write_classes(root / "train/unlabelled", 20, seed=6)
    shutil.copytree(labelled / "test", root / "test")
    return root


@pytest.fixture(scope="module")
def distilled(tmp_path_factory, finished, few_labels):
    """A run whose teacher has been deleted since."""
    folder = tmp_path_factory.mktemp("distilled")
    teacher = shutil.copytree(finished.folder, folder / "teacher", ignore=shutil.ignore_patterns("wandb"))
    settings = {
        "encoder": "small",
        "epochs": 8,
        "distill": {"crops": 2},
        "optimizer": {"name": "adamw"},
        "batch_size": 16,
        "report": {"perturbations": ["fog", "contrast"]},
    }
    config = contrastive.PretrainConfig(data=few_labels, teacher=teacher, out=folder / "run", **settings)
    result = contrastive.pretrain(config)
    shutil.rmtree(teacher)
    return result


def test_the_student_learns_and_is_reported_beside_its_start_and_its_teacher(distilled):
    run = Run(distilled.folder)
    losses, scores = [row["loss"] for row in run.metrics()], run.probe_scores()
    assert losses[-1] < 0.8 * losses[0]
    assert min(scores["accuracy"], scores["teacher_accuracy"]) > 0.8 and scores["pseudo_labelled_images"] == 60
    assert run.config()["distill"] == {"image_size": 32, "images": 72, "crops": 2, "pseudo_labels": True}
    rows = json.loads((run.folder / "robustness.json").read_text())["side_by_side"]
    assert [row["role"] for row in rows] == ["Starting weights", "Student", "Teacher"]
    assert [row["clean"]["value"] for row in rows[1:]] == pytest.approx(
        [scores["accuracy"], scores["teacher_accuracy"]]
    )
    assert "Teacher" in (run.folder / "report.html").read_text()


def test_what_the_teacher_saw_counts_as_seen_and_no_test_image_does(distilled, finished, few_labels):
    seen, images = Run(distilled.folder).provenance().seen, load_images(find_images(few_labels), 32)
    assert np.isin(Run(finished.folder).provenance().seen.pretrained, seen.pretrained).all()
    assert not images.with_hashes(np.union1d(seen.pretrained, seen.fitted))[images.source_splits == "test"].any()


def test_other_test_images_change_no_weight(finished, few_labels, write_classes, tmp_path, run_cli):
    shutil.copytree(few_labels / "train", tmp_path / "other/train")
    write_classes(tmp_path / "other/test", 3, seed=9)
    for name, data in {"a": few_labels, "b": tmp_path / "other"}.items():
        words = "--data", data, "--teacher", finished.folder, "--epochs", 1, *QUICK
        run_cli("pretrain", *words, "--out", tmp_path / name)
    torch.testing.assert_close(*(contrastive.load_classifier(tmp_path / n).state_dict() for n in "ab"), atol=0, rtol=0)


def test_the_run_needs_neither_its_teacher_nor_a_network(distilled, few_labels, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    run_cli("predict", "--model", distilled.folder, "--data", few_labels, "--out", tmp_path / "a.csv")
    run_cli("preview", "--encoder", distilled.folder, "--data", few_labels, "--out", tmp_path / "a.png")
    printed = run_cli("export", "--model", distilled.folder, "--out", tmp_path / "a.onnx", "--int8")
    sizes = [float(line.split()[2]) for line in printed.splitlines() if " MB, " in line]
    assert sizes[1] == round((tmp_path / "a.onnx").stat().st_size / 1e6, 1) < 0.6 * sizes[0]
    clean, corrupted = (line for line in printed.splitlines() if "in int8;" in line)
    assert f"23 clean test images: {distilled.probe.accuracy:.1%} in float32" in clean and "corrupted" in corrupted
    assert float(clean.split("; ")[1].split()[0]) > -10


def test_int8_refuses_what_it_cannot_do(distilled, write_classes, tmp_path, refusal):
    words = "export", "--model", distilled.folder, "--int8", "--out"
    assert "ends in .onnx" in refusal(*words, tmp_path / "a.safetensors")
    others = write_classes(tmp_path / "others", 3, seed=11)
    assert "none of the run's training images" in refusal(*words, tmp_path / "a.onnx", "--data", others)
    assert not list(tmp_path.glob("a.*"))


def test_a_stopped_run_resumes_to_the_same_weights(finished, few_labels, tmp_path, run_cli, stop_at):
    words = "pretrain", "--data", few_labels, "--teacher", finished.folder, "--epochs", 1, *SMALL
    words += "--distill.crops", 2, "--no-evaluate", "--out"
    run_cli(*words, tmp_path / "a")
    stop_at(1, *words, tmp_path / "b")
    run_cli(*words, tmp_path / "b", "--resume")
    torch.testing.assert_close(*(contrastive.load_encoder(tmp_path / n).state_dict() for n in "ab"), atol=0, rtol=0)


def test_two_processes_fill_one_cache(few_labels, tmp_path, launch, accelerator, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))
    words = "--data", few_labels, "--teacher", "test_vit", "--distill.image-size", 96, "--minutes", 0.02, *QUICK
    launch("-m", "contrastive", "pretrain", *words, "--hardware.precision", "fp32", "--out", tmp_path / "run")
    teacher = Teacher(contrastive.load_encoder("test_vit", 96), load_images(find_images(few_labels), 32), accelerator)
    monkeypatch.setattr(teacher, "_encode", lambda *_: pytest.fail("the cache lacks some images"))
    every = np.arange(len(teacher.images.names))
    expected = teacher.encoder(teacher.images.read(every) / 255)
    torch.testing.assert_close(teacher.features(every).float(), expected, atol=5e-3, rtol=0)


def test_a_poor_teacher_is_named_before_training(finished, labelled, tmp_path, run_cli):
    words = "--data", labelled, "--encoder", finished.folder, "--teacher", "test_vit", "--distill.image-size", 16
    printed = run_cli("pretrain", *words, "--epochs", 1, "--no-evaluate", "--out", tmp_path)
    assert printed.index("no better than the starting weights") < printed.index("Step ")


def test_the_teacher_sees_fewer_images_or_more_crops_as_time_allows():
    config = contrastive.PretrainConfig(teacher="dinov2", minutes=10)
    many, few = (resolve_distill(config, count, 112, images_per_second=100) for count in (10**6, 500))
    assert many.crops == 1 and 10_000 < many.images < 30_000
    assert (few.images, few.crops) == (500, 8)


def test_settings_that_would_be_ignored_are_refused(finished, labelled, refusal):
    assert "need a teacher" in refusal("pretrain", "--distill.crops", 2)
    assert "do not apply" in refusal("pretrain", "--teacher", "dinov2", "--loss.name", "dcl")
    words = "--data", labelled, "--teacher", finished.folder, "--out", finished.folder, "--overwrite", *SMALL
    assert "the teacher; choose another --out" in refusal("pretrain", *words)


def test_dinov2_teaches_the_default_student(real_data, tmp_path, run_cli):
    for split, count in {"train": 8, "val": 6}.items():
        for folder in sorted((real_data("imagenette") / split).iterdir())[:3]:
            (tmp_path / "data" / split / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:count]:
                shutil.copy(file, tmp_path / "data" / split / folder.name)
    words = "--teacher", "dinov2", "--distill.image-size", 112, "--epochs", 2, "--report.perturbations", "rotation"
    printed = run_cli(
        "pretrain", "--data", tmp_path / "data", *words, "--report.test-images", 3, "--out", tmp_path / "a"
    )
    scores = Run(tmp_path / "a").probe_scores()
    assert min(scores["accuracy"], scores["teacher_accuracy"]) > 0.8 and printed.count("apache-2.0") == 2


def test_a_failed_download_is_one_line_before_any_work(labelled, tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.close_connection = True

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        changes = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        changes |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "CONTRASTIVE_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "contrastive", "pretrain", "--data", labelled, "--teacher", "dinov2"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | changes)
        server.shutdown()
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "could not" in line and "dinov2" in line
    assert not (tmp_path / "runs").exists() and not list(tmp_path.glob("cache/**/*.np*"))
