"""Write each image's features to a file."""

from pathlib import Path
from typing import Annotated

import numpy as np

from contrastive.commands.context import Context, DataCommandConfig
from contrastive.data.images import find_images
from contrastive.evaluation.features import extract_features
from contrastive.loading import EncoderSource
from contrastive.run import replacing
from contrastive.settings import ImageSize, settings, with_suffix


@settings
class EmbedConfig(DataCommandConfig):
    encoder: Path
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: Annotated[Path, with_suffix(".npz")]
    """The file to write, with the arrays paths and features."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""


def embed(config: EmbedConfig) -> Path:
    """Write `paths` (N,), relative to the data folder, and `features` (N, width) in float32."""
    context = Context(config.hardware)
    source, origin = find_images(config.data, config.labels), EncoderSource(config.encoder)
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder, images = origin.load(size), context.load(source, size)
    with context.terminal.progress("Embedding") as advance:
        features = extract_features(encoder, images, np.arange(len(images.names)), context.accelerator, advance)

    def save() -> None:
        with replacing(config.out.expanduser()) as file:
            np.savez(file, paths=np.array(images.names), features=features.float().numpy())

    context.on_main(save)
    context.terminal.say(f"Features of {len(features):,} images: {config.out}")
    return config.out
