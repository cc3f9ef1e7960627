"""Write each image's predicted class to a CSV."""

import codecs
import csv
import re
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
from contrastive.data.table import FORMULA_SIGNS
from contrastive.data.tag_cells import join_list
from contrastive.evaluation.streaming import Stream
from contrastive.files import replacing
from contrastive.models.classifier import Classifier
from contrastive.reporting.wording import counted
from contrastive.run import Run, check_free
from contrastive.settings import settings, with_suffix


@settings
class PredictConfig(ImagesConfig):
    model: Path
    """The run folder with the classifier."""
    out: Annotated[Path, with_suffix(".csv")]
    """The file to write, with the columns path, label and confidence; if multi-label, then each probability."""
    overwrite: bool = False
    """Replace that file if it exists."""


def predict(config: PredictConfig) -> Path:
    """Classify every image, in fp32 unless told otherwise, so that an exported model gives the same answers."""
    context = Context(config.hardware.exact())
    out, classifier = config.out.expanduser(), Run(config.model).classifier()
    context.on_main(lambda: check_free(out, config.overwrite))
    source = with_depth(find_every_image(config.data), classifier.encoder.architecture.depth)
    stream = Stream(classifier, source, context.accelerator)
    with (
        replacing(out) if context.accelerator.is_main_process else nullcontext(BytesIO()) as file,
        context.terminal.progress("Predicting") as advance,
    ):
        if not all(text.isascii() for text in (*classifier.classes, *(entry.name for entry in source.entries))):
            file.write(codecs.BOM_UTF8)  # Without it, Excel garbles all but ASCII.
        table = csv.writer(codecs.getwriter("utf-8")(file, "replace"))
        table.writerow(
            [
                "path",
                "label",
                "confidence",
                *(_as_text(f"p({name})") for name in classifier.classes if classifier.thresholds),
            ]
        )
        for names, logits in stream.blocks(advance):
            for name, row in zip(names, logits, strict=True):
                label, odds = _answer(classifier, row)
                table.writerow([_as_text(name), _as_text(label), *(f"{each:.6f}" for each in odds)])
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


def _as_text(cell: str) -> str:
    """A name that a spreadsheet will not run as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(FORMULA_SIGNS) and not re.fullmatch(r"-\d+", cell) else cell
