"""Score a classifier on perturbed test sets and write a report."""

from dataclasses import field, replace
from functools import cache, partial

from torch import nn

from contrastive.config.data import DataConfig
from contrastive.config.defaults import resolve_data
from contrastive.config.fields import UserPath, as_plain, settings
from contrastive.config.report import ReportConfig
from contrastive.config.runtime import WandbConfig
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, load_images
from contrastive.data.input_spec import InputSpec
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.errors import UserError
from contrastive.pipeline.inputs import find_source
from contrastive.pipeline.report import Models, write_report
from contrastive.pipeline.runtime import Runtime
from contrastive.pipeline.test_sets import select_test_sets
from contrastive.probing.tasks import task_of
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.run import Run, StoredClassifier


@settings
class RobustnessConfig(ReportConfig, DataConfig):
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
    runtime = Runtime(config.hardware if model is None else config.hardware.exact(), config.wandb)
    run = Run(config.model) if config.model else None
    module = run.classifier() if run else model
    config = _with_data_of(run, config) if run and config.data is None else config
    source, encoder = find_source(config), None
    if isinstance(module, StoredClassifier):
        name, encoder = run.name if run else type(module).__name__, module.encoder.architecture.backbone
        tested = ModelUnderTest.of(name, module, runtime.accelerator, module.provenance)
    else:
        assert module is not None
        spec = InputSpec(image_size=getattr(module, "image_size", None) or config.image_size or native_size(source))
        tested = ModelUnderTest(
            type(module).__name__, module, task_of(module, source.classes), spec, runtime.accelerator
        )
    history, training_images = tested.provenance.history, cache(partial(_training_images, runtime, config, module))
    sets = select_test_sets(runtime, config, source, tested.task, tested.input, history, training_images)
    place = runtime.choose_run(config.out or config.model, f"{source.name}-report")
    with runtime.lock_run(place), runtime.tracker.open(place.folder, as_plain(resolve_data(config, source.origin))):
        return write_report(runtime, config, sets, Models(tested, run, encoder), place.report)


def _with_data_of(run: Run, config: RobustnessConfig) -> RobustnessConfig:
    with run.stored_config(latest=True) as stored:
        task = stored["task"] if config.task == "auto" else config.task
        return replace(config, data=stored["data"], labels=stored["labels"], task=task)


def _training_images(runtime: Runtime, config: RobustnessConfig, model: nn.Module) -> ImageSet | None:
    if not isinstance(model, StoredClassifier):
        return None
    try:
        source = find_source(_with_data_of(Run(model.folder), replace(config, task="auto")))
        with runtime.progress("Decoding the training images") as advance:
            return load_images(with_extra_channels(source, model.input), model.image_size, advance, model.input.scaling)
    except (UserError, OSError) as error:
        runtime.say(f"Only exact copies of training images can be left out, since {error}")
        return None
