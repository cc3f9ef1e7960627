"""Write each image's features to a file; with --reduce, a map of them too."""

import tempfile
from pathlib import Path

import numpy as np

from contrastive import hardware
from contrastive.config.probe import EmbedConfig
from contrastive.console import say
from contrastive.data.decode import skipped_files
from contrastive.data.readers.find import find_every_image
from contrastive.files import writing
from contrastive.loading import EncoderSource
from contrastive.pipeline.inputs import encoder_for, find_source, load_for
from contrastive.probing.features import Stream
from contrastive.reporting.wording import counted
from contrastive.run import checked_output


def embed(config: EmbedConfig) -> Path:
    """Write `paths` (N,), relative to the data folder, and `features` (N, width) in float32."""
    accelerator = hardware.start(config.hardware)
    out = hardware.on_main(lambda: checked_output(config.out, config.overwrite))
    weights = EncoderSource(config.encoder)
    source = find_source(config) if config.reduce else find_every_image(config.data)
    encoder, source = encoder_for(weights, source, accelerator.device, config.image_size)
    if config.reduce:
        from contrastive.maps.mapping import check_map, map_images  # Importing scikit-learn takes a second.

        hardware.on_main(lambda: check_map(config, source))
        map_images(encoder, weights.provenance().seen, load_for(encoder.input, source), accelerator, config)
        return config.out
    stream = Stream(encoder, source, accelerator)
    paths: list[str] = []
    folder = out.path.parent
    folder.mkdir(parents=True, exist_ok=True)
    # The array's header needs the number of readable images, so the rows wait on disk until that is known.
    with writing(out.path), tempfile.TemporaryFile(dir=folder) as rows:
        for names, features in stream.blocks("Embedding"):
            paths += names
            if hardware.is_main_process():
                rows.write(features.numpy().tobytes())
        rows.flush()
        skipped = skipped_files(source, stream.unreadable)
        if hardware.is_main_process():
            stored = np.memmap(rows, np.float32, "r", shape=(len(paths), encoder.width))
            out.write_arrays({"paths": paths, "features": stored})
    say(*skipped, f"Features of {counted(len(paths), 'image')}: {config.out}")
    return config.out
