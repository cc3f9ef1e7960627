"""The multi-label heads on one frozen encoder's features."""

import argparse
import time
from collections import defaultdict
from typing import Any, get_args

from torch import Tensor, nn

import contrastive
from benchmarks.harness import print_table
from contrastive import hardware
from contrastive.config.probe import GraphConfig, HeadKind
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, split
from contrastive.probing.fitting import Head, LinearWeights
from contrastive.probing.probe import Probe
from contrastive.probing.tasks import task_for
from contrastive.registry import build_head
from contrastive.reporting.wording import over_seeds


class _LinearOnRoots(Head):
    """The control: what GAT's projection gains without any graph."""

    def build(self, width: int, targets: Tensor) -> nn.Module:
        weights = LinearWeights(width, targets.shape[1])
        weights.rooted = True
        return weights


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="multi-label data, such as a VOC folder")
    parser.add_argument("--language-model", default=GraphConfig().language_model)
    parser.add_argument("--encoder", required=True, help="a run folder or timm:NAME")


def run(options: argparse.Namespace) -> None:
    """A seed draws the head's first weights, and the validation images if the data has none."""
    accelerator, encoder = hardware.start(hardware.HardwareConfig()), contrastive.load_encoder(options.encoder)
    images = load_images(find_images(options.data), encoder.image_size)
    splits, config = split(images, SeenImages()), GraphConfig(language_model=options.language_model)
    probe = Probe(encoder, images, splits, task_for(images, splits), accelerator)
    heads = {kind: build_head(kind, probe.task.classes, config) for kind in get_args(HeadKind)}
    rows = []
    for name, head in (*heads.items(), ("linear, on roots", _LinearOnRoots())):
        figures, seconds, probe.head = defaultdict(list), [], head
        for seed in options.seeds:
            probe.splits = split(images, SeenImages(held_out=images.content_hashes[splits.test]), seed)
            start = time.perf_counter()
            result: Any = probe.result(probe.fit(seed))
            seconds.append(time.perf_counter() - start)
            for column, share in enumerate(
                [result.mean_average_precision, result.per_class_mean.f1, result.overall.f1]
            ):
                figures[column].append(share)
        rows.append([name, *map(over_seeds, figures.values()), f"{max(seconds):.0f}"])
    print_table(["Head", "mAP", "Per-class F1", "Overall F1", "Longest fit (s)"], rows)
