"""Supervised training on CIFAR-10: three networks, then three kinds of erasure with few labels."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Figures, print_table
from contrastive import hardware
from contrastive.config.defaults import resolve_augment, resolve_optimizer
from contrastive.config.training import FinetuneConfig
from contrastive.data.images import ImageSet, load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, split
from contrastive.loading import EncoderSource
from contrastive.methods.supervised import SupervisedMethod
from contrastive.probing.tasks.single_label import SingleLabel
from contrastive.reporting.wording import over_seeds
from contrastive.run import Run
from contrastive.training.loop import Trainer
from studies import arms
from studies.perturbed import SIZE, Perturbed

_FEW = {"label_count": 5000}
ATTENTION = "attention network"
NETWORKS: dict[str, arms.Changes] = {
    "plain CNN": {"model.attention": False},
    "ResNet-18": {"encoder": "resnet18", "model.attention": False, "batch_size": 32},
    ATTENTION: {},
}
ERASURES: dict[str, arms.Changes] = {
    "no erasing": _FEW | {"augment.erasure.p": 0},
    "random erasing": _FEW | arms.RANDOM_ERASING,
    "guided erasure": _FEW,
}


def add_options(parser: argparse.ArgumentParser) -> None:
    arms.add_options(parser, views=400_000)


def run(options: argparse.Namespace) -> None:
    """Each network gets the time that the attention network takes for its views."""
    configs = {
        name: arms.configured(FinetuneConfig, options, each | {"validate": False})
        for name, each in (NETWORKS | ERASURES).items()
    }
    images = load_images(find_images(options.data), SIZE)
    costs = arms.kept(options.out / "costs.json", lambda: _costs(configs, images))
    speeds = {name: (config.batch_size or arms.BATCH) / costs[name] for name, config in configs.items()}
    views = {name: options.views * (speeds[name] / speeds[ATTENTION] if name in NETWORKS else 1) for name in configs}
    labelled = len(split(images, SeenImages()).train)
    configs = {name: replace(c, epochs=views[name] / (c.label_count or labelled)) for name, c in configs.items()}
    figures = arms.run_all(configs, options, _score)
    print_table(
        ["", "ms a step", "views", "micro", "macro", "occluded"],
        (
            [name, f"{1000 * costs[name]:.0f}", f"{round(views[name], -3):,.0f}", *map(over_seeds, scores.values())]
            for name, scores in figures.items()
        ),
    )


def _costs(configs: dict[str, FinetuneConfig], images: ImageSet) -> Figures:
    accelerator, steps = hardware.start(configs[ATTENTION].hardware), {}
    for name, config in configs.items():
        encoder: Any = EncoderSource(config.encoder or "small").load(SIZE, attention=config.model.attention)
        augment = resolve_augment(config.augment, SIZE, supervised=True)
        method = SupervisedMethod(encoder, augment, SingleLabel(images.classes), config.label_smoothing)
        indices = np.arange(config.batch_size or arms.BATCH)
        trainer = Trainer(method, resolve_optimizer(config.optimizer, supervised=True), accelerator, seed=0)
        steps[name] = trainer, images.read(indices), torch.as_tensor(images.labels[indices])
    return arms.step_costs(steps)


def _score(config: FinetuneConfig) -> Figures:
    run, images = Run(str(config.out)), load_images(find_images(config.data), SIZE)
    scores, classifier = run.probe_scores(), run.classifier()
    test, accelerator = split(images, SeenImages()).test, hardware.start(config.hardware)
    (occluded,) = Perturbed(classifier.encoder, [classifier.head], images, test, accelerator).occluded()
    return {"micro": scores["accuracy"], "macro": scores["macro_accuracy"], "occluded": occluded}
