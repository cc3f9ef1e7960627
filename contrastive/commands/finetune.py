"""Train an encoder and its classifier together on the labelled images, and report on their robustness."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from contrastive.commands.probe_stage import HeadRecipe, ProbeStage, Start, store
from contrastive.commands.training_config import TrainingConfig
from contrastive.commands.training_run import TrainingResult, TrainingRun
from contrastive.data.images import ImageSet
from contrastive.data.splits import Splits, label_budget, validation_share
from contrastive.errors import UserError
from contrastive.evaluation.calibration import calibrate
from contrastive.evaluation.probe import LabelledFeatures, ProbeResult, probe_classes
from contrastive.models.classifier import Classifier, padded_head
from contrastive.reporting.wording import counted, percent
from contrastive.settings import Share, settings
from contrastive.training.supervised import SupervisedObjective

_NEIGHBOURS = 5000
_CLEARLY_WORSE = 0.01


@settings
class FinetuneConfig(TrainingConfig):
    label_count: PositiveInt | None = None
    """Train on only this many of the labelled images, with the classes in proportion."""
    validate: bool | None = None
    """Where the data has no validation images, keep a share out of training: to choose settings by, to calibrate, and
    to check that fine-tuning helped. Default: yes, out of the label count; if given, on top of it."""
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
    if config.validate is None:
        job.config = replace(job.config, validate=job.resumed.config().get("validate") if job.resumed else None)
    job.splits = splits = _finetuning_splits(images, job.splits, job.config)
    beyond_budget = config.label_count and config.validate
    held_back = splits.validation[(images.parts[splits.validation] == "train") & (not beyond_budget)]
    recipe = HeadRecipe(None, "linear", config.seed).for_weights_of(job.origin)
    stage = ProbeStage(context, images, replace(splits, train=np.union1d(splits.train, held_back)), recipe)
    start: Start

    def objective(chunk_size: int) -> SupervisedObjective:
        nonlocal start
        built = SupervisedObjective(job.encoder, job.config.augment, len(classes), config.label_smoothing, chunk_size)
        features = stage.features(job.starting_encoder, job.config.augment, "Probing the starting weights")
        start = stage.start(job.origin, features)
        if not job.origin.untrained:  # Batch statistics change untrained features beyond a probe's recognition.
            built.start_from(features.fit_pooled().head)
        return built

    with job.trained("Fine-tuning", objective, splits.train, classes):
        result = _store_the_better(job, start, recipe)
        context.terminal.say(f"Classifier: {job.run.folder}")
        return job.reported(result, start) if job.evaluate else TrainingResult(job.run.folder, result)


def _finetuning_splits(images: ImageSet, splits: Splits, config: FinetuneConfig) -> Splits:
    """A network fits its training images so well that none of them can serve for validation too."""
    train, validation = splits.train, splits.validation
    if config.validate:
        train = np.setdiff1d(train, validation)
    else:
        validation = np.setdiff1d(validation, train)
    if config.label_count:
        train = label_budget(images, train, config.label_count)
    if config.validate is None and not len(validation):
        validation = validation_share(images, train, config.split_seed)
        train = np.setdiff1d(train, validation)
    return replace(splits, train=train, validation=validation)


def _store_the_better(job: TrainingRun[FinetuneConfig], start: Start, recipe: HeadRecipe) -> ProbeResult:
    """Store the fine-tuned classifier, calibrated; or the start, if fine-tuning validates clearly worse than that."""
    context, splits, run = job.context, job.splits, job.run
    weight, bias = (job.objective.branch.get_parameter(f"head.{name}").cpu() for name in ("weight", "bias"))
    head = padded_head(weight, bias, job.encoder.width)
    with context.terminal.progress("Scoring") as advance:
        features = LabelledFeatures(run.encoder(), job.images, splits, context.accelerator, advance, _NEIGHBOURS)
    validated, labels = features.of(splits.validation)
    calibrate(head, head(validated.float()), labels)
    result, before = features.scores(head), start.scores
    assert isinstance(before, ProbeResult)
    tuned, frozen = result.validation_accuracy, before.validation_accuracy
    if tuned is None or frozen is None or tuned >= frozen - _CLEARLY_WORSE:
        classifier = Classifier(features.encoder, head, result.classes)
        return store(context, run, job.tracker, features, classifier, result, start=start)

    context.terminal.say(
        f"Fine-tuning got {percent(tuned)} of {counted(len(splits.validation), 'validation image')} right, and a probe "
        f"on the starting weights {percent(frozen)}, so the run keeps that probe. Train for longer to beat it"
    )

    def restore() -> None:
        run.save_encoder(job.starting_encoder)
        run.amend(job.encoder.architecture, job.inherited.augmentations)

    context.on_main(restore)
    kept = start.compared_with(replace(before, kept_start=True), start.credit)
    return store(context, run, job.tracker, features, start.classifier, kept, recipe.augmentations(job.config.augment))
