"""Write each image's features to a file."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np

from contrastive.commands.context import Context, ImagesConfig
from contrastive.data.decode import skipping
from contrastive.data.images import find_every_image
from contrastive.evaluation.streaming import Stream
from contrastive.files import replacing
from contrastive.loading import EncoderSource
from contrastive.reporting.wording import counted
from contrastive.run import check_free
from contrastive.settings import ImageSize, settings, with_suffix


@settings
class EmbedConfig(ImagesConfig):
    encoder: Path
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: Annotated[Path, with_suffix(".npz")]
    """The file to write, with the arrays paths and features."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    overwrite: bool = False
    """Replace the file if it exists."""


def embed(config: EmbedConfig) -> Path:
    """Write `paths` (N,), relative to the data folder, and `features` (N, width) in float32."""
    context, out = Context(config.hardware), config.out.expanduser()
    context.on_main(lambda: check_free(out, config.overwrite))
    source, origin = find_every_image(config.data), EncoderSource(config.encoder)
    encoder = origin.load(config.image_size or origin.default_size(source, context.accelerator.device))
    stream = Stream(encoder, source, context.accelerator)
    paths: list[str] = []
    out.parent.mkdir(parents=True, exist_ok=True)
    # The array's header needs the number of readable images, so the rows wait on disk until that is known.
    with tempfile.TemporaryFile(dir=out.parent) as rows, context.terminal.progress("Embedding") as advance:
        for names, features in stream.blocks(advance):
            paths += names
            if context.accelerator.is_main_process:
                rows.write(features.tobytes())
        rows.flush()
        skipped = skipping(source, stream.unreadable)

        def save() -> None:
            features = np.memmap(rows, np.float32, "r", shape=(len(paths), encoder.width))
            with replacing(out) as file:
                np.savez(file, paths=np.array(paths), features=features)

        context.on_main(save)
    context.terminal.say(*skipped, f"Features of {counted(len(paths), 'image')}: {config.out}")
    return config.out
