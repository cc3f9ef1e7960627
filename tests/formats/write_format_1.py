"""Writes format-1.tar.xz: a tiny run folder of each kind, their images, and what the released code made of them.

Run it in an empty folder, with commit c241724 on PYTHONPATH. Weights start from a short repeating pattern, and most
backbones are not trained, only so that the archive compresses.
"""

import os
import shutil
import signal
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from transformers import BertConfig, BertModel, BertTokenizer

from contrastive.cli import main
from contrastive.run import FORMAT
from contrastive.training.loop import Trainer

TRAINING = (
    "--encoder test_efficientnet --model.attention false --image-size 32 --epochs 2 --batch-size 6 "
    "--hardware.precision fp32 --report.perturbations fog"
)
TWINS = "--twin.hidden 8 --twin.embedding 8"
SWEEP = f"--encoder test_efficientnet {TRAINING} {TWINS} --data photos --optimizer.encoder-rate 0"


def write_images():
    random, rows = np.random.default_rng(0), ["path,across,down"]
    for number in range(18):
        name, wave = ("across", "down")[number % 2], 50 * np.sin(np.arange(16) + random.uniform(0, 6))
        pixels = 128 + (wave[None, :, None] if number % 2 else wave[:, None, None]) + random.normal(0, 15, (16, 16, 3))
        pixels = pixels.clip(0, 255).astype(np.uint8)
        deep = Image.fromarray(pixels[..., 0].astype(np.uint16) * (3 + number % 3))
        files = {
            f"photos/{name}/{number}.png": Image.fromarray(pixels),
            f"deep/{name}/{number}.png": deep,
            f"rgbd/{name}/{number}_rgb.png": Image.fromarray(pixels),
            f"rgbd/{name}/{number}_depth.png": deep,
        }
        for file, picture in files.items():
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            picture.save(file)
        if number < 8:  # Copies that format 1 took for different images.
            Image.fromarray(pixels[:, ::-1]).save(f"photos/{name}/{number}-mirrored.png")
        rows.append(f"photos/{name}/{number}.png,{1 - number % 2},{int(number % 3 > 0)}")
    Path("labels.csv").write_text("\n".join(rows) + "\n")


def write_bert():
    BertModel(BertConfig(vocab_size=7, hidden_size=24, num_hidden_layers=1, intermediate_size=8)).save_pretrained(
        "bert"
    )
    Path("bert/vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "down", "across"]))
    BertTokenizer.from_pretrained("bert").save_pretrained("bert")


def repeating(draw):
    def fill(tensor, *arguments, **options):
        pattern = draw(torch.empty(211), *arguments, **options)
        return tensor.detach().copy_(pattern[torch.arange(tensor.numel()) % 211].view(tensor.shape))

    return fill


def run(command, status=0):
    assert main(command.split()) == status, command


def run_stopped(command, name):
    """Keep a run that was stopped, and the metrics of the same run unbroken."""
    run(f"{command} --out whole --overwrite")
    shutil.copy("whole/metrics.jsonl", f"expected/{name}.jsonl")
    take_step = Trainer.take_step

    def stopping(self, *arguments):
        if self.step == 1:
            signal.raise_signal(signal.SIGTERM)
        return take_step(self, *arguments)

    with mock.patch.object(Trainer, "take_step", stopping):
        run(f"{command} --out runs/{name}", 128 + signal.SIGTERM)


def write_runs():
    run(f"sweep {SWEEP.replace('--', '--base.')} --seeds 0 1 --out runs/sweep")
    run(f"finetune {TRAINING} --data photos --optimizer.encoder-rate 0 --out runs/finetune")
    run_stopped(f"pretrain {TRAINING} {TWINS} --data photos", "stopped-pretrain")
    run_stopped(f"finetune {TRAINING} --data photos --optimizer.encoder-rate 0", "stopped-finetune")
    run("probe --encoder small --data deep --out runs/small-16-bit --overwrite")
    run("probe --encoder test_efficientnet --data labels.csv --graph.language-model bert --out runs/multi-label")
    coding = "--coding.atoms 32 --coding.width 256 --iterations 1"
    run(f"dictionary --data rgbd --depth *_rgb.png *_depth.png {coding} --out runs/sparse")
    run("probe --encoder runs/sparse --data rgbd --out runs/sparse")
    data = {"small-16-bit": "deep", "sparse": "rgbd"}
    for name in ("sweep/base-seed0", "finetune", "small-16-bit", "multi-label", "sparse"):
        run(f"predict --model runs/{name} --data {data.get(name, 'photos')} --out expected/{Path(name).name}.csv")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    assert FORMAT == 1
    os.environ["WANDB_MODE"] = "disabled"
    Path("expected").mkdir()
    write_images()
    write_bert()
    with (
        mock.patch.object(torch.Tensor, "uniform_", repeating(torch.Tensor.uniform_)),
        mock.patch.object(torch.Tensor, "normal_", repeating(torch.Tensor.normal_)),
    ):
        write_runs()
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz", preset=9) as archive:
        for name in ("photos", "deep", "rgbd", "labels.csv", "runs", "expected"):
            archive.add(name, filter=anonymous)
