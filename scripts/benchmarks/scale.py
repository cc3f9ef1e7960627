"""How start-up, speed and memory change with the number and the size of the images."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import contrastive
from benchmarks.harness import NO_WANDB, Figures, Results, print_table
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.run import Run

_CASES = {
    "50,000 of 64 px": (50_000, (64, 64), 64),
    "500,000 of 64 px": (500_000, (64, 64), 64),
    "300 of 12 megapixels, at 224 px": (300, (4000, 3000), 224),
}
_MINUTES = 0.25
_TURNS = 3


def run(data: str, results: Results) -> None:
    """Train briefly on folders of JPEGs that are hard links to a few pictures made from the data's images."""
    for command in (
        ["accelerate", "launch", str(Path(__file__).parents[2] / "pretrain.py")],
        ["contrastive", "pretrain"],
    ):
        seconds = results.measure(f"start-up, {command[0]}", _startup, data, command)["seconds"]
        print(f"From `{command[0]} {command[1]}` to the end of the first step: {seconds:.1f} s")
    with tempfile.TemporaryDirectory() as scratch:
        turns: dict[str, list[Figures]] = {name: [] for name in _CASES}
        for turn in range(_TURNS):  # In turns, because a shared machine's speed drifts.
            for name, (count, shape, size) in _CASES.items():
                if turn == 0 or size == 64:
                    case = data, count, shape, size, Path(scratch, str(count))
                    turns[name].append(results.measure(f"{name}, turn {turn}", _train_on, *case))
    rows = []
    for name, runs in turns.items():
        startup, speed, wait = (
            statistics.median(run[key] for run in runs) for key in ("startup_seconds", "images_per_second", "data_wait")
        )
        decoding, memory = (max(run[key] for run in runs) for key in ("decoding_seconds", "private_gb"))
        rows.append([name, f"{decoding:.1f}", f"{startup:.1f}", f"{speed:,.0f}", f"{wait:.1%}", f"{memory:.1f}"])
    print_table(
        ["JPEGs", "First decoding (s)", "Later start-up (s)", "Images/s", "Waiting for data", "Private GB"], rows
    )


def _startup(data: str, command: list[str]) -> Figures:
    """The best of three launches that stop after one step. With no labels to check, it ends in a row of metrics."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as out:
            flags = ["--data", data, "--labels", "none", "--out", out, "--minutes", "1e-6"]
            start = time.time()
            program = Path(sys.executable).with_name(command[0])
            subprocess.run([program, *command[1:], *flags], check=True, capture_output=True)
            times.append(Path(out, "metrics.jsonl").stat().st_mtime - start)
    return {"seconds": min(times)}


def _train_on(data: str, count: int, shape: tuple[int, int], size: int, scratch: Path) -> Figures:
    os.environ["CONTRASTIVE_CACHE"] = str(scratch / "cache")
    folder, out, decoding = scratch / "images", scratch / "run", 0.0
    if not folder.exists():
        _link_jpegs(data, count, shape, scratch)
        start = time.perf_counter()
        load_images(find_images(folder), size)
        decoding = time.perf_counter() - start
        os.sync()
    started = time.perf_counter()
    contrastive.pretrain(
        contrastive.PretrainConfig(
            data=folder, labels="none", out=out, overwrite=True, image_size=size, minutes=_MINUTES, wandb=NO_WANDB
        )
    )
    rows, total = Run(out).metrics(), time.perf_counter() - started
    medians = {name: statistics.median(row[name] for row in rows) for name in ("images_per_second", "data_wait")}
    return {"decoding_seconds": decoding, "startup_seconds": total - rows[-1]["seconds"]} | medians


def _link_jpegs(data: str, count: int, shape: tuple[int, int], scratch: Path) -> None:
    scratch.mkdir()
    source = find_images(data)
    originals: list[Path] = []
    for number in np.linspace(0, len(source.entries) - 1, max(4, count // 1000)).astype(int):
        item = source.fetch(number)
        originals.append(scratch / f"{len(originals)}.jpg")
        (Image.open(item) if isinstance(item, Path) else item).convert("RGB").resize(shape).save(
            originals[-1], quality=90
        )
    for number in range(count):
        folder = scratch / "images" / str(number // 10_000)
        if number % 10_000 == 0:
            folder.mkdir(parents=True)
        os.link(originals[number % len(originals)], folder / f"{number}.jpg")
