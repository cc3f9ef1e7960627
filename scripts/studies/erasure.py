"""How often erasure hides nearly all of the objects in a photograph, or nearly none of them.

VOC is a folder with JPEGImages/, ImageSets/Main/CLASS_SPLIT.txt and boxes.csv, which has the columns image, left,
top, right and bottom, as shares of the image's sides.
"""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional as F

import contrastive
from augment import AttentionErasure, Cutout, RandomErasing
from augment.erasure import Erasure
from benchmarks.harness import print_table
from contrastive.data.decode import decode
from contrastive.hardware import seeded
from contrastive.reporting.wording import over_seeds

SIDE = 64
OVER, UNDER = 0.7, 0.05


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--encoder", required=True, help="a run folder or timm:NAME")
    parser.add_argument("--split", default="test", help="train, to make choices on")


def run(options: argparse.Namespace) -> None:
    names = [line.split()[0] for line in (options.voc / f"ImageSets/Main/person_{options.split}.txt").open()]
    objects, encoder = object_masks(options.voc / "boxes.csv", names), contrastive.load_encoder(options.encoder)
    pixels = np.stack([decode(options.voc / f"JPEGImages/{name}.jpg", encoder.image_size)[0] for name in names])
    with torch.no_grad():
        maps = torch.cat([encoder.attention_map(batch / 255) for batch in torch.from_numpy(pixels).split(32)])
    print_table(
        ["Erasure", "Mean area", "Over-erasure", "Under-erasure", "Failures"], rows(maps, objects, options.seeds)
    )


def object_masks(file: Path, names: list[str]) -> Tensor:
    """The union of each image's boxes: (N, SIDE, SIDE)."""
    masks, places = torch.zeros(len(names), SIDE, SIDE), {name: number for number, name in enumerate(names)}
    for box in csv.DictReader(file.read_text().splitlines()):
        if box["image"] in places:
            left, top, right, bottom = (SIDE * float(box[edge]) for edge in ("left", "top", "right", "bottom"))
            masks[places[box["image"]], int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = 1
    return masks


def rows(maps: Tensor, objects: Tensor, seeds: list[int]) -> list[list[str]]:
    """Every image is erased. The baselines' sizes are scaled to the mean area that guided erasure hides."""

    def masks(erasure: Erasure, seed: int) -> Tensor:
        with seeded(seed):
            return F.interpolate(erasure.choose(maps)[:, None].float(), SIDE)[:, 0]

    guided = AttentionErasure(p=1)
    area = masks(guided, 0).mean().item()

    def matched(kind: Callable[..., Erasure]) -> Erasure:
        def scaled(factor: float) -> Erasure:
            return kind(p=1, area=tuple(factor * bound for bound in guided.area))

        return scaled(brentq(lambda f: masks(scaled(f), 0).mean().item() - area, 0.05, 1 / guided.area[1], xtol=1e-3))

    table = []
    for name, erasure in {"Guided": guided, "Random": matched(RandomErasing), "Cutout": matched(Cutout)}.items():
        figures = []
        for erased in (masks(erasure, seed) for seed in seeds):
            hidden = (erased * objects).sum(dim=(1, 2)) / objects.sum(dim=(1, 2))
            over, under = hidden > OVER, hidden < UNDER
            figures.append([each.float().mean().item() for each in (erased, over, under, over | under)])
        table.append([name, *(over_seeds(list(column)) for column in zip(*figures, strict=True))])
    return table
