"""Reducing images' features to a few dimensions, and drawing them, for `embed --reduce`."""

from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator
from sklearn.neighbors import KNeighborsClassifier

from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment
from contrastive.config.probe import EmbedConfig
from contrastive.console import say
from contrastive.data.images import Augment, ImageSet
from contrastive.data.manifest import NO_LABEL
from contrastive.data.readers.source import Source
from contrastive.data.splits import SeenImages, Splits, split
from contrastive.errors import UserError
from contrastive.files import Output
from contrastive.hardware import on_main
from contrastive.maps.drawing import FeatureMap, map_page, map_picture
from contrastive.maps.projections import AttentionPCA, AttentionTSNE, require_tsne
from contrastive.methods.method import training_views
from contrastive.models.encoder import Encoder
from contrastive.pipeline.inputs import check_outside
from contrastive.probing.features import extract_features
from contrastive.probing.knn import K
from contrastive.probing.tasks import main_labels
from contrastive.reporting.wording import counted, percent
from contrastive.run import checked_output

_TITLES = {"pca": "PCA", "tsne": "t-SNE", "attention-pca": "Attention + PCA", "attention-tsne": "Attention + t-SNE"}
_FEWEST = 4


def check_map(config: EmbedConfig, source: Source) -> None:
    """Fail before the images are encoded, if a map could not be made or written."""
    if str(config.reduce).endswith("tsne"):
        require_tsne()
    for file in map(config.out.with_suffix, (".png", ".html")):
        check_outside(file, source)
        checked_output(file, config.overwrite)


def reducer(method: str, dimensions: int, seed: int = 0) -> AttentionPCA | AttentionTSNE:
    plain = {} if method.startswith("attention") else {"steps": 0}
    return (AttentionTSNE if method.endswith("tsne") else AttentionPCA)(dimensions, random_state=seed, **plain)


def map_views(size: int, device: torch.device) -> Augment:
    """Makes a full-size view of each image with no erasure, to tell a map which differences do not matter."""
    views = training_views(resolve_augment(AugmentConfig(), size)).to(device)
    return lambda images: views.noise(views.anchor(images, size).images)


def held_out_knn(coordinates: np.ndarray, labels: np.ndarray, splits: Splits) -> float:
    """The accuracy on the test images of a vote among the nearest labelled training images."""
    voters = KNeighborsClassifier(min(K, len(splits.train))).fit(coordinates[splits.train], labels[splits.train])
    return voters.score(coordinates[splits.test], labels[splits.test])


def map_images(
    encoder: Encoder, seen: SeenImages, images: ImageSet, accelerator: Accelerator, config: EmbedConfig
) -> None:
    """Fit on the training images alone, place the others, and write the features with a picture and a page."""
    method, dimensions = str(config.reduce), config.dimensions
    splits, everything = split(images, seen), np.arange(len(images.names))
    fitted = np.isin(everything, splits.pretrain) if len(splits.pretrain) else np.ones(len(everything), bool)
    if fitted.sum() < (needed := max(_FEWEST, dimensions)):
        raise UserError(f"this map needs at least {needed} training images, but {images.name} has {fitted.sum()}")
    if encoder.width < dimensions:
        raise UserError(f"the encoder has only {encoder.width} features, so it cannot give {dimensions} dimensions")
    labels, on_labels = main_labels(images)
    images = replace(images, labels=labels)
    features = extract_features(encoder, images, everything, accelerator, "Embedding").float().numpy()
    if np.allclose(features[fitted], features[fitted][0]):
        raise UserError(f"the training images of {images.name} are all alike, so there is nothing to map")
    model, views = reducer(method, dimensions, config.seed), None
    if model.steps and len(np.setdiff1d(images.labels[fitted], [NO_LABEL])) < 2:
        augment = map_views(images.size, accelerator.device)
        views = extract_features(encoder, images, everything[fitted], accelerator, "Encoding views", augment).float()

    def work() -> None:
        say(f"Fitting {_TITLES[method]} to {counted(int(fitted.sum()), 'image')}")
        coordinates = np.empty((len(features), dimensions), np.float32)
        coordinates[fitted] = model.fit_transform(features[fitted], images.labels[fitted], views=views)
        if not fitted.all():
            coordinates[~fitted] = model.transform(features[~fitted])
        notes = _notes(images, splits, coordinates, bool(model.steps), on_labels)
        drawn = FeatureMap(f"{_TITLES[method]} of {images.name}", images, coordinates[:, :2], fitted, notes)
        names = np.array([*images.classes, ""])[labels]
        arrays: dict = {"features": features, "coordinates": coordinates, "labels": names, "fitted": fitted}
        if model.steps:
            arrays["weights"] = model.feature_weights(features)
        paths = config.out, config.out.with_suffix(".png"), config.out.with_suffix(".html")
        out, picture, page = (Output(path, config.overwrite) for path in paths)
        out.write_arrays({"paths": images.names} | arrays)
        picture.write(map_picture(drawn))
        page.write(map_page(drawn))
        say(*notes, f"Coordinates of {counted(len(features), 'image')}: {out.path}")
        say(f"Map: {picture.path}, {page.path}")

    on_main(work)


def _notes(
    images: ImageSet, splits: Splits, coordinates: np.ndarray, weighted: bool, on_labels: str | None
) -> list[str]:
    notes = []
    if weighted and len(splits.train):
        notes.append("The weights were trained on the training images' labels, so judge by the held-out images.")
    if on_labels:
        notes.append(on_labels)
    elif len(splits.test):
        accuracy = percent(held_out_knn(coordinates, images.labels, splits))
        notes.append(f"kNN accuracy in the map, on {counted(len(splits.test), 'held-out image')}: {accuracy}.")
    return notes
