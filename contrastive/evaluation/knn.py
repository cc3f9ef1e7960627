"""Nearest-neighbour classification of features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from contrastive.matrices import products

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
