import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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


def test_a_resumed_run_s_record_has_every_row_once(labelled, tmp_path, stop_at, run_cli):
    words = ["pretrain", "--data", labelled, "--out", tmp_path, "--epochs", 4, "--batch-size", 16, "--no-evaluate"]
    stop_at(7, *words)
    run_cli(*words, "--resume", "--wandb.mode", "offline")
    assert [row["train/step"] for row in history(tmp_path)[2]] == [3, 6, 9, 12]


def test_an_outage_that_begins_during_a_run_does_not_hold_it_up(tmp_path):
    down = threading.Event()

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            run = {"id": "1", "name": "r", "displayName": "r", "project": {"name": "p", "entity": {"name": "e"}}}
            made = b"upsertBucket" in request
            data = {"upsertBucket": {"bucket": run}} if made else {"viewer": {"id": "1", "entity": "e"}}
            body = json.dumps({"data": data}).encode()
            self.send_response(503 if down.is_set() else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            if made:
                down.set()

    program = (
        "from pathlib import Path; from contrastive.reporting import tracking; tracking._FINISH_SECONDS = 2\n"
        "with tracking.Tracker(tracking.WandbConfig(mode='online'), Path(), {}, print) as tracker:\n"
        "    tracker.log_metrics({'step': 1})"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        environment = os.environ | {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"}
        try:
            printed = subprocess.check_output(
                [sys.executable, "-c", program], text=True, env=environment, cwd=tmp_path, timeout=60
            )
        finally:
            server.shutdown()
    assert f"W&B: {address}" in printed and "goes on without it" in printed
