"""Write each image's predicted class to a CSV."""

from contextlib import nullcontext
from io import BytesIO
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
from scipy.special import expit, softmax

from contrastive.commands.context import Context, ImagesConfig
from contrastive.data.decode import skipping
from contrastive.data.images import find_every_image
from contrastive.data.rgbd import with_depth
from contrastive.data.tag_cells import join_list
from contrastive.evaluation.streaming import Stream
from contrastive.models.classifier import Classifier
from contrastive.reporting.tables import row_writer
from contrastive.reporting.wording import counted
from contrastive.run import Run, checked_output
from contrastive.settings import UserPath, settings, with_suffix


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
    context = Context(config.hardware.exact())
    classifier = Run(config.model).classifier()
    out = context.on_main(lambda: checked_output(config.out, config.overwrite))
    source = with_depth(find_every_image(config.data), classifier.encoder.architecture.depth)
    stream = Stream(classifier, source, context.accelerator)
    with (
        out.open() if context.accelerator.is_main_process else nullcontext(BytesIO()) as file,
        context.terminal.progress("Predicting") as advance,
    ):
        write = row_writer(file, (*classifier.classes, *(entry.name for entry in source.entries)))
        write(["path", "label", "confidence", *(f"p({name})" for name in classifier.classes if classifier.thresholds)])
        for names, logits in stream.blocks(advance):
            for name, row in zip(names, logits, strict=True):
                label, odds = _answer(classifier, row)
                write([name, label, *(f"{each:.6f}" for each in odds)])
        skipped = skipping(source, stream.unreadable)
    count = len(source.entries) - len(stream.unreadable)
    context.terminal.say(*skipped, f"Predictions for {counted(count, 'image')}: {config.out}")
    return config.out


def _answer(classifier: Classifier, logits: np.ndarray) -> tuple[str, list[float]]:
    """The class and its probability; or all labels present, the least sure decision's and then every label's."""
    if not classifier.thresholds:
        return classifier.classes[logits.argmax()], [softmax(logits).max()]
    odds = expit(logits)
    said = odds > classifier.thresholds
    return join_list(list(compress(classifier.classes, said)), classifier.classes), [
        np.where(said, odds, 1 - odds).min(),
        *odds,
    ]
