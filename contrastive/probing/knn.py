"""Nearest-neighbour classification of features."""

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional as F

from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits
from contrastive.matrices import products
from contrastive.models.encoder import Encoder
from contrastive.probing.features import extract_features
from contrastive.probing.tasks import main_labels

K = 10


def knn_accuracy(known: Tensor, known_labels: Tensor, queries: Tensor, query_labels: Tensor) -> float:
    """The accuracy of a vote among the `K` nearest known features (N, D) by cosine. Nearer ones break ties."""
    known = known.to(torch.float32, copy=True)
    F.normalize(known, dim=1, out=known)
    predictions = []
    for block in queries.split(max(1, 2**24 // len(known))):
        nearest = known_labels[products(known, block.float()).T.topk(min(K, len(known)), dim=1).indices]
        support = (nearest[:, :, None] == nearest[:, None, :]).sum(dim=2)
        predictions.append(nearest.gather(1, support.argmax(dim=1, keepdim=True))[:, 0])
    return (torch.cat(predictions) == query_labels).float().mean().item()


def validation_knn(encoder: Encoder, images: ImageSet, splits: Splits, accelerator: Accelerator) -> dict[str, float]:
    """A quick check during training: kNN accuracy on some validation images, where their labels suit it."""
    labels, note = main_labels(images)
    if note or not len(splits.validation):
        return {}
    random = np.random.default_rng(0)
    known = random.permutation(np.setdiff1d(splits.train, splits.validation))[:3000]
    queries = random.permutation(splits.validation)[:1000]
    features = extract_features(encoder, images, np.concatenate([known, queries]), accelerator)[:, : encoder.map_width]
    voters, scored = features[: len(known)], features[len(known) :]
    accuracy = knn_accuracy(voters, torch.as_tensor(labels[known]), scored, torch.as_tensor(labels[queries]))
    return {"knn_accuracy": accuracy, "knn_images": len(queries)}
