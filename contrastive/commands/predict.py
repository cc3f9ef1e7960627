"""Write each image's predicted class to a CSV."""

from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Annotated

import torch

from contrastive import hardware
from contrastive.config.common import ImagesConfig
from contrastive.config.fields import UserPath, settings, with_suffix
from contrastive.console import say
from contrastive.data.decode import skipped_files
from contrastive.data.readers.find import find_every_image
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.errors import UserError
from contrastive.probing.features import Stream
from contrastive.probing.tasks import task_of
from contrastive.reporting.tables import row_writer
from contrastive.reporting.wording import counted
from contrastive.run import Run, checked_output


@settings
class PredictConfig(ImagesConfig):
    model: UserPath
    """The run folder with the classifier."""
    out: Annotated[UserPath, with_suffix(".csv")]
    """The file to write, with the columns path, label and confidence; if multi-label, then each probability."""
    overwrite: bool = False
    """Replace that file if it exists."""


def predict(config: PredictConfig) -> Path:
    """Classify every image, in fp32 unless told otherwise, so that an exported model gives the same answers."""
    accelerator = hardware.start(config.hardware.exact())
    classifier = Run(config.model).classifier()
    if config.data is None and Run(config.model).config(latest=True)["data"] != "demo":
        raise UserError("--data is required: give the images to classify")
    out = hardware.on_main(lambda: checked_output(config.out, config.overwrite))
    source, task = with_extra_channels(find_every_image(config.data), classifier.input), task_of(classifier)
    stream = Stream(classifier, source, accelerator)
    with out.open() if hardware.is_main_process() else nullcontext(BytesIO()) as file:
        write = row_writer(file, (*classifier.classes, *(entry.name for entry in source.entries)))
        write(["path", *task.prediction_columns(torch.empty(0, len(task.classes)))])
        for names, logits in stream.blocks("Predicting"):
            for name, label, *shares in zip(names, *task.prediction_columns(logits).values(), strict=True):
                write([name, label, *(f"{share:.6f}" for share in shares)])
        skipped = skipped_files(source, stream.unreadable)
    count = len(source.entries) - len(stream.unreadable)
    say(*skipped, f"Predictions for {counted(count, 'image')}: {config.out}")
    return config.out
