import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import wandb

from contrastive.reporting.tracking import Tracker, WandbConfig
from contrastive.run import Run


def history(folder):
    """The rows of an offline run, read back from W&B's own file."""
    (file,) = folder.glob("wandb/offline-run-*/run-*.wandb")
    text = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", file], text=True)
    records = [json.loads(line) for line in text.splitlines()]
    return file.parent, text, [record["history"]["item"] for record in records if "history" in record]


def test_an_offline_run_holds_the_curves_and_the_tables_but_no_image(finished):
    folder, text, rows = history(finished.folder)
    logged = [(row["train/step"], row["train/loss"]) for row in rows if "train/loss" in row]
    assert logged == [(row["step"], row["loss"]) for row in Run(finished.folder).metrics()] and len(logged) >= 4
    last = {key: value for row in rows for key, value in row.items()}
    assert last["probe/accuracy"] == finished.probe.accuracy
    assert last["robustness/corrupted_accuracy"] == finished.robustness.corrupted_accuracy
    table = json.loads((folder / "files" / last["robustness/table.path"]).read_text())
    fog = [dict(zip(table["columns"], row, strict=True))["accuracy"] for row in table["data"] if row[0] == "fog"]
    assert len(table["data"]) == 125 and fog == finished.robustness.accuracy["fog"]
    assert "batch_size" in text and "robustness/curves" in text
    assert not [file for file in folder.rglob("*") if file.suffix in (".png", ".jpg", ".html")]


@pytest.mark.parametrize(
    ("key", "setting", "expected"),
    [(None, "online", ["offline"]), ("0" * 40, "online", ["online", "offline"]), ("0" * 40, "offline", ["offline"])],
)
def test_the_mode_follows_the_login_and_failures_end_nothing(key, setting, expected, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    own = SimpleNamespace(mode=setting, base_url="http://localhost")
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=own))
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    modes, said = [], []

    def refuse(mode, **_):
        modes.append(mode)
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(wandb, "init", refuse)
    with Tracker(WandbConfig(), tmp_path, {}, said.append) as tracker:
        tracker.log_metrics({"step": 1})
    assert modes == expected and "no route" in said[0]
