"""Train an encoder and its classifier together on the labelled images, and report on their robustness."""

from contrastive.config.training import FinetuneConfig
from contrastive.console import say
from contrastive.pipeline.finetune import start_finetuning, store_the_better, with_stored_validation
from contrastive.pipeline.job import TrainingResult
from contrastive.pipeline.prepare import prepare
from contrastive.pipeline.report import report
from contrastive.pipeline.train import train


def finetune(config: FinetuneConfig) -> TrainingResult:
    """Train with labels, from scratch or from any encoder, and write a run folder with the classifier."""
    job = prepare(with_stored_validation(config))
    with job.open_run() as run:
        method, start = start_finetuning(job)
        encoder = train(job, run, method)
        classifier, scores = store_the_better(job, run, encoder, method, start)
        say(f"Classifier: {run.folder}")
        return TrainingResult(run.folder, scores, report(job, run, classifier, start) if config.evaluate else None)
