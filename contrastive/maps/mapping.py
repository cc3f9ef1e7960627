"""Reducing images' features to a few dimensions, and drawing them, for `embed --reduce`."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.neighbors import KNeighborsClassifier

from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment
from contrastive.data.decode import sampled_bounds
from contrastive.data.images import Augment, ImageSet
from contrastive.data.manifest import NO_LABEL
from contrastive.data.readers.source import Source
from contrastive.data.splits import History, Splits, split
from contrastive.errors import UserError
from contrastive.files import Output
from contrastive.maps.drawing import FeatureMap, map_page, map_picture
from contrastive.maps.projections import AttentionPCA, AttentionTSNE, require_tsne
from contrastive.methods.views import training_views
from contrastive.models.encoder import Encoder
from contrastive.pipeline.inputs import check_outside, load
from contrastive.pipeline.runtime import Runtime
from contrastive.probing.features import extract_features
from contrastive.probing.knn import K
from contrastive.probing.tasks import main_labels
from contrastive.reporting.wording import counted, percent
from contrastive.run import checked_output

_TITLES = {"pca": "PCA", "tsne": "t-SNE", "attention-pca": "Attention + PCA", "attention-tsne": "Attention + t-SNE"}
_FEWEST = 4


def _check(method: str, source: Source, out: Output) -> None:
    """Fail before the images are encoded, if a map could not be made or written."""
    if method.endswith("tsne"):
        require_tsne()
    for file in _drawings(out):
        check_outside(file.path, source)
        checked_output(file.path, file.overwrite)


def _drawings(out: Output) -> tuple[Output, Output]:
    """The picture and the page beside the file of features."""
    return replace(out, path=out.path.with_suffix(".png")), replace(out, path=out.path.with_suffix(".html"))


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
    runtime: Runtime,
    encoder: Encoder,
    history: History,
    source: Source,
    method: str,
    dimensions: int,
    seed: int,
    out: Output,
) -> None:
    """Fit on the training images alone, place the others, and write `out` with a picture and a page beside it."""
    runtime.on_main(lambda: _check(method, source, out))
    images = load(runtime, source, encoder.image_size, encoder.input.scaling.completed(sampled_bounds(source)))
    splits, everything = split(images, history), np.arange(len(images.names))
    fitted = np.isin(everything, splits.pretrain) if len(splits.pretrain) else np.ones(len(everything), bool)
    if fitted.sum() < (needed := max(_FEWEST, dimensions)):
        raise UserError(f"this map needs at least {needed} training images, but {images.name} has {fitted.sum()}")
    if encoder.width < dimensions:
        raise UserError(f"the encoder has only {encoder.width} features, so it cannot give {dimensions} dimensions")
    labels, on_labels = main_labels(images)
    images = replace(images, labels=labels)
    with runtime.progress("Embedding") as advance:
        features = extract_features(encoder, images, everything, runtime.accelerator, advance).float().numpy()
    if np.allclose(features[fitted], features[fitted][0]):
        raise UserError(f"the training images of {images.name} are all alike, so there is nothing to map")
    model, views = reducer(method, dimensions, seed), None
    if model.steps and len(np.setdiff1d(images.labels[fitted], [NO_LABEL])) < 2:
        with runtime.progress("Encoding views") as advance:
            augment = map_views(images.size, runtime.device)
            views = extract_features(encoder, images, everything[fitted], runtime.accelerator, advance, augment).float()

    def work() -> None:
        runtime.say(f"Fitting {_TITLES[method]} to {counted(int(fitted.sum()), 'image')}")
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
        with out.open() as file:
            np.savez(file, paths=np.array(images.names), **arrays)
        picture, page = _drawings(out)
        picture.write(map_picture(drawn))
        page.write(map_page(drawn))
        runtime.say(*notes, f"Coordinates of {counted(len(features), 'image')}: {out.path}")
        runtime.say(f"Map: {picture.path}, {page.path}")

    runtime.on_main(work)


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
