import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import torchvision

import contrastive
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images


def rows(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def probed(encoder, size, data, out):
    contrastive.probe(contrastive.ProbeConfig(encoder=encoder, image_size=size, data=data, out=out))
    return out


def test_predictions_are_the_classifier_s_in_any_block_size(finished, labelled, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr("contrastive.probing.features.inference_batch", lambda *_: 10)
    run_cli("predict", "--model", finished.folder, "--data", labelled, "--out", tmp_path / "a.csv")
    images, classifier = load_images(find_images(labelled), 32), contrastive.load_classifier(finished.folder)
    confidence, best = classifier(images.read(np.arange(71)) / 255).detach().softmax(dim=1).max(dim=1)
    written = rows(tmp_path / "a.csv")
    assert list(written[0]) == ["path", "label", "confidence"] and [row["path"] for row in written] == images.names
    assert [row["label"] for row in written] == [classifier.classes[number] for number in best]
    assert [float(row["confidence"]) for row in written] == pytest.approx(confidence.tolist(), abs=1e-4)


def test_any_folder_streams_without_a_cache_into_a_safe_csv(finished, labelled, tmp_path, run_cli, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))
    data, names = tmp_path / "data", ["=1+1.png", "@猫, b.png", "other/a.png", "train/a.png"]
    for name in names:
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(labelled / "test/down/1-000.png", data / name)
    (data / "broken.jpg").touch()
    assert "broken.jpg" in run_cli("predict", "--model", finished.folder, "--data", data, "--out", tmp_path / "a.csv")
    assert [row["path"] for row in rows(tmp_path / "a.csv")] == ["'=1+1.png", "'@猫, b.png", *names[2:]]
    assert "broken.jpg" in run_cli("embed", "--encoder", finished.folder, "--data", data, "--out", tmp_path / "a.npz")
    arrays = np.load(tmp_path / "a.npz")
    assert arrays["paths"].tolist() == names and arrays["features"].shape == (4, 2752)
    assert not (tmp_path / "cache").exists()
    with pytest.raises(contrastive.UserError, match="--overwrite"):
        contrastive.embed(contrastive.EmbedConfig(encoder="small", data=data, out=tmp_path / "a.npz"))
    assert {entry.name for entry in find_images(data, tmp_path / "a.csv").entries if entry.label} == set(names)


def test_two_processes_predict_each_image_once(finished, labelled, tmp_path, launch, run_cli):
    data = tmp_path / "data"
    for copy in "abcd":
        shutil.copytree(labelled, data / copy)
    words = ["predict", "--model", finished.folder, "--data", data, "--out"]
    launch("-m", "--", "contrastive", *words, tmp_path / "two.csv")
    run_cli(*words, tmp_path / "one.csv")
    one, two = ([(row["path"], row["label"]) for row in rows(tmp_path / name)] for name in ("one.csv", "two.csv"))
    assert one == two and len(one) == 284


def test_no_file_is_replaced_unasked(finished, labelled, tmp_path, refusal, run_cli):
    (tmp_path / "labels.csv").write_text("mine")
    words = ["predict", "--model", finished.folder, "--data", labelled / "test/down/1-000.png", "--out"]
    assert "--overwrite" in refusal(*words, tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"
    assert "1 image:" in run_cli(*words, tmp_path / "labels.csv", "--overwrite")
    own = finished.folder / "encoder.safetensors"
    assert "own files" in refusal("export", "--model", finished.folder, "--out", own, "--overwrite")


@pytest.mark.parametrize("encoder", ["small", "resnet18"])
def test_onnxruntime_matches_at_any_batch_size(encoder, finished, labelled, tmp_path, run_cli):
    run = finished.folder if encoder == "small" else probed(encoder, 72, labelled, tmp_path / "run")
    run_cli("export", "--model", run, "--out", tmp_path / "a.onnx")
    session, classifier = onnxruntime.InferenceSession(tmp_path / "a.onnx"), contrastive.load_classifier(run)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classifier.classes
    assert b".py" not in (tmp_path / "a.onnx").read_bytes()[:20_000]
    for count in (1, 23):
        images = load_images(find_images(labelled), classifier.image_size).read(np.arange(count)) / 255
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        np.testing.assert_allclose(logits, classifier(images).detach(), atol=1e-4, rtol=0)


def test_the_small_backbone_loads_by_the_printed_lines(finished, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, scope = run_cli("export", "--model", finished.folder, "--out", "a.safetensors"), {}
    exec("\n".join(line.strip() for line in printed.splitlines() if line.startswith("  ")), scope)
    expected = contrastive.load_encoder(finished.folder).backbone
    torch.testing.assert_close(scope["model"].state_dict(), expected.state_dict())


@pytest.mark.parametrize(("name", "size"), [("resnet18", 72), ("resnet18", 32), ("mobilenetv3_small_050", 32)])
def test_the_backbone_loads_strictly_by_the_printed_lines(name, size, labelled, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = probed(name, size, labelled, tmp_path / "run")
    printed = run_cli("export", "--model", run, "--out", "a.safetensors")
    scope = {}
    exec("\n".join(line.strip() for line in printed.splitlines() if line.startswith("  ")), scope)
    backbone, images = contrastive.load_encoder(run).backbone, torch.rand(2, 3, size, size)
    features = scope["model"].eval().forward_features((images - backbone.mean) / backbone.std)
    torch.testing.assert_close(features, backbone(images)[0], atol=1e-4, rtol=1e-4)
    if name == "resnet18":
        plain = torchvision.models.resnet18()
        plain.fc = torch.nn.Identity()
        plain.load_state_dict(safetensors.torch.load_file("a.safetensors"), strict=True)


def test_predicting_needs_data_unless_the_model_is_the_demo_s(finished, tmp_path, refusal):
    assert "--data is required" in refusal("predict", "--model", finished.folder, "--out", tmp_path / "a.csv")
