"""How far `predict`'s confidence is from its accuracy, when the probe has few labels."""

import argparse
import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np

import contrastive
from benchmarks.harness import print_table
from contrastive.probing.statistics import calibration_error
from contrastive.reporting.wording import over_seeds

_SIMULATIONS = 200


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="a folder with train/<class>/ and test/<class>/")
    parser.add_argument("--encoders", nargs="+", required=True, help="run folders, timm:NAME or architectures")
    parser.add_argument("--labels", type=int, default=20, help="labelled images in each class")


def run(options: argparse.Namespace) -> None:
    """A seed draws the labelled images."""
    rows = []
    for encoder in options.encoders:
        figures = [_figures(options.data.resolve(), encoder, options.labels, seed) for seed in options.seeds]
        rows.append([encoder, *(over_seeds(list(column)) for column in zip(*figures, strict=True))])
    print_table(["Encoder", "Accuracy", "Mean confidence", "Calibration error", "If perfectly calibrated"], rows)


def _figures(data: Path, encoder: str, labels: int, seed: int) -> list[float]:
    """The last is the estimate's bias: its mean if each answer were right with just the stated confidence."""
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        table, model, out = (Path(scratch) / name for name in ("labels.csv", "run", "predictions.csv"))
        _write_labels(table, data, labels, random)
        contrastive.probe(contrastive.ProbeConfig(data=table, encoder=encoder, out=model, wandb={"mode": "disabled"}))
        contrastive.predict(contrastive.PredictConfig(data=data / "test", model=model, out=out))
        answers = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    correct = np.array([Path(answer["path"]).parent.name == answer["label"] for answer in answers])
    confidence = np.array([float(answer["confidence"]) for answer in answers])
    simulated = random.random((_SIMULATIONS, len(confidence))) < confidence
    bias = np.mean([calibration_error(each, confidence) for each in simulated])
    return [float(correct.mean()), float(confidence.mean()), calibration_error(correct, confidence), float(bias)]


def _write_labels(table: Path, data: Path, labels: int, random: np.random.Generator) -> None:
    rows = [(file, file.parent.name, "test") for file in sorted(data.glob("test/*/*"))]
    for folder in sorted(data.glob("train/*")):
        files = sorted(folder.iterdir())
        rows += [(files[number], folder.name, "train") for number in random.permutation(len(files))[:labels]]
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
