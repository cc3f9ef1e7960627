"""What each augmentation, and self-attention, adds to pre-training on CIFAR-10."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from augment.corruptions import STANDARD
from benchmarks.harness import Figures, print_table
from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment, resolve_optimizer
from contrastive.config.training import PretrainConfig
from contrastive.data.images import ImageSet, load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, label_budget, split, validation_share
from contrastive.loading import EncoderSource
from contrastive.methods.contrastive import ContrastiveMethod
from contrastive.methods.method import probe_views
from contrastive.probing.probe import Probe
from contrastive.probing.tasks import task_for
from contrastive.reporting.wording import over_seeds
from contrastive.robustness_eval.metrics import resembling
from contrastive.run import Run
from contrastive.training.loop import Trainer
from studies import arms
from studies.perturbed import SIZE, Perturbed

_NO_ERASURE, _NO_NOISE = {"augment.erasure.p": 0}, {"augment.noise.p": 0}
_NO_COLOUR_LOSS = {"augment.color.fade": 0, "augment.color.gray": 0.2, "augment.color.drop_channel": 0}
PLAIN, DEFAULT, RANDOM, BLIND = "SimCLR views", "default", "random erasing", "no attention"
ARMS: dict[str, arms.Changes] = {
    PLAIN: _NO_ERASURE | _NO_NOISE | _NO_COLOUR_LOSS,
    DEFAULT: {},
    RANDOM: arms.RANDOM_ERASING,
    BLIND: {"model.attention": False},
    "with erasure": _NO_NOISE | _NO_COLOUR_LOSS,
    "with noise": _NO_ERASURE | _NO_COLOUR_LOSS,
    "with colour loss": _NO_ERASURE | _NO_NOISE,
}
NO_VIEWS = ", no views for the head"
LABELS = 20_000


def add_options(parser: argparse.ArgumentParser) -> None:
    arms.add_options(parser, views=400_000)
    parser.add_argument("--transfer", type=Path, nargs="*", default=[], help="labelled folders to probe on as well")


def run(options: argparse.Namespace) -> None:
    configs = {name: arms.configured(PretrainConfig, options, changes) for name, changes in ARMS.items()}
    images = load_images(find_images(options.data), SIZE)
    costs = arms.kept(options.out / "costs.json", lambda: _costs(configs, images))
    views = dict.fromkeys(ARMS, options.views) | {BLIND: options.views * costs[DEFAULT] / costs[BLIND]}
    epoch = 2 * len(split(images, SeenImages()).pretrain)
    configs = {name: replace(config, epochs=views[name] / epoch) for name, config in configs.items()}
    figures = arms.run_all(configs, options, partial(_score, options.transfer))

    columns = ["clean", "corrupted", "like", "unlike", "occluded", *(folder.name for folder in options.transfer)]
    print_table(
        ["", "ms a step", *columns],
        ([name, f"{1000 * costs[name]:.0f}", *(over_seeds(figures[name][c]) for c in columns)] for name in ARMS),
    )
    columns = ["clean", "corrupted", "occluded", "clean and occluded"]
    print_table(
        ["The default's lead over", *columns],
        (
            [name + head, *(arms.difference(figures[DEFAULT][c + head], figures[name][c + head]) for c in columns)]
            for head in ("", NO_VIEWS)
            for name in (PLAIN, RANDOM, BLIND)
        ),
    )


def _costs(configs: dict[str, PretrainConfig], images: ImageSet) -> Figures:
    accelerator, steps = hardware.start(configs[DEFAULT].hardware), {}
    for name, config in configs.items():
        encoder: Any = EncoderSource("small").load(SIZE, attention=config.model.attention)
        method = ContrastiveMethod(encoder, resolve_augment(config.augment, SIZE), config.twin, config.loss)
        trainer = Trainer(method, resolve_optimizer(config.optimizer), accelerator, seed=0)
        steps[name] = trainer, images.read(np.arange(arms.BATCH)), None
    return arms.step_costs(steps)


def _score(transfer: list[Path], config: PretrainConfig) -> Figures:
    """Two heads share each pass over the test sets: the usual one, and one that saw no augmented views."""
    accelerator, encoder = hardware.start(config.hardware), Run(str(config.out)).encoder()
    images = load_images(find_images(config.data), SIZE)
    splits = split(images, SeenImages())
    train = label_budget(images, splits.train, LABELS)
    splits = replace(splits, train=train, validation=validation_share(images, train))
    probe = Probe(encoder, images, splits, task_for(images, splits), accelerator)
    heads = {NO_VIEWS: probe.fit().layer}
    probe.add_views(probe_views(resolve_augment(config.augment, SIZE)))
    heads[""] = probe.fit().layer

    perturbed = Perturbed(encoder, list(heads.values()), images, splits.test, accelerator)
    corrupted, familiar = {name: perturbed.corrupted(name) for name in STANDARD}, resembling(AugmentConfig().in_use())
    measures = {
        "clean": np.array([probe.score(head, splits.test) for head in heads.values()]),
        "corrupted": np.mean(list(corrupted.values()), axis=0),
        "like": np.mean([shares for name, shares in corrupted.items() if name in familiar], axis=0),
        "unlike": np.mean([shares for name, shares in corrupted.items() if name not in familiar], axis=0),
        "occluded": perturbed.occluded(),
    }
    measures["clean and occluded"] = (measures["clean"] + measures["occluded"]) / 2
    figures = {name + head: shares[n] for name, shares in measures.items() for n, head in enumerate(heads)}
    for folder in transfer:
        others = load_images(find_images(folder), SIZE)
        splits = split(others, SeenImages())
        probe = Probe(encoder, others, splits, task_for(others, splits), accelerator)
        figures[folder.name] = probe.score(probe.fit().layer, splits.test)
    return figures
