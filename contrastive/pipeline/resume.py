"""Making sure that a resumed run is the one that was stopped."""

from dataclasses import replace

import numpy as np
import xxhash

from contrastive.config.fields import as_plain, differences
from contrastive.config.training import EXECUTION_SETTINGS, TrainingConfig
from contrastive.data.input_spec import InputSpec
from contrastive.data.manifest import NO_LABEL, Manifest
from contrastive.data.splits import SeenImages, Splits
from contrastive.errors import UserError
from contrastive.run import Run

_FREE_TO_CHANGE = (*EXECUTION_SETTINGS, "data", "labels", "task", "evaluate", "probe_views", "head", "report")
"""The data is compared by content."""


def run_to_resume(config: TrainingConfig) -> Run | None:
    return Run(config.out) if config.resume and config.out and Run(config.out).has_checkpoint() else None


def check_same_run(run: Run, config: TrainingConfig, seen: SeenImages, labels: int) -> None:
    before, now = run.provenance().seen.pretrained, seen.pretrained
    if changes := differences(run.config(), as_plain(config), _FREE_TO_CHANGE):
        raise UserError(f"cannot resume {run.folder} with other settings: {changes}")
    if not np.array_equal(before, now):
        added, gone = len(np.setdiff1d(now, before)), len(np.setdiff1d(before, now))
        raise UserError(f"cannot resume {run.folder} with other data: {added} training images are new, {gone} are gone")
    if labels and (checkpoint := run.checkpoint()) and checkpoint["labels"] != labels:
        raise UserError(f"cannot resume {run.folder} with other data: the labels have changed")
    if config.evaluate and run.has_later_probe() and not config.overwrite:
        raise UserError(f"{run.folder} is finished and has been probed since; add --overwrite to probe it again")
    run.check_room_for_head(config.overwrite)


def label_digest(content_hashes: np.ndarray, targets: np.ndarray | None) -> int:
    """A number that changes when an image gets another label; 0 without labels."""
    if targets is None:
        return 0
    return xxhash.xxh32_intdigest(targets[np.lexsort((*np.atleast_2d(targets.T), content_hashes))].tobytes())


def stored_inputs(config: TrainingConfig, spec: InputSpec, seen: SeenImages) -> tuple[InputSpec, SeenImages]:
    """A resumed run keeps its scaling. One of format 1 keeps its test images, as its split cannot be drawn again."""
    if not (run := run_to_resume(config)):
        return spec, seen
    held_out = run.provenance().seen.held_out if run.format() == 1 else seen.held_out
    return replace(spec, scaling=run.architecture().input.scaling), seen._replace(held_out=held_out)


def training_images(config: TrainingConfig, images: Manifest, splits: Splits, supervised: bool) -> np.ndarray:
    """The images to train on. A resumed run of format 1 keeps those that are now known to be near duplicates."""
    if not (run := run_to_resume(config)) or run.format() > 1:
        return splits.train if supervised else splits.pretrain
    seen = run.provenance().seen
    trained = np.isin(images.content_hashes, seen.supervised if supervised else seen.pretrained)
    trained &= (images.source_splits == "train") & (splits.given | ~np.isin(images.content_hashes, seen.held_out))
    if supervised:
        return np.flatnonzero(trained & (images.labels != NO_LABEL))
    return np.union1d(splits.pretrain, np.flatnonzero(trained))
