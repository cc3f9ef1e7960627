import pytest
import timm
import torch

import contrastive
from contrastive.config.defaults import default_image_size
from contrastive.loading import EncoderSource
from contrastive.models.attention import AttentionPooling, SelfAttention


@pytest.mark.parametrize(
    ("name", "size", "width", "side"),
    [
        ("small", 32, 2752, 4),
        ("small", 224, 2752, 7),
        ("resnet18", 32, 512, 4),
        ("resnet50", 96, 2048, 3),
        ("mobilenetv3_small_050", 32, 288, 2),
    ],
)
def test_the_encoder_interface(name, size, width, side):
    encoder, images = contrastive.load_encoder(name, size), torch.rand(2, 3, size, size)
    assert not encoder.training and encoder.image_size == size
    features, maps = encoder(images), encoder.attention_map(images)
    assert features.shape == (2, width) and maps.shape == (2, side, side) and maps.min() >= 0
    features.sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters() if parameter.requires_grad)


def test_attention_starts_as_the_identity_and_can_learn_to_mix_positions():
    block, positions = SelfAttention(64), torch.randn(2, 9, 64, requires_grad=True)
    assert torch.equal(block(positions), positions)
    torch.nn.init.normal_(block.out.weight)
    block(positions)[0, 0].sum().backward()
    assert positions.grad[0].abs().sum(dim=1).min() > 0 and not positions.grad[1].any()


def test_attention_pooling_is_a_softmax_weighted_sum():
    pooling, positions = AttentionPooling(8), torch.randn(1, 5, 8)
    torch.testing.assert_close(pooling(positions), positions.mean(dim=1))
    torch.nn.init.normal_(pooling.score.weight)
    scores = [(pooling.score.weight @ pooling.hidden(position).tanh()).exp() for position in positions[0]]
    expected = sum(score * position for score, position in zip(scores, positions[0], strict=True)) / sum(scores)
    torch.testing.assert_close(pooling(positions)[0], expected)


def test_hub_weights_keep_their_stem_size_and_features(monkeypatch):
    plain, asked = timm.create_model("resnet18.a1_in1k", num_classes=0).eval(), []
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **_: asked.append((name, pretrained)) or plain)
    monkeypatch.setattr("huggingface_hub.file_exists", lambda *_: True)
    source, images = EncoderSource("timm:resnet18.a1_in1k"), torch.rand(2, 3, 64, 64)
    sizes = [default_image_size(32, torch.device("cpu"), source.trained_size(), trains) for trains in (False, True)]
    assert sizes == [224, 128]
    mean, std = (torch.tensor(plain.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = plain((images - mean) / std)
    torch.testing.assert_close(source.load(64)(images), expected, atol=1e-4, rtol=1e-4)
    assert asked == [("resnet18.a1_in1k", True)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet19", "unknown encoder"),
        ("microsoft/resnet-50", "try timm:resnet50"),
        ("google/vit-base-patch16-224", "try timm:vit_base_patch16_224"),
        ("timm:resnet18.nope", "no weights"),
        ("runs/none", "does not exist"),
    ],
)
def test_a_wrong_encoder_is_named(name, cause):
    with pytest.raises(contrastive.UserError, match=cause):
        contrastive.load_encoder(name)
