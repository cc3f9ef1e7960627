"""Held-out kNN accuracy after each reduction of an encoder's features. All is fitted on training images."""

import argparse
from dataclasses import replace
from statistics import fmean

import numpy as np
from accelerate import Accelerator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import contrastive
from benchmarks.harness import print_table
from contrastive import hardware
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, split, stratified_sample
from contrastive.maps.mapping import held_out_knn, map_views, reducer
from contrastive.models.encoder import Encoder
from contrastive.probing.features import extract_features

_MOST_TRAINING, _MOST_TEST = 3000, 2000
_SETTINGS = (("pca", 2), ("pca", 8), ("pca", 32), ("tsne", 2))
_COLUMNS = ("Plain", "Attention, labels", "Attention, no labels", "LDA")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", nargs="+", required=True, help="labelled folders")
    parser.add_argument("--encoder", required=True, help="a run folder or timm:NAME")


def run(options: argparse.Namespace) -> None:
    accelerator, encoder = hardware.start(hardware.HardwareConfig()), contrastive.load_encoder(options.encoder)
    scores = {data: _scores(data, encoder, accelerator, options.seeds) for data in options.data}
    columns = scores | {"mean": np.mean(list(scores.values()), axis=0).tolist()}
    rows = [
        [f"{method}, {dimensions}", name, *(f"{100 * share:.1f}" for share in each[n])]
        for n, (method, dimensions) in enumerate(_SETTINGS)
        for name, each in columns.items()
    ]
    print_table(["Reduction", "Data", *_COLUMNS], rows)


def _scores(data: str, encoder: Encoder, accelerator: Accelerator, seeds: list[int]) -> list[list[float]]:
    """By setting and column. LDA has at most one dimension fewer than there are classes."""
    images = load_images(find_images(data), encoder.image_size)
    whole = split(images, SeenImages())
    train, test = (
        stratified_sample(images, whole.train, _MOST_TRAINING),
        stratified_sample(images, whole.test, _MOST_TEST),
    )
    train = np.random.default_rng(0).permutation(train)
    splits = replace(whole, train=np.arange(len(train)), test=len(train) + np.arange(len(test)))
    labels, augment = images.labels[np.r_[train, test]], map_views(images.size, accelerator.device)
    known, new, views = (
        extract_features(encoder, images, indices, accelerator, augment=change).float().numpy()
        for indices, change in ((train, None), (test, None), (train, augment))
    )

    def score(method: str, dimensions: int, taught: np.ndarray | None, seed: int) -> float:
        model = reducer(method, dimensions, seed)
        return held_out_knn(
            np.r_[model.fit_transform(known, taught, views=views), model.transform(new)], labels, splits
        )

    taught = labels[splits.train]
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(known, taught).transform(np.r_[known, new])
    return [
        [
            fmean(score(name, dimensions, given, seed) for seed in seeds)
            for name, given in ((method, None), (f"attention-{method}", taught), (f"attention-{method}", None))
        ]
        + [held_out_knn(lda[:, :dimensions], labels, splits)]
        for method, dimensions in _SETTINGS
    ]
