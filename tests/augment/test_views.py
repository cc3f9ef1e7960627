import pytest
import torch
from kornia.augmentation import AugmentationSequential, RandomHorizontalFlip
from kornia.color import rgb_to_grayscale

from augment import AttentionErasure, ColorLoss, GaussianNoise, RandomCrop, TwinViews

OFF = {"p": 0, "fade": 0, "gray": 0, "drop_channel": 0}


def test_erasure_follows_the_crop_and_the_flip():
    torch.manual_seed(0)
    images = torch.zeros(256, 3, 64, 64)
    images[:, :, 20:44, 8:30] = 1
    views = TwinViews(RandomCrop((0.7, 1)), ColorLoss(**OFF), AttentionErasure(p=1), GaussianNoise(p=0))
    anchor = views.anchor(images, 32)
    state = torch.get_rng_state()
    partner = views.partner(images, anchor, anchor.images[:, 0])
    torch.set_rng_state(state)
    whole = views.partner(images, anchor, anchor.images[:, 0], erase=False)

    assert not whole.erased.any() and partner.erased.flatten(1).any(1).float().mean() > 0.9
    on_object = whole.images[:, 0] > 0.5
    hidden = (partner.erased & on_object).sum(dim=(1, 2)) / on_object.sum(dim=(1, 2))
    mirrored = anchor.boxes[:, 2] * partner.boxes[:, 2] < 0
    for chosen in (mirrored, ~mirrored):
        assert ((hidden > 0.1) & (hidden < 0.45))[chosen].float().mean() > 0.9


@pytest.mark.parametrize("module", [ColorLoss(p=1), GaussianNoise(p=1), AttentionErasure(p=1)], ids=type)
def test_identical_images_get_their_own_parameters(module):
    torch.manual_seed(0)
    images = torch.rand(1, 3, 16, 16).repeat(16, 1, 1, 1)
    before = images.clone()
    views = module(images)
    assert len(views.unique(dim=0)) > 6
    assert torch.equal(images, before) and views.min() >= 0 and views.max() <= 1


def test_the_three_fit_into_a_kornia_pipeline():
    pipeline = AugmentationSequential(
        RandomHorizontalFlip(p=1), ColorLoss(**OFF | {"gray": 1}), AttentionErasure(p=0), GaussianNoise(p=0)
    )
    images = torch.rand(4, 3, 16, 16)
    torch.testing.assert_close(
        pipeline(images), rgb_to_grayscale(images.flip(3)).expand(-1, 3, -1, -1), atol=1e-3, rtol=0
    )


def test_each_kind_of_color_loss():
    images = torch.rand(64, 3, 8, 8) * 0.9 + 0.1
    torch.testing.assert_close(ColorLoss(**OFF)(images), images, atol=1e-3, rtol=0)
    dropped = ColorLoss(**OFF | {"drop_channel": 1})(images).amax(dim=(2, 3)) == 0
    assert (dropped.sum(dim=1) == 1).all() and dropped.any(dim=0).all()
    kept = ColorLoss(**OFF | {"fade": 1})(images).std(dim=1).mean(dim=(1, 2)) / images.std(dim=1).mean(dim=(1, 2))
    assert kept.min() < 0.2 < 0.8 < kept.max() < 1.01


def test_noise_strength_varies_within_its_bounds():
    torch.manual_seed(0)
    std = GaussianNoise(p=1, std=(0.02, 0.1))(torch.full((200, 3, 32, 32), 0.5)).std(dim=(1, 2, 3))
    assert 0.018 < std.min() < 0.03 and 0.09 < std.max() < 0.105


def test_views_are_made_in_fp32_under_autocast():
    views, images = TwinViews(RandomCrop(), ColorLoss(), AttentionErasure(), GaussianNoise()), torch.rand(8, 3, 32, 32)
    made = []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=mixed):
            made.append(views.partner(images, views.anchor(images, 24), images[:, 0, :3, :3]).images)
    assert torch.equal(*made)
