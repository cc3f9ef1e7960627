"""Write each image's features to a file; with --reduce, a map of them too."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from contrastive.config.data import DataConfig
from contrastive.config.fields import ImageSize, Seed, UserPath, settings, with_suffix
from contrastive.data.decode import skipped_files
from contrastive.data.readers.find import find_every_image
from contrastive.files import writing
from contrastive.loading import EncoderSource
from contrastive.pipeline.inputs import encoder_for, find_source
from contrastive.pipeline.runtime import Runtime
from contrastive.probing.streaming import Stream
from contrastive.reporting.wording import counted
from contrastive.run import checked_output


@settings
class EmbedConfig(DataConfig):
    encoder: UserPath
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: Annotated[UserPath, with_suffix(".npz")]
    """The file to write, with the arrays paths and features."""
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    reduce: Literal["pca", "tsne", "attention-pca", "attention-tsne"] | None = None
    """Add coordinates by pca, tsne, attention-pca or attention-tsne, and write a .png and an .html map beside the file.
    The attention methods learn from the labels, if there are any."""
    dimensions: Annotated[int, Field(ge=2)] = 2
    """Coordinates for each image. The map shows the first two, and t-SNE gives no more."""
    seed: Seed = 0
    """Seed of the reduction."""
    overwrite: bool = False
    """Replace the files if they exist."""

    def __post_init__(self) -> None:
        if self.dimensions != 2 and not (self.reduce or "").endswith("pca"):
            raise ValueError("dimensions needs --reduce pca or attention-pca; t-SNE always gives 2")


def embed(config: EmbedConfig) -> Path:
    """Write `paths` (N,), relative to the data folder, and `features` (N, width) in float32."""
    runtime = Runtime(config.hardware)
    out = runtime.on_main(lambda: checked_output(config.out, config.overwrite))
    origin = EncoderSource(config.encoder)
    source = find_source(config) if config.reduce else find_every_image(config.data)
    encoder, source = encoder_for(runtime, origin, source, config.image_size)
    if config.reduce:
        from contrastive.maps.mapping import map_images  # Importing scikit-learn takes a second.

        map_images(
            runtime, encoder, origin.provenance().history, source, config.reduce, config.dimensions, config.seed, out
        )
        return config.out
    stream = Stream(encoder, source, runtime.accelerator)
    paths: list[str] = []
    folder = out.path.parent
    folder.mkdir(parents=True, exist_ok=True)
    # The array's header needs the number of readable images, so the rows wait on disk until that is known.
    with writing(out.path), tempfile.TemporaryFile(dir=folder) as rows, runtime.progress("Embedding") as advance:
        for names, features in stream.blocks(advance):
            paths += names
            if runtime.is_main:
                rows.write(features.numpy().tobytes())
        rows.flush()
        skipped = skipped_files(source, stream.unreadable)

        def save() -> None:
            features = np.memmap(rows, np.float32, "r", shape=(len(paths), encoder.width))
            with out.open() as file:
                np.savez(file, paths=np.array(paths), features=features)

        runtime.on_main(save)
    runtime.say(*skipped, f"Features of {counted(len(paths), 'image')}: {config.out}")
    return config.out
