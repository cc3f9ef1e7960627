import shutil

import numpy as np
import pytest

import contrastive
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.run import Run

QUICK = ["--batch-size", 16, "--report.perturbations", "fog"]


def test_finetuning_from_scratch_gives_a_run_that_other_commands_take(labelled, tmp_path, run_cli):
    assert "Classifier: 48 labelled" in run_cli(
        "finetune", "--data", labelled, "--out", tmp_path, "--epochs", 12, "--no-validate", *QUICK
    )
    scores, images = Run(tmp_path).probe_scores(), load_images(find_images(labelled), 32)
    assert scores["accuracy"] > 0.8 and scores["validation_accuracy"] is None
    test = np.flatnonzero(images.source_splits == "test")
    predicted = contrastive.load_classifier(tmp_path)(images.read(test) / 255).argmax(dim=1).numpy()
    assert (predicted == images.labels[test]).mean() == pytest.approx(scores["accuracy"], abs=0.05)
    assert "All 23 test images" in run_cli("robustness", "--model", tmp_path, "--perturbations", "occlusion")


@pytest.mark.parametrize("more", ["random --chunk-size 4", "cutout", "guided --chunk-size 4"])
def test_finetuning_an_encoder_on_few_labels(more, finished, labelled, tmp_path, run_cli):
    flags = ["--label-count", 18, "--validate", "--no-evaluate", "--augment.erasure.method", *more.split()]
    run_cli("finetune", "--data", labelled, "--encoder", finished.folder, "--out", tmp_path, "--epochs", 3, *flags)
    scores, history = Run(tmp_path).probe_scores(), Run(tmp_path).provenance().seen
    assert scores["train_images"] == len(history.supervised) == 18 and scores["validation_accuracy"] is not None
    assert len(history.fitted) == 18 + scores["validation_images"] and not Run(tmp_path).report.exists()


def test_resuming_notices_a_changed_label(labelled, tmp_path, run_cli, refusal):
    data = shutil.copytree(labelled, tmp_path / "data")
    words = ["finetune", "--data", data, "--out", tmp_path / "run", "--epochs", 1, "--no-evaluate", "--resume"]
    run_cli(*words)
    (data / "train/down/0-000.png").rename(data / "train/plain/moved.png")
    assert "labels have changed" in refusal(*words)


def test_finetuning_needs_labels(tmp_path, write_images, refusal):
    write_images(tmp_path / "loose", 4)
    assert "no labels" in refusal("finetune", "--data", tmp_path / "loose", "--out", tmp_path / "run")
