"""Score a classifier on perturbed test sets and write a report."""

from dataclasses import field, replace
from functools import cache

from torch import nn

from contrastive.commands.context import Context, DataCommandConfig
from contrastive.commands.report_config import ReportConfig
from contrastive.commands.report_inputs import ModelFacts, ReportInputs
from contrastive.commands.report_plan import Candidate, ReportPlan
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, load_images
from contrastive.data.rgbd import with_depth
from contrastive.errors import UserError
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.subject import Subject
from contrastive.reporting.tracking import WandbConfig
from contrastive.run import Run, StoredClassifier
from contrastive.scaling import Scaling
from contrastive.settings import UserPath, settings


@settings
class RobustnessConfig(ReportConfig, DataCommandConfig):
    model: UserPath | None = None
    """The run folder with the classifier."""
    out: UserPath | None = None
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
        config = _with_data_of(run, config) if config.data is None else config
        source, architecture = config.source(), run.architecture()
    else:
        source, architecture = config.source(), None
        classes = list(getattr(model, "classes", source.classes))
        size = getattr(model, "image_size", None) or config.image_size or native_size(source)
        candidate = Candidate(type(model).__name__, Subject(model, classes, size, context.accelerator))
        if isinstance(model, StoredClassifier):
            architecture, run = model.encoder.architecture, Run(model.folder)
            candidate = replace(candidate, provenance=model.provenance, encoder=architecture.backbone)
    subject = candidate.subject
    facts = ModelFacts(
        subject.classes, subject.multi_label, subject.image_size, candidate.provenance.history, Scaling()
    )
    if architecture:
        facts = replace(facts, scaling=architecture.scaling, depth=architecture.depth)
        facts = replace(facts, training_images=cache(lambda: _training_images(context, run, config, facts)))
    plan = ReportPlan(context, config, ReportInputs(context, config, facts, source), candidate)
    with (
        context.holding(config.out or config.model, f"{source.name}-report") as place,
        context.tracking(config.wandb, place.folder, config.pinned(source)) as tracker,
    ):
        return plan.carry_out(place.report, tracker)


def _with_data_of(run: Run, config: RobustnessConfig) -> RobustnessConfig:
    with run.stored_config(latest=True) as stored:
        task = stored["task"] if config.task == "auto" else config.task
        return replace(config, data=stored["data"], labels=stored["labels"], task=task)


def _training_images(context: Context, run: Run, config: RobustnessConfig, model: ModelFacts) -> ImageSet | None:
    """The run's own data. A run stores only hashes, which do not show that another folder holds near copies."""
    try:
        source = with_depth(_with_data_of(run, replace(config, task="auto")).source(), model.depth)
        with context.terminal.progress("Decoding the training images") as advance:
            return load_images(source, model.image_size, advance, model.scaling)
    except (UserError, OSError) as error:
        context.terminal.say(f"Only exact copies of training images can be left out, since {error}")
        return None
