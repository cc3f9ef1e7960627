"""Runs that are killed, moved, or short of disk. CONTRASTIVE_TEST_KILLS sets the number of kills."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import time

import pytest
import torch

import contrastive
from contrastive.cli import main
from contrastive.run import FORMAT, Run

KILLS = int(os.environ.get("CONTRASTIVE_TEST_KILLS", "3"))
UNFINISHED = ".checkpoint.pt.*.unfinished"


def words(data, out, command="pretrain"):
    flags = "--epochs 3 --batch-size 16 --no-evaluate --resume --checkpoint-seconds 0 --hardware.threads 1"
    return [command, "--data", str(data), "--out", str(out), *flags.split()]


def outcome(folder):
    return (folder / "encoder.safetensors").read_bytes(), [(r["step"], r["loss"]) for r in Run(folder).metrics()]


def start(command, processes):
    """The command's processes. They fork from a server that has done the imports, so kills land in the real work."""
    runtime = multiprocessing.get_context("forkserver")
    runtime.set_forkserver_preload(["contrastive.commands.pretrain", "contrastive.config.parsing", "torch._dynamo"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(processes)}
    started = []
    for rank in range(processes):
        own = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if processes > 1 else {}
        program = f"import os, contrastive.cli; os.environ |= {own}; os._exit(contrastive.cli.main({command}))"
        started.append(runtime.Process(target=exec, args=(program, {}), daemon=True))
        started[-1].start()
    return started


def finish(processes):
    for process in processes:
        process.join(120)
    return {process.exitcode for process in processes}


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU repeats bit for bit")
@pytest.mark.parametrize("processes", [1, 2])
def test_every_resume_after_a_kill_ends_on_the_unbroken_run(processes, labelled, tmp_path):
    running, began = start(words(labelled, tmp_path / "whole"), processes), time.monotonic()
    assert finish(running) == {0}
    seconds, draws, kills, in_writes = time.monotonic() - began, random.Random(0), 0, 0
    for attempt in range(3 * KILLS):
        out = tmp_path / str(attempt)
        running = start(words(labelled, out), processes)
        time.sleep(draws.uniform(0, 0.8 * seconds))
        while kills % 2 and running[0].is_alive() and not any(out.glob(UNFINISHED)):
            time.sleep(0.0005)
        for process in running:
            process.kill()
        kills += -signal.SIGKILL in finish(running)
        in_writes += any(out.glob(UNFINISHED))
        assert finish(start(words(labelled, out), processes)) == {0}
        assert outcome(out) == outcome(tmp_path / "whole") and not any(out.glob(UNFINISHED))
        shutil.rmtree(out)
        if kills >= KILLS and in_writes:
            break
    print(f"{kills} kills, {in_writes} of them within a checkpoint's write")
    assert kills >= KILLS and in_writes


def test_stopped_finetuning_resumes_to_the_same_weights(labelled, tmp_path, run_cli, stop_at):
    run_cli(*words(labelled, tmp_path / "whole", "finetune"))
    stop_at(4, *words(labelled, tmp_path / "broken", "finetune"))
    assert "Resuming from step 5" in run_cli(*words(labelled, tmp_path / "broken", "finetune"))
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_a_failed_write_leaves_the_last_checkpoint_whole(labelled, tmp_path, stop_at, refusal):
    stop_at(2, *words(labelled, tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6, limits[1]))
    try:
        line = refusal(*words(labelled, tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not write" in line and "checkpoint.pt" in line
    assert Run(tmp_path).checkpoint()["step"] == 3 and not list(tmp_path.glob(".*.unfinished"))


def test_resuming_names_changed_data_but_follows_moved_data(labelled, tmp_path, stop_at, refusal, run_cli):
    stop_at(2, *words(labelled, tmp_path / "run"))
    data, run = shutil.copytree(labelled, tmp_path / "data"), (tmp_path / "run").rename(tmp_path / "moved")
    (data / "train/down/0-000.png").rename(tmp_path / "aside.png")
    assert "0 training images are new, 1 are gone" in refusal(*words(data, run))
    (tmp_path / "aside.png").rename(data / "train/down/0-000.png")
    assert "Resuming from step 3" in run_cli(*words(data, run))


def test_a_checkpoint_runs_no_code(labelled, tmp_path, stop_at, refusal):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    stop_at(0, *words(labelled, tmp_path))
    torch.save({"step": Maker()}, tmp_path / "checkpoint.pt")
    assert "more than a checkpoint" in refusal(*words(labelled, tmp_path)) and not (tmp_path / "made").exists()


def test_a_run_can_be_moved_and_a_newer_format_is_refused(finished, labelled, tmp_path, refusal):
    run = shutil.copytree(finished.folder, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(*(contrastive.load_classifier(folder)(images) for folder in (run, finished.folder)))
    (run / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    for command in (
        ["predict", "--model", run, "--data", labelled, "--out", tmp_path / "a.csv"],
        ["compare", run, finished.folder],
        words(labelled, run),
    ):
        assert "upgrade robust-contrastive" in refusal(*command)
    assert main(["export", "--model", str(run), "--out", str(tmp_path / "a.onnx")]) == 1
