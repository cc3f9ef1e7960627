"""Small seeded runs of every command that learns or scores, and the figures that they give.

After a change that is meant to move the figures, run this file to write figures.json again.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

from contrastive.cli import main

PINNED = Path(__file__).with_name("figures.json")
EXACT = "--hardware.precision fp32 --hardware.threads 1"
SHORT = "--epochs 2 --batch-size 24 --image-size 16 --report.perturbations gaussian_noise attended_occlusion fgsm"
SCORED = "--perturbations contrast attended_occlusion"
COMMANDS = [
    f"pretrain --data photos {SHORT} --out pretrained",
    f"pretrain --data photos {SHORT} --out momentum --encoder pretrained --twin.weights momentum --loss.name dcl "
    "--optimizer.name adamw --optimizer.encoder-rate 0.3 --optimizer.frozen-norms --chunk-size 12 --no-evaluate",
    f"finetune --data photos {SHORT} --out finetuned --encoder pretrained --optimizer.rate 0.002",
    f"finetune --data photos {SHORT} --out from-scratch --optimizer.name sgd --optimizer.rate 0.05 --label-count 48 "
    "--no-validate --no-evaluate",
    f"finetune --data photos {SHORT} --out head-only --encoder pretrained --optimizer.rate 0.00001 "
    "--optimizer.frozen-norms --no-evaluate",
    f"pretrain --data labels.csv {SHORT} --out multi-label --head linear",
    "probe --data labels.csv --encoder pretrained --out gat --head gat --graph.language-model ./bert",
    f"robustness --model gat {SCORED} --baseline multi-label",
    "dictionary --data rgbd --depth *_rgb.png *_depth.png --coding.atoms 32 --coding.width 256 --iterations 1 "
    "--out sparse",
    "probe --data rgbd --encoder sparse --out sparse",
    f"robustness --model sparse {SCORED}",
    "predict --model finetuned --data photos/test --out finetuned/predictions.csv",
    "predict --model gat --data photos/test --out gat/predictions.csv",
    "predict --model sparse --data rgbd/test --out sparse/predictions.csv",
    "embed --encoder pretrained --data photos --reduce attention-pca --out pretrained/map.npz",
]


def write_inputs():
    """Faint stripes under strong grain, so that no score is 100%."""
    from transformers import BertConfig, BertModel, BertTokenizer

    random, rows = np.random.default_rng(0), ["path,split,across,down,red"]
    for number in range(144):
        split, name = "test" if number >= 96 else "train", ("across", "down", "plain")[number % 3]
        wave, red = 9 * np.sin(np.arange(32) * 0.7 + random.uniform(0, 6)), random.integers(2)
        stripes = {"across": wave[:, None, None], "down": wave[None, :, None]}.get(name, 0)
        blotches = np.asarray(Image.fromarray(random.integers(70, 190, (4, 4, 3), np.uint8)).resize((32, 32)))
        pixels = blotches + stripes + np.array([20 * red, 0, 0]) + random.normal(0, 20, (32, 32, 3))
        depth = 900 + stripes + random.normal(0, 20, (32, 32, 1))
        pictures = {"photos/{}.png": pixels, "rgbd/{}_rgb.png": pixels, "rgbd/{}_depth.png": depth}
        for pattern, values in pictures.items():
            (file := Path(pattern.format(f"{split}/{name}/{number}"))).parent.mkdir(parents=True, exist_ok=True)
            values = values[..., 0].astype(np.uint16) if values is depth else values.clip(0, 255).astype(np.uint8)
            Image.fromarray(values).save(file)
        rows.append(f"photos/{split}/{name}/{number}.png,{split},{int(name == 'across')},{int(name == 'down')},{red}")
    Path("labels.csv").write_text("\n".join(rows))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "across", "down", "red"]
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=8, hidden_size=24, num_hidden_layers=1, intermediate_size=8)).save_pretrained(
        "bert"
    )
    Path("bert/vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained("bert").save_pretrained("bert")


def run_all():
    """Runs the commands in the working folder, and gives each run's losses and scores."""
    write_inputs()
    with mock.patch.object(torch.cpu, "get_capabilities", dict):  # Or Muon would use bf16 on some processors.
        for command in COMMANDS:
            assert main([*command.split(), *EXACT.split()]) == 0, command
    return {file.parent.name: figures_of(file.parent) for file in sorted(Path().glob("*/run.json"))}


def figures_of(run):
    losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    scores = {}
    if (run / "probe.json").exists():
        scores = json.loads((run / "probe.json").read_text())
        scores = {name: value for name, value in scores.items() if isinstance(value, float) and name != "penalty"}
    if (run / "robustness.json").exists():
        report = json.loads((run / "robustness.json").read_text())
        scores |= {name: float(np.mean(levels)) for name, levels in report["accuracy"].items()}
        scores["clean"] = report["clean_accuracy"]
    if (run / "predictions.csv").exists():
        rows = csv.DictReader((run / "predictions.csv").read_text().splitlines())
        scores["mean_confidence"] = float(np.mean([float(row["confidence"]) for row in rows]))
    return {"losses": np.round(losses, 6).tolist(), "scores": {name: round(v, 6) for name, v in scores.items()}}


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()
    os.chdir(folder)
    os.environ |= {"WANDB_MODE": "disabled", "CONTRASTIVE_CACHE": str(Path("cache").resolve())}
    PINNED.write_text(json.dumps(run_all(), indent=1) + "\n")
