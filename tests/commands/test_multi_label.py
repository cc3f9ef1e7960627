import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import contrastive
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.probing.tasks.multi_label import MultiLabel
from contrastive.run import Run

NAMES = ["=down", "across", "label_1", "label_2"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    from transformers import BertConfig, BertModel, BertTokenizer

    folder, words = tmp_path_factory.mktemp("bert"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "down", "across"]
    BertModel(BertConfig(vocab_size=7, hidden_size=24, num_hidden_layers=1, intermediate_size=8)).save_pretrained(
        folder
    )
    (folder / "vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """Pictures with stripes down, across, both or neither. One label is noise, and no image has the last."""
    root, random = tmp_path_factory.mktemp("tagged"), np.random.default_rng(0)
    lines = ["path," + ",".join(NAMES)]
    for number, (down, across, other) in enumerate(random.integers(2, size=(80, 3))):
        wave = 45 * np.sin(np.arange(32) + random.uniform(0, 6))
        blotches = np.asarray(Image.fromarray(random.integers(100, 156, (4, 4, 3), np.uint8)).resize((32, 32)))
        pixels = blotches + down * wave[None, :, None] + across * wave[:, None, None] + random.normal(0, 9, (32, 32, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"{number}.png")
        lines.append(f"{number}.png,{down},{across},{other},0")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def runs(tagged, bert, tmp_path_factory):
    """A run for each head. Their language model is gone by the time that they are used."""
    root = tmp_path_factory.mktemp("heads")
    graph = {"language_model": str(shutil.copytree(bert, root / "bert"))}
    for head in ("linear", "gat", "gcn"):
        contrastive.probe(
            contrastive.ProbeConfig(encoder="small", data=tagged, out=root / head, head=head, graph=graph)
        )
    shutil.rmtree(root / "bert")
    return root


@pytest.mark.parametrize("head", ["linear", "gat", "gcn"])
def test_every_head_learns_the_labels_that_can_be_seen(head, runs):
    scores = Run(runs / head).probe_scores()
    assert scores["classes"] == NAMES[:3] and scores["head"] == head
    assert all(scores["per_class"][name]["average_precision"] > 0.95 for name in NAMES[:2])
    assert scores["mean_average_precision"] == pytest.approx(
        np.mean([s["average_precision"] for s in scores["per_class"].values()])
    )
    assert (runs / head / "label_graph.png").exists() == (head != "linear")


def test_the_learnt_coefficients_are_asymmetric(runs):
    stored = np.load(runs / "gat/label_graph.npz")
    coefficients, both_ways = stored["coefficients"], (stored["graph"] == stored["graph"].T) & (stored["graph"] > 0)
    assert stored["names"].shape == (3, 24)
    assert abs(coefficients - coefficients.transpose(0, 2, 1))[:, both_ways].max() > 1e-3


def test_reports_and_comparisons_use_the_map(runs, tmp_path, run_cli):
    for head in ("linear", "gat"):
        assert "Clean mAP" in run_cli("robustness", "--model", runs / head, "--perturbations", "gaussian_noise", "fgsm")
    report = Run(runs / "gat").report
    assert report.summary()["clean_accuracy"] == pytest.approx(
        Run(runs / "gat").probe_scores()["mean_average_precision"], abs=0.02
    )
    assert report.summary()["accuracy"]["fgsm"][-1] < report.summary()["clean_accuracy"] - 0.05
    assert "mAP by perturbation" in report.page.read_text("utf-8")
    assert "(mAP)" in run_cli("compare", runs / "linear", runs / "gat", "--out", tmp_path / "both.html")


def test_predictions_match_the_export_and_can_be_read_back_as_labels(runs, tagged, tmp_path, run_cli):
    run_cli("predict", "--model", runs / "gat", "--data", tagged.parent, "--out", tmp_path / "said.csv")
    run_cli("export", "--model", runs / "gat", "--out", tmp_path / "model.onnx")
    rows = list(csv.DictReader((tmp_path / "said.csv").open()))
    images = load_images(find_images(tagged.parent, tmp_path / "said.csv"), 32)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities = (
        torch.tensor(session.run(None, {"images": (images.read(np.arange(80)) / 255).numpy()})[0]).sigmoid().numpy()
    )
    assert probabilities == pytest.approx(
        np.array([[float(row[f"p({name})"]) for name in NAMES[:3]] for row in rows]), abs=1e-3
    )
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert np.array_equal(MultiLabel(NAMES[:2]).targets(images, np.arange(80)), (probabilities > thresholds)[:, :2])
    assert not any(row["label"].startswith("=") for row in rows)


def test_a_map_gives_no_label_to_an_image_that_has_none(tagged, tmp_path, run_cli):
    run_cli("embed", "--encoder", "small", "--data", tagged, "--reduce", "pca", "--out", tmp_path / "map.npz")
    assert np.array_equal(
        np.load(tmp_path / "map.npz")["labels"] != "", load_images(find_images(tagged), 32).targets.any(axis=1)
    )


def test_odd_labels_are_mentioned(tagged, bert, tmp_path, run_cli):
    said = run_cli("probe", "--encoder", "small", "--data", tagged, "--out", tmp_path, "--graph.language-model", bert)
    assert "no training image has them: label_2" in said and "probe (linear)" in said and "only to --head gat" in said


def test_the_default_head_needs_no_language_model(tagged, tmp_path, run_cli, refusal, monkeypatch):
    monkeypatch.setattr("contrastive.label_graph.names.find_spec", lambda name: None)
    said = run_cli("pretrain", "--data", tagged, "--out", tmp_path, "--epochs", 1, "--report.perturbations", "fog")
    assert "probe (linear)" in said and "mAP of the starting weights" in said
    assert "[bert]" in refusal("probe", "--encoder", "small", "--data", tagged, "--head", "gat")


def test_finetuning_learns_several_labels_and_resumes(tagged, tmp_path, run_cli, stop_at):
    words = [
        "finetune",
        "--data",
        tagged,
        "--epochs",
        6,
        "--batch-size",
        16,
        "--no-validate",
        "--out",
        tmp_path / "run",
    ]
    stop_at(3, *words)
    assert "Clean mAP" in run_cli(*words, "--resume", "--report.perturbations", "fog")
    scores, classifier = Run(tmp_path / "run").probe_scores(), contrastive.load_classifier(tmp_path / "run")
    assert not scores["kept_start"] and scores["penalty"] is None and len(classifier.thresholds) == 3
    assert all(scores["per_class"][name]["average_precision"] > 0.9 for name in NAMES[:2])
    run_cli("preview", "--encoder", tmp_path / "run", "--data", tagged, "--out", tmp_path / "views.png")


def test_finetuning_starts_from_the_multi_label_probe_and_is_calibrated(runs, tagged, tmp_path, run_cli):
    flags = ["--epochs", 1, "--optimizer.rate", 1e-9, "--optimizer.frozen-norms", "--no-evaluate"]
    run_cli("finetune", "--data", tagged, "--encoder", runs / "linear", "--out", tmp_path, *flags)
    scores = Run(tmp_path).probe_scores()
    assert all(scores["per_class"][name]["f1"] > 0.8 for name in NAMES[:2])
    assert scores["validation_mean_average_precision"] > 0.7


def test_one_label_and_several_are_not_mixed_up(tagged, labelled, finished, tmp_path, refusal):
    assert "needs multi-label data" in refusal("probe", "--encoder", "small", "--data", labelled, "--head", "gcn")
    assert "several labels" in refusal("robustness", "--model", finished.folder, "--data", tagged, "--out", tmp_path)
