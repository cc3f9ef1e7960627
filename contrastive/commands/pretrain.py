"""Pre-train an encoder; where the data has labels, probe it and report on its robustness."""

from dataclasses import field

from pydantic import NonNegativeInt

from contrastive import hardware
from contrastive.commands.context import command_line
from contrastive.commands.probe import probe_stage
from contrastive.commands.training_config import TrainingConfig
from contrastive.commands.training_run import TrainingResult, TrainingRun
from contrastive.models.encoder import Encoder
from contrastive.settings import settings
from contrastive.training.losses import LossConfig
from contrastive.training.twins import TwinConfig, TwinObjective


@settings
class PretrainConfig(TrainingConfig):
    probe_views: NonNegativeInt = 0
    """Augmented views of each labelled image that the probe is fitted on, beside the image itself."""
    twin: TwinConfig = field(default_factory=TwinConfig)
    loss: LossConfig = field(default_factory=LossConfig)


def pretrain(config: PretrainConfig) -> TrainingResult:
    """Run the main job and write its run folder."""
    job = TrainingRun(config)

    def objective(chunk_size: int) -> TwinObjective:
        return TwinObjective(job.encoder, job.config.augment, config.twin, config.loss, chunk_size)

    with job.trained("Pre-training", objective, job.splits.pretrain):
        folder, say = job.run.folder, job.context.terminal.say
        say(f"Encoder: {folder}")
        if not job.evaluate:
            data = job.config.data if len(job.splits.train) else "FOLDER_OF_CLASS_FOLDERS"
            labels = {"labels": job.config.labels} if len(job.splits.train) and config.labels != "auto" else {}
            say("Next: " + command_line("probe", encoder=folder, data=data, **labels, out=folder))
            return TrainingResult(folder)
        with hardware.seeded(config.seed):
            untrained = Encoder(job.encoder.architecture)
        views = job.config.augment, config.probe_views
        return job.reported(probe_stage(job.context, job.run, job.tracker, job.images, job.splits, *views, untrained))
