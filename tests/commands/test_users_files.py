"""Without --overwrite, a command replaces or deletes only what it wrote itself."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from contrastive import UserError
from contrastive.files import Output
from contrastive.probing.features import Stream
from contrastive.run import Run

FOG = ["--perturbations", "fog"]


@pytest.fixture
def encoder_only(finished, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    for name in ("run.json", "config.yaml", "encoder.safetensors", "images.npz", "metrics.jsonl"):
        shutil.copy(finished.folder / name, run)
    return run


def plant(*files):
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    return files


def test_a_sweep_leaves_its_config_in_its_folder_alone(labelled, tmp_path, run_cli):
    text = f"# mine\nseeds: [0, 1]\nbase: {{data: {labelled}, epochs: 1, image_size: 16, report.perturbations: fog}}\n"
    (tmp_path / "sweep.yaml").write_text(text)
    for finished in (0, 2):
        assert f"{finished} are finished" in run_cli("sweep", "--config", tmp_path / "sweep.yaml", "--out", tmp_path)
    assert (tmp_path / "sweep.yaml").read_text() == text


@pytest.mark.parametrize("name", ["sweep-record.yaml", "comparison.html"])
def test_a_sweep_refuses_a_file_in_its_way(name, labelled, tmp_path, refusal):
    (file,) = plant(tmp_path / name)
    assert name in refusal("sweep", "--base.data", labelled, "--out", tmp_path) and file.read_text() == "mine"


def test_a_new_probe_deletes_the_old_one_s_reports_and_nothing_beside_them(encoder_only, labelled, run_cli):
    mine = plant(encoder_only / "reports/notes.txt", encoder_only / "reports/paper/report.html")
    probe = ["probe", "--encoder", encoder_only, "--out", encoder_only, "--data", labelled]
    run_cli(*probe)
    for count in (5, 6, 7):
        run_cli("robustness", "--model", encoder_only, *FOG, "--test-images", count)
    mine += plant(Run(encoder_only).report.later_ones()[0].folder / "remarks.txt")
    run_cli(*probe, "--overwrite")
    assert {file for file in (encoder_only / "reports").rglob("*") if file.is_file()} == set(mine)
    assert len(list((encoder_only / "reports").iterdir())) == 3


@pytest.mark.parametrize("name", ["probe.yaml", "probe.json", "report.html", "predictions.npz", "copies.csv"])
def test_a_probe_refuses_the_user_s_file_under_a_name_that_it_needs(name, encoder_only, labelled, refusal):
    (file,) = plant(encoder_only / name)
    assert name in refusal("probe", "--encoder", encoder_only, "--out", encoder_only, "--data", labelled)
    assert file.read_text() == "mine"


@pytest.mark.parametrize("name", ["predictions.npz", "robustness.json", "report.html"])
def test_a_report_goes_round_an_unrelated_file(name, finished, tmp_path, run_cli):
    (file,) = plant(tmp_path / name)
    if name.endswith(".npz"):
        np.savez(file, labels=[1, 2])
    before = file.read_bytes()
    printed = run_cli("robustness", "--model", finished.folder, "--out", tmp_path, *FOG)
    assert file.read_bytes() == before and Path(printed.split("Report: ")[1].strip()).parents[1].name == "reports"


def test_overwrite_is_not_stored_but_counts_in_the_user_s_own_file(labelled, tmp_path, run_cli, refusal):
    run_cli("probe", "--encoder", "small", "--data", labelled, "--out", tmp_path / "run", "--overwrite")
    assert Run(tmp_path / "run").config()["overwrite"] is False
    assert "already holds a run" in refusal("probe", "--config", tmp_path / "run/config.yaml")
    (tmp_path / "own.yaml").write_text("overwrite: true")
    run_cli("probe", "--config", tmp_path / "run/config.yaml", "--config", tmp_path / "own.yaml")


def test_of_two_predictions_to_one_file_the_later_fails(finished, labelled, tmp_path, run_cli, refusal, monkeypatch):
    words, blocks = ["predict", "--model", finished.folder, "--out", tmp_path / "a.csv", "--data"], Stream.blocks

    def overtaken(stream, progress):
        monkeypatch.setattr(Stream, "blocks", blocks)
        run_cli(*words, labelled / "test")
        yield from blocks(stream, progress)

    monkeypatch.setattr(Stream, "blocks", overtaken)
    assert "a.csv" in refusal(*words, labelled / "train")
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + 23 and len(list(tmp_path.iterdir())) == 1


def test_two_writers_that_may_overwrite_never_mix_their_content(tmp_path):
    output = Output(tmp_path / "a", overwrite=True)
    with output.open() as first:
        first.write(b"first")
        output.write("the second one")
    assert output.path.read_text() == "first"


def test_a_link_to_nowhere_and_a_folder_are_in_the_way_too(tmp_path):
    (tmp_path / "link").symlink_to("nowhere")
    for output in (Output(tmp_path / "link"), Output(tmp_path, overwrite=True)):
        with pytest.raises(UserError, match="choose another --out"):
            output.check()
