"""Encoders and heads by name. It is the core's only way to the side folders, which are imported on first use."""

from contrastive.config.probe import GraphConfig, HeadKind
from contrastive.models.conv_encoder import SMALL, ConvEncoder
from contrastive.models.encoder import Architecture, Encoder
from contrastive.probing.fitting import Head

SPARSE = "sparse-coding"


def build_encoder(architecture: Architecture, download: bool = False) -> Encoder:
    """An untrained encoder, unless the hub's weights are downloaded for it."""
    if architecture.backbone == SPARSE:
        from contrastive.sparse.encoder import SparseEncoder

        return SparseEncoder(architecture)
    if architecture.backbone != SMALL:
        from contrastive.models.timm_backbones import is_transformer  # Importing timm takes over a second.
        from contrastive.models.transformer_encoder import TransformerEncoder

        if is_transformer(architecture.backbone):
            return TransformerEncoder(architecture, download)
    return ConvEncoder(architecture, download)


def build_head(kind: HeadKind, classes: list[str], config: GraphConfig) -> Head:
    if kind == "linear":
        return Head()
    from contrastive.label_graph.head import GraphHead

    return GraphHead(kind, classes, config)
