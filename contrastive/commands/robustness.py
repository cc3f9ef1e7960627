"""Score a classifier on perturbed test sets and write a report."""

from dataclasses import field, replace
from pathlib import Path

from torch import nn

from contrastive.commands.context import Context, DataCommandConfig
from contrastive.commands.report_plan import Candidate, ReportConfig, ReportPlan
from contrastive.data.decode import native_size
from contrastive.data.images import find_images
from contrastive.errors import UserError
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.subject import Subject
from contrastive.reporting.tracking import WandbConfig
from contrastive.run import Run, StoredClassifier
from contrastive.settings import settings


@settings
class RobustnessConfig(ReportConfig, DataCommandConfig):
    model: Path | None = None
    """The run folder with the classifier."""
    out: Path | None = None
    """The folder for the report. Default: the run's."""
    wandb: WandbConfig = field(default_factory=WandbConfig)


def robustness(config: RobustnessConfig, model: nn.Module | None = None) -> RobustnessResult:
    """Report on the run `config.model`, or else on `model`: any module from float RGB in [0, 1] to logits.

    A module's classes are its `.classes`, or else the data's in order of name. Its input size is its
    `.image_size`, or else `config.image_size`, or else the images' own. It runs in fp32 unless told otherwise.
    """
    if (config.model is None) == (model is None):
        raise UserError("give --model RUN" if model is None else "give either config.model or a module, not both")
    context = Context(config.hardware if model is None else config.hardware.exact())
    if model is None:
        run = Run(str(config.model))
        candidate = Candidate.of_run(run, context)
        trained_on = run.config(latest=True)
        if config.data is None:
            config = replace(config, data=trained_on["data"], labels=trained_on["labels"])
        source = find_images(config.data, config.labels)
    else:
        source = find_images(config.data, config.labels)
        classes = list(getattr(model, "classes", source.classes))
        size = getattr(model, "image_size", None) or config.image_size or native_size(source)
        candidate = Candidate(type(model).__name__, Subject(model, classes, size, context.accelerator))
        if isinstance(model, StoredClassifier):
            candidate = replace(candidate, provenance=model.provenance, depth=model.encoder.architecture.depth)
    plan = ReportPlan(context, config, candidate, source)
    with (
        context.holding(config.out or config.model, f"{source.name}-report") as place,
        context.tracking(config.wandb, place.folder, config.pinned(source)) as tracker,
    ):
        return plan.carry_out(place.report, tracker)
