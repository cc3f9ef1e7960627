"""The benchmarks and the studies run to their tables, on inputs that are too small to mean anything."""

import importlib
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def study(monkeypatch, capsys):
    """Runs `scripts/study.py` with one seed, and gives the rows of its tables."""
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["study.py", *map(str, words), "--seeds", "0"])
        importlib.import_module("study").main()
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]

    return run


@pytest.fixture
def voc(tmp_path, write_images):
    write_images(tmp_path / "JPEGImages", 30)
    (lists := tmp_path / "ImageSets/Main").mkdir(parents=True)
    stems = [file.rename(file.with_suffix(".jpg")).stem for file in sorted(tmp_path.glob("JPEGImages/*"))]
    for name, step in {"person": 2, "dog": 3}.items():
        lines = [f"{stem} {-1 if number % step else 1}\n" for number, stem in enumerate(stems)]
        (lists / f"{name}_train.txt").write_text("".join(lines[:20]))
        (lists / f"{name}_test.txt").write_text("".join(lines[20:]))
    boxes = "".join(f"{stem},0.2,0.2,0.8,0.8\n" for stem in stems)
    (tmp_path / "boxes.csv").write_text("image,left,top,right,bottom\n" + boxes)
    return tmp_path


def test_the_studies_of_a_frozen_encoder(study, finished, labelled, voc, monkeypatch):
    monkeypatch.setattr("studies.maps._SETTINGS", [("pca", 2)])
    monkeypatch.setattr("studies.heads.get_args", lambda _: ["linear"])
    encoder = finished.folder
    assert study("maps", "--data", labelled, "--encoder", encoder)[-1].startswith("| pca, 2 | mean")
    assert study("heads", "--data", voc, "--encoder", encoder)[-1].startswith("| linear, on roots")
    assert study("erasure", "--voc", voc, "--encoder", encoder)[-1].startswith("| Cutout")
    assert study("calibration", "--data", labelled, "--encoders", "small", "--labels", 4)[-1].startswith("| small")
    assert labelled.name in "".join(study("near_copies", labelled, "--scale", 0))


def test_the_studies_that_train(study, labelled, tmp_path, monkeypatch):
    monkeypatch.setattr("studies.arms._TIMED_STEPS", 1)
    monkeypatch.setattr("studies.arms.BATCH", 4)
    monkeypatch.setattr("studies.perturbed.SEVERITIES", [1])
    monkeypatch.setattr("studies.supervised.NETWORKS", {"attention network": {}})
    monkeypatch.setattr("studies.supervised.ERASURES", {})
    ablation = importlib.import_module("studies.ablation")
    monkeypatch.setattr(ablation, "ARMS", dict(list(ablation.ARMS.items())[:4]))
    monkeypatch.setattr(ablation, "STANDARD", ["gaussian_noise", "pixelate"])
    shared = "--data", labelled, "--views", 10, "--jobs", 1, "--out"
    assert study("supervised", *shared, tmp_path / "supervised")[-1].startswith("| attention network")
    assert study("ablation", *shared, tmp_path / "ablation")[-1].startswith("| no attention")


def test_a_step_of_the_race_s_baseline(labelled, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    race = importlib.import_module("benchmark").race
    monkeypatch.setattr(race, "GRID_STEPS", 1)
    monkeypatch.setattr(race, "_batch_size", lambda _: 8)
    assert race._try_recipe(labelled, race.Recipe("adamw", 0.003, 0.2))["accuracy"] > 0.5


def test_the_throughput_stages(labelled, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    throughput = importlib.import_module("benchmarks.throughput")
    monkeypatch.setattr(throughput, "median_seconds", lambda work, _=0: (work(), 2.0)[1])
    monkeypatch.setattr(throughput, "_convolution_peak", lambda _: 1.0)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    throughput._write_sample(labelled, 16, tmp_path)
    for figures in throughput._our_step("small", tmp_path, 16), throughput._our_views(None, tmp_path, 16):
        assert figures["images_per_second"] == 71 / 2


def test_the_distillation_study(study, finished, labelled, tmp_path, monkeypatch):
    distillation = importlib.import_module("studies.distillation")
    changes = {"encoder": "small", "batch_size": 16, "optimizer.name": "adamw"}
    changes |= {"report.perturbations": ["fog", "occlusion", "color_loss"]}
    configured = distillation.arms.configured
    monkeypatch.setattr("studies.arms.configured", lambda kind, options, own: configured(kind, options, own | changes))
    words = "--data", labelled, "--teacher", finished.folder, "--labels", 9, "--held-out", 6, "--epochs", 0.5
    rows = study("distillation", *words, "--jobs", 1, "--out", tmp_path, "--arms", *distillation.LOSSES)
    assert [row.split(" | ")[0] for row in rows[2:]] == [f"| {name}" for name in ("default", *distillation.LOSSES)]
