"""Run folders that the first release wrote; see write_format_1.py."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

import contrastive
from contrastive.config.parsing import parse
from contrastive.run import Run

TRAINING = "--encoder test_efficientnet --model.attention false --image-size 32 --epochs 2 --batch-size 6"
TRAINING += " --hardware.precision fp32 --report.perturbations fog --data photos"
TWINS, FROZEN = " --twin.hidden 8 --twin.embedding 8", " --optimizer.encoder-rate 0"
CLASSIFIERS = {
    "sweep/base-seed0": "photos",
    "finetune": "photos",
    "small-16-bit": "deep",
    "multi-label": "photos",
    "sparse": "rgbd",
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as packed:
        packed.extractall(folder)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(archive, tmp_path, monkeypatch):
    """Settings hold the full paths of the data, which are all that is changed."""
    monkeypatch.chdir(shutil.copytree(archive, tmp_path / "copy"))
    for file in Path("runs").rglob("*.yaml"):
        file.write_text(file.read_text().replace("/tmp/format-1", Path.cwd().as_posix()))


def rows(file):
    with Path(file).open() as table:
        return [(path, label, *map(float, indices)) for path, label, *indices in list(csv.reader(table))[1:]]


@pytest.mark.parametrize(("name", "data"), CLASSIFIERS.items())
def test_a_classifier_loads_predicts_the_same_and_can_be_scored(name, data, run_cli):
    assert contrastive.load_classifier(f"runs/{name}").classes == ["across", "down"]
    run_cli("predict", "--model", f"runs/{name}", "--data", data, "--out", "now.csv")
    now, then = rows("now.csv"), rows(f"expected/{Path(name).name}.csv")
    assert len(then) >= 18 and now == [pytest.approx(row, abs=2e-3) for row in then]
    assert "Report: " in run_cli("robustness", "--model", f"runs/{name}", "--perturbations", "fog")


@pytest.mark.parametrize(("command", "flags"), [("pretrain", TWINS), ("finetune", FROZEN)])
@pytest.mark.parametrize("by_config", [False, True])
def test_a_stopped_run_resumes_along_the_released_curve(command, flags, by_config, run_cli):
    run = f"runs/stopped-{command}"
    settings = ["--config", f"{run}/config.yaml"] if by_config else (TRAINING + flags).split()
    assert "Resuming from step 2" in run_cli(command, *settings, "--out", run, "--resume")
    then = [json.loads(line) for line in Path(f"expected/stopped-{command}.jsonl").read_text().splitlines()]
    assert [row["loss"] for row in Run(run).metrics()] == pytest.approx([row["loss"] for row in then], rel=0.02)
    assert Run(run).report.exists() and contrastive.load_classifier(run)(torch.rand(1, 3, 32, 32)).isfinite().all()


def test_a_finished_sweep_is_recognised_and_compared(run_cli):
    flags = (TRAINING + TWINS + FROZEN).replace("--", "--base.").split()
    printed = run_cli("sweep", *flags, "--seeds", 0, 1, "--out", "runs/sweep")
    assert "2 runs, of which 2 are finished" in printed and "Comparison: " in printed


def test_every_stored_config_is_accepted_and_never_overwrites(refusal):
    kinds = {"finetune": "Finetune", "small-16-bit": "Probe", "multi-label": "Probe", "sparse": "Dictionary"}
    files = {f"runs/{name}/config.yaml": kind for name, kind in (kinds | {"sweep/base-seed0": "Pretrain"}).items()}
    for file, kind in (files | {"runs/sparse/probe.yaml": "Probe"}).items():
        config = parse(getattr(contrastive, f"{kind}Config"), ["--config", file], "", None)
        assert config.out == Path(file).parent and not config.overwrite
    assert "overwrite: true" in Path("runs/small-16-bit/config.yaml").read_text()
    assert "already holds a run" in refusal("probe", "--config", "runs/small-16-bit/config.yaml")
