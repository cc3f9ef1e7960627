import pytest
import torch

from augment.corruptions.beyond import BEYOND, occlude_attended, perturb


@pytest.mark.parametrize("name", BEYOND)
def test_change_grows_with_severity_and_ignores_the_batch(name, pictures):
    images = pictures(12, 32, 40)
    versions = [perturb(images, name, severity) for severity in range(1, 6)]
    changes = [(version.float() - images).abs().mean().item() for version in versions]
    assert changes[0] > 0 and changes == sorted(changes)
    assert torch.equal(versions[2][5:6], perturb(images[5:6], name, 3))


def test_severity_4_hides_a_16_px_square():
    images = torch.full((20, 3, 32, 32), 200, dtype=torch.uint8)
    images[:, 0, 0, 0] = torch.arange(20) + 201
    hidden = (perturb(images, "occlusion", 4) != images).any(dim=1)
    assert (hidden.sum(dim=(1, 2)) == 256).all() and len(hidden.unique(dim=0)) > 15


def test_attended_occlusion_covers_the_peak(pictures):
    images, maps = pictures(4, 32, 32), torch.zeros(4, 4, 4)
    maps[:, 3, 0] = 1
    hidden = (occlude_attended(images, maps, 4) != images).any(dim=1)
    assert hidden[:, 16:, :16].float().mean() > 0.99 and not hidden[:, :16].any() and not hidden[:, :, 16:].any()
