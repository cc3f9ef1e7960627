"""Pre-train an encoder; where the data has labels, probe it and report on its robustness."""

from dataclasses import field

from pydantic import NonNegativeInt

from contrastive.commands.probe_stage import HeadRecipe, ProbeStage
from contrastive.commands.training_config import TrainingConfig
from contrastive.commands.training_run import TrainingResult, TrainingRun
from contrastive.evaluation.multi_label import HeadKind
from contrastive.settings import settings
from contrastive.training.losses import LossConfig
from contrastive.training.twins import TwinConfig, TwinObjective


@settings
class PretrainConfig(TrainingConfig):
    probe_views: NonNegativeInt | None = None
    """Augmented views of each labelled image to fit the probe on as well. Default: one, up to 20,000 in all."""
    head: HeadKind | None = None
    """The probe's head, as for `probe`."""
    twin: TwinConfig = field(default_factory=TwinConfig)
    loss: LossConfig = field(default_factory=LossConfig)


def pretrain(config: PretrainConfig) -> TrainingResult:
    """Run the main job and write its run folder."""
    job = TrainingRun(config)
    recipe = HeadRecipe(config.probe_views, config.head, config.seed)
    stage = ProbeStage(job.context, job.images, job.splits, recipe) if job.evaluate else None

    def objective(chunk_size: int) -> TwinObjective:
        return TwinObjective(job.encoder, job.config.augment, config.twin, config.loss, chunk_size)

    with job.trained("Pre-training", objective, job.splits.pretrain):
        folder, say = job.run.folder, job.context.terminal.say
        say(f"Encoder: {folder}")
        if not stage:
            say("Next: " + config.probe_command(job.source, job.splits, job.run))
            return TrainingResult(folder)
        start = stage.probe_start(job.origin, job.starting_encoder, job.config.augment)
        return job.reported(stage.carry_out(job.run, job.tracker, job.config.augment, start), start)
