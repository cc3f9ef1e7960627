"""Every command's time from the command line and from Python, on a small and a large input."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Figures, Results, print_table
from contrastive.cli import main
from contrastive.data.readers.find import find_images

_INPUTS = {"small": (200, 400), "large": (4000, 2400)}
"""Images, and the side of the two that are matched."""
_QUIET = "--wandb.mode disabled"
_LINES = {
    "pretrain": f"pretrain --data ../data --epochs 1 --no-evaluate --out run {_QUIET}",
    "probe": f"probe --encoder run --data ../data --out run {_QUIET}",
    "finetune": f"finetune --data ../data --epochs 1 --no-evaluate --out tuned {_QUIET}",
    "robustness": f"robustness --model run --test-images 200 {_QUIET}",
    "sweep": "sweep --base.data ../data --base.epochs 1 --base.report.test-images 50 --base.wandb.mode disabled "
    "--seeds 0 1 --out swept",
    "compare": "compare run run --out both.html",
    "predict": "predict --model run --data ../data --out said.csv",
    "embed": "embed --encoder run --data ../data --out features.npz",
    "embed --reduce": "embed --encoder run --data ../data --reduce attention-tsne --out map.npz",
    "export": "export --model run --out model.onnx",
    "preview": "preview --encoder run --data ../data --out views.png",
    "dictionary": "dictionary --data ../data --out sparse",
    "probe, sparse": f"probe --encoder sparse --data ../data --out sparse {_QUIET}",
    "match": "match ../a.png ../b.png --out matches",
}


def run(data: str, results: Results) -> None:
    """Both ways start with nothing cached."""
    columns = {}
    for name, (count, side) in _INPUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            _write_input(data, count, side, Path(scratch))
            for way in ("command line", "Python"):
                columns[f"{name}, {way}"] = results.measure(
                    f"{name}, {way}", _times, Path(scratch, way), way == "Python"
                )
    print_table(["Seconds", *columns], ([line, *(f"{each[line]:.1f}" for each in columns.values())] for line in _LINES))


def _write_input(data: str, count: int, side: int, folder: Path) -> None:
    """A sample of the labelled images, and a mosaic of them beside a turned copy of it."""
    source, mosaic = find_images(data), Image.new("RGB", (side, side))
    labelled = [number for number, entry in enumerate(source.entries) if entry.label]
    for place, number in enumerate(np.random.default_rng(0).permutation(labelled)[:count].tolist()):
        item, path = source.fetch(number), folder / "data" / str(source.entries[number].label) / f"{number}.png"
        picture = Image.open(item) if isinstance(item, Path) else item
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        row, column = divmod(place, side // 40)
        mosaic.paste(picture.resize((40, 40)), (40 * column, 40 * row))
    mosaic.save(folder / "a.png")
    mosaic.rotate(30, Image.Resampling.BICUBIC).save(folder / "b.png")


def _times(folder: Path, in_process: bool) -> Figures:
    folder.mkdir()
    os.chdir(folder)
    os.environ["CONTRASTIVE_CACHE"] = str(folder / "cache")
    seconds = {}
    for name, line in _LINES.items():
        start, words = time.perf_counter(), line.split()
        if in_process:
            assert main(words) == 0
        else:
            subprocess.run([sys.executable, "-m", "contrastive", *words], check=True, stdout=subprocess.DEVNULL)
        seconds[name] = time.perf_counter() - start
    return seconds
