"""Train a classifier, for one label an image or several, on a frozen encoder."""

from contrastive.config.probe import ProbeConfig
from contrastive.console import say
from contrastive.pipeline.prepare import prepare_probe
from contrastive.pipeline.probe import fit_probe
from contrastive.probing.tasks.task import ProbeResult
from contrastive.reporting.wording import command_line


def probe(config: ProbeConfig) -> ProbeResult:
    """Fit a head, score it on the test images, and write a run folder with the classifier."""
    job = prepare_probe(config)
    with job.open_run() as run:
        _, scores = fit_probe(job, run, job.encoder)
    say(f"Classifier: {run.folder}", "Next: " + command_line("robustness", model=run.folder))
    return scores
