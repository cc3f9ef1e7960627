"""Train an encoder and its classifier together on the labelled images, and report on their robustness."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from contrastive.commands.probe_stage import store
from contrastive.commands.training_config import TrainingConfig
from contrastive.commands.training_run import TrainingResult, TrainingRun
from contrastive.data.splits import Splits, label_budget
from contrastive.errors import UserError
from contrastive.evaluation.probe import LabelledFeatures, probe_classes
from contrastive.models.classifier import Classifier, padded_head
from contrastive.settings import Share, settings
from contrastive.training.supervised import SupervisedObjective

_NEIGHBOURS = 5000


@settings
class FinetuneConfig(TrainingConfig):
    label_count: PositiveInt | None = None
    """Train on only this many of the labelled images, with the classes in proportion."""
    validate: bool = False
    """Where the data has no validation images, keep a share out of training, to choose settings by."""
    label_smoothing: Share = 0.1
    """Share of each target that is spread over all classes."""


def finetune(config: FinetuneConfig) -> TrainingResult:
    """Train with labels, from scratch or from any encoder, and write a run folder with the classifier."""
    job = TrainingRun(config)
    context, images = job.context, job.images
    if images.targets is not None:
        raise UserError(
            f"finetune needs one label for each image, but {images.name} has several; use pretrain or probe"
        )
    classes = probe_classes(images, job.splits)
    job.splits = splits = _apart(job.splits, config.validate)
    if config.label_count:
        job.splits = splits = replace(splits, train=label_budget(images, splits.train, config.label_count))

    def objective(chunk_size: int) -> SupervisedObjective:
        return SupervisedObjective(job.encoder, job.config.augment, len(classes), config.label_smoothing, chunk_size)

    with job.trained("Fine-tuning", objective, splits.train, images.labels_among(classes, splits.train)):
        weight, bias = (job.objective.branch.get_parameter(f"head.{name}").cpu() for name in ("weight", "bias"))
        head = padded_head(weight, bias, job.encoder.width)
        with context.terminal.progress("Scoring") as advance:
            features = LabelledFeatures(job.run.encoder(), images, splits, context.accelerator, advance, _NEIGHBOURS)
        result = store(
            context, job.run, job.tracker, features, Classifier(features.encoder, head, classes), features.scores(head)
        )
        del features  # They can be most of the memory in use.
        context.terminal.say(f"Classifier: {job.run.folder}")
        return job.reported(result) if job.evaluate else TrainingResult(job.run.folder, result)


def _apart(splits: Splits, validate: bool) -> Splits:
    """A network fits its training images so well that none of them can serve for validation too."""
    if validate:
        return replace(splits, train=np.setdiff1d(splits.train, splits.validation))
    return replace(splits, validation=np.setdiff1d(splits.validation, splits.train))
