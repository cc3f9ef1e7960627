"""Pre-train an encoder; where the data has labels, probe it and report on its robustness."""

from contrastive.config.training import PretrainConfig
from contrastive.console import say
from contrastive.pipeline.job import TrainingResult
from contrastive.pipeline.prepare import prepare
from contrastive.pipeline.probe import fit_probe, probe_starting_weights
from contrastive.pipeline.report import report
from contrastive.pipeline.train import build_method, train
from contrastive.reporting.wording import probe_command


def pretrain(config: PretrainConfig) -> TrainingResult:
    """Run the main job and write its run folder."""
    job = prepare(config)
    with job.open_run() as run:
        encoder = train(job, run, build_method(job))
        say(f"Encoder: {run.folder}")
        if not (job.has_labels and config.evaluate):
            say("Next: " + probe_command(job.config, run.folder, job.has_labels))
            return TrainingResult(run.folder)
        start = probe_starting_weights(job)
        classifier, scores = fit_probe(job, run, encoder, start)
        return TrainingResult(run.folder, scores, report(job, run, classifier, start))
