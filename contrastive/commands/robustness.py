"""Score a classifier on perturbed test sets and write a report."""

from dataclasses import field, replace

from torch import nn

from contrastive import hardware
from contrastive.config.common import DataConfig, WandbConfig
from contrastive.config.defaults import resolve_data
from contrastive.config.fields import UserPath, as_plain, settings
from contrastive.config.report import ReportConfig
from contrastive.console import say
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, load_images
from contrastive.data.readers.rgbd import with_extra_channels
from contrastive.errors import UserError
from contrastive.pipeline.inputs import find_source, load_for, with_data_of
from contrastive.pipeline.report import write_report
from contrastive.pipeline.test_sets import select_test_sets
from contrastive.probing.tasks import task_of
from contrastive.reporting.tracking import Tracker
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.run import Run, StoredClassifier, choose_run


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
    accelerator = hardware.start(config.hardware if model is None else config.hardware.exact())
    run = Run(config.model) if config.model else None
    name, module = (run.name, run.classifier()) if run else (type(model).__name__, model)
    config = with_data_of(run, config) if run and config.data is None else config
    source, tracker = find_source(config), Tracker(config.wandb)
    size = getattr(module, "image_size", None) or config.image_size or native_size(source)
    tested = ModelUnderTest(name, module, accelerator, task_of(module, source.classes), size)
    images = load_for(tested.input, with_extra_channels(source, tested.input))
    known = _training_images(config, module) if isinstance(module, StoredClassifier) else None
    sets = select_test_sets(config, images, tested.task, tested.input, tested.provenance.seen, known)
    place = choose_run(config.out or config.model, f"{source.name}-report")
    with place.lock(), tracker.open(place.folder, as_plain(resolve_data(config, source.origin))):
        return write_report(config, sets, {"model": tested}, run, place.report, tracker)


def _training_images(config: RobustnessConfig, model: StoredClassifier) -> ImageSet | None:
    try:
        source = find_source(with_data_of(Run(model.folder), replace(config, task="auto")))
        return load_images(with_extra_channels(source, model.input), model.image_size, model.input.scaling)
    except (UserError, OSError) as error:
        say(f"Only exact duplicates of training images can be left out, since {error}")
        return None
