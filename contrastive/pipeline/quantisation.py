"""Quantising a run's ONNX file with its own training images, and measuring what that costs on its test images."""

import numpy as np

from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.common import DataConfig
from contrastive.config.defaults import resolve_augment
from contrastive.config.report import ReportConfig
from contrastive.data.splits import stratified_sample
from contrastive.errors import UserError
from contrastive.methods.method import probe_views
from contrastive.models.onnx_runtime import OnnxModel, quantised
from contrastive.pipeline.inputs import find_source, load_for
from contrastive.pipeline.test_sets import select_test_sets
from contrastive.probing.statistics import paired_gain
from contrastive.probing.tasks import task_of
from contrastive.reporting.wording import points, titled
from contrastive.robustness_eval.model import ModelUnderTest
from contrastive.robustness_eval.predictions import predict_suite
from contrastive.robustness_eval.side_by_side import mixed_suite
from contrastive.robustness_eval.suites import MIXED
from contrastive.run import Run

_CALIBRATION_IMAGES, _BATCH = 32, 8


class Quantiser:
    """Finds and checks the images of `data` first, so that a mistake shows before the slow export."""

    def __init__(self, run: Run, data: DataConfig) -> None:
        self.accelerator = hardware.start(data.hardware.exact())
        self.classifier, self.images = run.classifier(), load_for(run.architecture().input, find_source(data))
        seen, self.task = self.classifier.provenance.seen, task_of(self.classifier)
        trained = self.images.with_hashes(np.concatenate([seen.pretrained, seen.supervised, seen.fitted]))
        self.sets = select_test_sets(ReportConfig(), self.images, self.task, self.classifier.input, seen, None)
        self.train = np.setdiff1d(np.flatnonzero(trained), self.sets.splits.test)
        if not len(self.train):
            raise UserError(f"{self.images.name} has none of the run's training images, which --int8 calibrates on")

    def quantise(self, content: bytes) -> bytes:
        """Half of the calibration images are augmented, so that the ranges hold for perturbed images too."""
        chosen, size = stratified_sample(self.images, self.train, _CALIBRATION_IMAGES), self.images.size
        views = probe_views(resolve_augment(AugmentConfig(), size, from_hub=True)).to(self.accelerator.device)
        parts = np.resize(chosen, (_CALIBRATION_IMAGES // _BATCH, _BATCH))  # onnxruntime needs batches of one size.
        with hardware.seeded(0):
            batches = [
                self.images.inputs(part, self.accelerator.device, each) for part in parts for each in (None, views)
            ]
        return quantised(content, batches)

    def cost(self, exact: OnnxModel, int8: OnnxModel) -> list[str]:
        """Lines that compare the two on the same test images, clean and corrupted."""
        models = [ModelUnderTest("", each, self.accelerator, self.task, self.images.size) for each in (exact, int8)]
        mixed = mixed_suite(self.sets.sample)
        scores = {
            f"{len(self.sets.whole.indices):,} clean": [
                each.clean_scores.per_image for each in predict_suite(models, self.sets.whole)
            ],
            f"{mixed.sample_size:,} corrupted": [
                each.per_image_score([MIXED]).mean(axis=(0, 1)) for each in predict_suite(models, mixed)
            ],
        }
        lines = [
            f"{titled(self.task.measure)} on {name} test images: {before.mean():.1%} in float32, {after.mean():.1%} in "
            f"int8; {points(paired_gain(after, before))} points"
            for name, (before, after) in scores.items()
        ]
        return [*lines, "Each corrupted image is scored five times, under a standard corruption at each severity"]
