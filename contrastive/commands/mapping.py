"""Reducing images' features to a few dimensions, and drawing them, for `embed --reduce`."""

from dataclasses import replace

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from contrastive.commands.context import Context, check_outside
from contrastive.data.images import NO_LABEL, ImageSet
from contrastive.data.source import Source
from contrastive.data.splits import History, Splits, split
from contrastive.errors import UserError
from contrastive.evaluation.features import extract_features
from contrastive.evaluation.knn import K
from contrastive.evaluation.projections import AttentionPCA, AttentionTSNE, require_tsne
from contrastive.files import Output
from contrastive.models.interface import ImageEncoder
from contrastive.reporting.maps import FeatureMap, map_page, map_picture
from contrastive.reporting.wording import counted, percent
from contrastive.run import checked_output
from contrastive.training.views import AugmentConfig

_TITLES = {"pca": "PCA", "tsne": "t-SNE", "attention-pca": "Attention + PCA", "attention-tsne": "Attention + t-SNE"}
_FEWEST = 4


def check(method: str, source: Source, out: Output) -> None:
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


def held_out_knn(coordinates: np.ndarray, labels: np.ndarray, splits: Splits) -> float:
    """The accuracy on the test images of a vote among the nearest labelled training images."""
    voters = KNeighborsClassifier(min(K, len(splits.train))).fit(coordinates[splits.train], labels[splits.train])
    return voters.score(coordinates[splits.test], labels[splits.test])


def map_images(
    context: Context,
    encoder: ImageEncoder,
    history: History,
    images: ImageSet,
    method: str,
    dimensions: int,
    seed: int,
    out: Output,
) -> None:
    """Fit on the training images alone, place the others, and write `out` with a picture and a page beside it."""
    splits, everything = split(images, history), np.arange(len(images.names))
    fitted = np.isin(everything, splits.pretrain) if len(splits.pretrain) else np.ones(len(everything), bool)
    if fitted.sum() < (needed := max(_FEWEST, dimensions)):
        raise UserError(f"this map needs at least {needed} training images, but {images.name} has {fitted.sum()}")
    if encoder.width < dimensions:
        raise UserError(f"the encoder has only {encoder.width} features, so it cannot give {dimensions} dimensions")
    if images.targets is not None:
        images = replace(images, labels=np.where((images.targets == 1).any(axis=1), images.labels, NO_LABEL))
    with context.terminal.progress("Embedding") as advance:
        features = extract_features(encoder, images, everything, context.accelerator, advance).float().numpy()
    if np.allclose(features[fitted], features[fitted][0]):
        raise UserError(f"the training images of {images.name} are all alike, so there is nothing to map")
    model, views = reducer(method, dimensions, seed), None
    if model.steps and len(np.setdiff1d(images.labels[fitted], [NO_LABEL])) < 2:
        with context.terminal.progress("Encoding views") as advance:
            augment = AugmentConfig().for_maps(images.size, context.accelerator.device)
            views = extract_features(encoder, images, everything[fitted], context.accelerator, advance, augment).float()

    def work() -> None:
        context.terminal.say(f"Fitting {_TITLES[method]} to {counted(int(fitted.sum()), 'image')}")
        coordinates = np.empty((len(features), dimensions), np.float32)
        coordinates[fitted] = model.fit_transform(features[fitted], images.labels[fitted], views=views)
        if not fitted.all():
            coordinates[~fitted] = model.transform(features[~fitted])
        notes = _notes(images, splits, coordinates, bool(model.steps))
        drawn = FeatureMap(f"{_TITLES[method]} of {images.name}", images, coordinates[:, :2], fitted, notes)
        labels = np.array([*images.classes, ""])[images.labels]
        arrays: dict = {"features": features, "coordinates": coordinates, "labels": labels, "fitted": fitted}
        if model.steps:
            arrays["weights"] = model.feature_weights(features)
        with out.open() as file:
            np.savez(file, paths=np.array(images.names), **arrays)
        picture, page = _drawings(out)
        picture.write(map_picture(drawn))
        page.write(map_page(drawn))
        context.terminal.say(*notes, f"Coordinates of {counted(len(features), 'image')}: {out.path}")
        context.terminal.say(f"Map: {picture.path}, {page.path}")

    context.on_main(work)


def _notes(images: ImageSet, splits: Splits, coordinates: np.ndarray, weighted: bool) -> list[str]:
    notes = []
    if weighted and len(splits.train):
        notes.append("The weights were trained on the training images' labels, so judge by the held-out images.")
    if images.targets is not None:
        notes.append("Each image stands for the rarest of its labels.")
    elif len(splits.test):
        accuracy = percent(held_out_knn(coordinates, images.labels, splits))
        notes.append(f"kNN accuracy in the map, on {counted(len(splits.test), 'held-out image')}: {accuracy}.")
    return notes
