"""The multi-label heads on one frozen encoder's features."""

import argparse
import time
from collections import defaultdict
from functools import partial

import contrastive
from benchmarks.harness import print_table
from contrastive import hardware
from contrastive.data.images import find_images, load_images
from contrastive.data.splits import History, split
from contrastive.evaluation import multi_label
from contrastive.evaluation.multi_label import GraphConfig
from contrastive.evaluation.probe import LabelledFeatures
from contrastive.models.label_graph import PlainHead
from contrastive.models.label_names import embed_names
from contrastive.reporting.wording import over_seeds


class _PlainOnRoots(PlainHead):
    """The control: what GAT's projection gains without any graph."""

    rooted = True


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="multi-label data, such as a VOC folder")
    parser.add_argument("--encoder", required=True, help="a run folder or timm:NAME")


def run(options: argparse.Namespace) -> None:
    """A seed draws the head's first weights, and the validation images if the data has none."""
    accelerator, encoder = hardware.start(hardware.HardwareConfig()), contrastive.load_encoder(options.encoder)
    images = load_images(find_images(options.data), encoder.image_size)
    features = LabelledFeatures(encoder, images, split(images, History()), accelerator)
    names, test = embed_names(features.classes), features.splits.test
    makers = {kind: multi_label.head_maker(kind, features, names, GraphConfig()) for kind in ("linear", "gcn", "gat")}
    makers["linear, on roots"] = partial(_PlainOnRoots, encoder.width, len(features.classes))
    rows = []
    for name, make in makers.items():
        figures, seconds = defaultdict(list), []
        for seed in options.seeds:
            features.splits, start = split(images, History(held_out=images.identities[test]), seed), time.perf_counter()
            result = multi_label.scores(features, multi_label.fit(features, make, seed), "linear")
            seconds.append(time.perf_counter() - start)
            for column, share in enumerate(
                [result.mean_average_precision, result.per_class_mean.f1, result.overall.f1]
            ):
                figures[column].append(share)
        rows.append([name, *map(over_seeds, figures.values()), f"{max(seconds):.0f}"])
    print_table(["Head", "mAP", "Per-class F1", "Overall F1", "Longest fit (s)"], rows)
