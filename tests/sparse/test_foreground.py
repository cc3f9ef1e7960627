import torch

from contrastive.sparse.channels import channels
from contrastive.sparse.foreground import find_foreground


def test_the_foreground_is_found_under_uneven_light_and_specks_are_not():
    images = torch.linspace(0.4, 0.5, 48).expand(1, 3, 48, 48).clone()
    images[:, 0, 14:32, 14:32], images[..., 5, 40] = 0.9, 1
    smooth, mask = find_foreground(images)
    assert mask[..., 15:31, 15:31].all() and mask.sum() < 1.6 * 18**2 and smooth[0, 1, 5, 40] < 0.5


def test_normals_follow_the_slope_and_not_the_holes_or_the_unit():
    depth = (900 * torch.linspace(0, 0.25 * 31 / 32, 32).exp()).expand(1, 1, 32, 32).clone()
    whole = channels(torch.zeros(1, 3, 32, 32), depth)["normals"]
    torch.testing.assert_close(whole[0, :, 9, 9], torch.tensor([0.5**0.5, 0, 0.5**0.5]), atol=1e-3, rtol=0)
    depth[..., 9, 9] = 0
    torch.testing.assert_close(channels(torch.zeros(1, 3, 32, 32), depth / 1000)["normals"], whole, atol=1e-3, rtol=0)
