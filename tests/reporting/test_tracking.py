import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from contrastive.run import Run

VIEWER = {"viewer": {"id": "1", "entity": "e"}}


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
    assert len(table["data"]) == 130 and fog == finished.robustness.accuracy["fog"]
    assert "batch_size" in text and "robustness/curves" in text
    assert not [file for file in folder.rglob("*") if file.suffix in (".png", ".jpg", ".html")]


ASK_WANDB = """
import json, os, sys, wandb
from pathlib import Path
from contrastive.reporting import tracking

def refuse(mode, **_):
    modes.append(mode)
    raise wandb.errors.CommError("no route")

wandb.init, outcomes = refuse, []
for netrc, environment, mode in json.loads(sys.argv[1]):
    wandb.teardown()
    Path(os.environ["NETRC"]).write_text(netrc)
    os.environ.pop("WANDB_MODE", None)
    os.environ |= environment
    modes, said = [], []
    tracking.say = said.append
    with (tracker := tracking.Tracker(tracking.WandbConfig(mode=mode))).open(Path(), {}):
        tracker.log("train", dict, {"step": 1})
    outcomes.append([modes, said])
print(json.dumps(outcomes))
"""


@contextmanager
def serving(answer):
    """The address of a stand-in for W&B's server. `answer` gives the status and the data for a request."""

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            status, data = answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = json.dumps({"data": data}).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_mode_follows_the_login_and_a_failure_to_go_online_is_said(tmp_path):
    with serving(lambda _: (200, VIEWER)) as address:
        login = f"machine {address.removeprefix('http://')}\n  login user\n  password {'0' * 40}\n"
        cases = [
            ("", {}, "auto"),
            ("", {}, "online"),
            (login, {}, "auto"),
            (login, {"WANDB_MODE": "offline"}, "auto"),
            (login, {"WANDB_MODE": "offline"}, "online"),
        ]
        own = {"WANDB_BASE_URL": address, "NETRC": str(tmp_path / "netrc"), "WANDB_CONFIG_DIR": str(tmp_path)}
        program = [sys.executable, "-c", ASK_WANDB, json.dumps(cases)]
        printed = subprocess.check_output(program, env=os.environ | own, cwd=tmp_path, timeout=120)
    modes, said = zip(*json.loads(printed), strict=True)
    assert modes == (["offline"], ["offline"], ["online", "offline"], ["offline"], ["online", "offline"])
    assert len(said[0]) == 1 and "not logged in" in said[1][0] and "could not go online: no route" in said[4][0]


def test_a_resumed_run_s_record_has_every_row_once(labelled, tmp_path, stop_at, run_cli):
    words = ["pretrain", "--data", labelled, "--out", tmp_path, "--epochs", 4, "--batch-size", 16, "--no-evaluate"]
    stop_at(7, *words)
    run_cli(*words, "--resume", "--wandb.mode", "offline")
    assert [row["train/step"] for row in history(tmp_path)[2]] == [3, 6, 9, 12]


def test_an_outage_that_begins_during_a_run_does_not_hold_it_up(tmp_path):
    down = threading.Event()

    def answer(request):
        run = {"id": "1", "name": "r", "displayName": "r", "project": {"name": "p", "entity": {"name": "e"}}}
        status = 503 if down.is_set() else 200
        if b"upsertBucket" not in request:
            return status, VIEWER
        down.set()
        return status, {"upsertBucket": {"bucket": run}}

    program = (
        "from pathlib import Path; from contrastive.reporting import tracking; tracking._FINISH_SECONDS = 2\n"
        "with (tracker := tracking.Tracker(tracking.WandbConfig(mode='online'))).open(Path(), {}):\n"
        "    tracker.log('train', dict, {'step': 1})"
    )
    with serving(answer) as address:
        environment = os.environ | {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"}
        printed = subprocess.check_output(
            [sys.executable, "-c", program], text=True, env=environment, cwd=tmp_path, timeout=60
        )
    assert f"W&B: {address}" in printed and "goes on without it" in printed
