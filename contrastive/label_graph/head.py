"""The graph heads, which make each label's weights from its name and from the labels it occurs with."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.config.probe import GraphConfig, HeadKind
from contrastive.label_graph.names import embed_names, meaningless
from contrastive.label_graph.picture import graph_picture
from contrastive.probing.fitting import Head
from contrastive.reporting.wording import shortened

_FILTERS, _TAPS, _STRIDE = 4, 8, 8
_HIDDEN = 256


def co_occurrence_graph(targets: Tensor, threshold: float, neighbours: float) -> Tensor:
    """Edge weights (C, C) from training targets (N, C); each row sums to 1.

    Row i has an edge to j where P(j | i) reaches `threshold`, as rarer company is mostly noise. Those edges share the
    weight `neighbours`, and the label keeps the rest, or all labels' vectors would be smoothed into one.
    """
    present = (targets == 1).float()
    probabilities = present.T @ present / present.sum(dim=0).clamp(min=1)[:, None]
    edges = (probabilities >= threshold).float().fill_diagonal_(0)
    edges *= neighbours / edges.sum(dim=1, keepdim=True).clamp(min=1)
    return edges + torch.diag(1 - edges.sum(dim=1))


class GraphLayer(nn.Module):
    """Mixes labels' vectors (C, inputs) along a graph's edges: by its weights, or by attention that rescales them."""

    def __init__(self, inputs: int, outputs: int, attention: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.scores = nn.Linear(outputs, 2, bias=False) if attention else None

    def forward(self, vectors: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
        """The new vectors, and the coefficients (C, C) with which each label, by row, took in the others."""
        vectors = self.linear(vectors)
        if self.scores is not None:
            taking, giving = self.scores(vectors).T
            graph = (F.leaky_relu(taking[:, None] + giving, 0.2) + graph.log()).softmax(dim=1)
        return graph @ vectors, graph


class GraphNetwork(nn.Module):
    """A label's score is the product of its vector with the image's feature.

    The embedded names are halved by a strided convolution, and go through two graph layers.
    MLL-GAT's vectors are four times as wide as there are labels, and the feature's roots are projected to that width.
    ML-GCN has no attention and no projection: its vectors are as wide as the feature.

    Args:
        names: The embedded names (C, E).
        graph: From `co_occurrence_graph`.
    """

    names: Tensor
    graph: Tensor
    rate = 0.005

    def __init__(self, kind: HeadKind, width: int, names: Tensor, graph: Tensor) -> None:
        super().__init__()
        self.register_buffer("names", F.layer_norm(names - names.mean(dim=0), names.shape[1:]))
        self.register_buffer("graph", graph)
        attention, joint = kind == "gat", 4 * len(names) if kind == "gat" else width
        self.rooted = attention
        self.shorten = nn.Sequential(
            nn.Unflatten(1, (1, -1)), nn.Conv1d(1, _FILTERS, _TAPS, _STRIDE, padding=_TAPS // 2), nn.Flatten()
        )
        self.first = GraphLayer(self.shorten(self.names).shape[1], _HIDDEN, attention)
        self.second = GraphLayer(_HIDDEN, joint, attention)
        self.project = nn.Linear(width, joint, bias=False) if attention else None

    def label_vectors(self) -> tuple[Tensor, Tensor]:
        """One vector for each label, and both layers' coefficients (2, C, C)."""
        hidden, first = self.first(self.shorten(self.names), self.graph)
        vectors, second = self.second(F.leaky_relu(hidden, 0.2), self.graph)
        return vectors, torch.stack([first, second])

    def forward(self) -> Tensor:
        """The weights (C, width) of the linear classifier that all this amounts to."""
        vectors, _ = self.label_vectors()
        return vectors if self.project is None else vectors @ self.project.weight


class GraphHead(Head):
    """Building it embeds the labels' names, which may download the language model."""

    def __init__(self, kind: HeadKind, classes: list[str], config: GraphConfig) -> None:
        self.kind, self.classes, self.config = kind, classes, config
        self.names = embed_names(classes, config.language_model)
        if arbitrary := meaningless(classes):
            self.notes = [f"Given random vectors, as their names say nothing: {shortened(arbitrary)}"]

    def build(self, width: int, targets: Tensor) -> GraphNetwork:
        graph = co_occurrence_graph(targets, self.config.threshold, self.config.neighbours)
        return GraphNetwork(self.kind, width, self.names, graph)

    def artifacts(self, network: GraphNetwork) -> tuple[dict[str, Any], bytes]:
        vectors, coefficients = (each.detach().numpy() for each in network.label_vectors())
        arrays = {"classes": self.classes, "names": self.names, "graph": network.graph, "coefficients": coefficients}
        return arrays | {"vectors": vectors}, graph_picture(self.classes, coefficients.mean(axis=0))
