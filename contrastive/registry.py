"""Encoders and heads by name. It is the core's only way to the side folders, which are imported on first use."""

from contrastive.config.probe import GraphConfig, HeadKind
from contrastive.models.conv_encoder import ConvEncoder
from contrastive.models.encoder import Architecture, Encoder
from contrastive.probing.fitting import Head

SPARSE = "sparse-coding"


def build_encoder(architecture: Architecture) -> Encoder:
    """An encoder whose weights are still to be loaded."""
    if architecture.backbone == SPARSE:
        from contrastive.sparse.encoder import SparseEncoder

        return SparseEncoder(architecture)
    return ConvEncoder(architecture)


def build_head(kind: HeadKind, classes: list[str], config: GraphConfig) -> Head:
    if kind == "linear":
        return Head()
    from contrastive.label_graph.head import GraphHead

    return GraphHead(kind, classes, config)
