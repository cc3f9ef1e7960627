import onnxruntime
import pytest
import timm
import torch

import contrastive
from contrastive.loading import EncoderSource

TINY = "test_vit"


@pytest.mark.parametrize(
    ("name", "size", "grid"), [(TINY, 48, 3), ("swin_tiny_patch4_window7_224", 64, 2), ("vit_tiny_r_s16_p8_224", 64, 2)]
)
@torch.no_grad()
def test_features_are_timm_s_with_its_own_normalisation(name, size, grid):
    encoder, images = contrastive.load_encoder(name, size), torch.rand(2, 3, size, size)
    plain = timm.create_model(name, num_classes=0, img_size=size).eval()
    plain.load_state_dict(encoder.backbone.state_dict())
    mean, std = (torch.tensor(plain.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    torch.testing.assert_close(encoder(images), plain((images - mean) / std), atol=1e-4, rtol=1e-4)
    maps = encoder.attention_map(images)
    assert maps.shape == (2, grid, grid) and maps.min() >= 0 and maps.amax(dim=(1, 2)).min() > 0


@pytest.mark.parametrize(("size", "grid"), [(32, 2), (80, 5), (50, 3)])
def test_a_vit_takes_sizes_that_it_was_not_built_for(size, grid):
    assert contrastive.load_encoder(TINY, 48).feature_map(torch.rand(1, 3, size, size)).shape[-2:] == (grid, grid)


@pytest.mark.parametrize("name", ["dinov2", "facebook/dinov2-small", "timm/vit_small_patch14_dinov2.lvd142m"])
def test_other_names_of_dinov2(name):
    source = EncoderSource(name)
    assert source.name == "timm:vit_small_patch14_dinov2.lvd142m"
    assert [source.default_size(native, torch.device("cpu")) for native in (32, 300)] == [112, 154]


def test_a_vit_goes_through_every_command(labelled, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, short = ("--data", labelled), ("--epochs", 1, "--batch-size", 16, "--report.perturbations")
    run_cli("pretrain", *data, "--encoder", TINY, "--image-size", 48, "--out", "a", *short, "attended_occlusion")
    run_cli("finetune", *data, "--encoder", "a", "--out", "b", *short, "fgsm")
    run_cli("probe", *data, "--encoder", "b", "--image-size", 32, "--out", "c")
    run_cli("embed", *data, "--encoder", "c", "--out", "features.npz")
    run_cli("preview", *data, "--encoder", "b")
    run_cli("export", "--model", "c", "--out", "c.onnx")
    images = torch.rand(3, 3, 32, 32)
    (logits,) = onnxruntime.InferenceSession("c.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.tensor(logits), contrastive.load_classifier("c")(images), atol=1e-3, rtol=1e-3)

    printed, scope = run_cli("export", "--model", "a", "--out", "a.safetensors"), {}
    exec("\n".join(line.strip() for line in printed.splitlines() if line.startswith("  ")), scope)
    torch.testing.assert_close(scope["model"].state_dict(), contrastive.load_encoder("a").backbone.state_dict())
