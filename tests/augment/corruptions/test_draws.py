import pytest
import torch

from augment.corruptions.draws import Draws


def test_uniform_and_normal_have_the_right_distributions(pictures):
    draws = Draws(pictures(4, 8, 8), "key")
    uniform, normal = draws.uniform(250, 200), draws.normal(250, 200)
    assert uniform.shape == normal.shape == (4, 250, 200)
    assert uniform.dtype == normal.dtype == torch.float32
    assert 0 <= uniform.min() <= uniform.max() < 1
    for values in (uniform, torch.special.ndtr(normal)):
        assert (values.flatten().sort().values - torch.linspace(0, 1, values.numel())).abs().max() < 0.005
    assert normal.std().item() == pytest.approx(1, abs=0.01)


def test_streams_are_uncorrelated_across_images_calls_and_keys():
    images = torch.zeros(2, 3, 4, 4, dtype=torch.uint8)
    images[1, 0, 0, 0] = 1
    draws = Draws(images, "a", 1)
    others = [Draws(images, "a", 2), Draws(images, "b", 1), Draws(images, "a1"), Draws(images.view(2, 3, 2, 8), "a", 1)]
    streams = torch.cat([source.uniform(20_000) for source in (draws, draws, *others)])
    assert (streams.corrcoef() - torch.eye(len(streams))).abs().max() < 0.03


def test_first_numbers_of_successive_calls_are_uncorrelated(pictures):
    draws = Draws(pictures(1, 4, 4))
    values = torch.cat([draws.uniform() for _ in range(5000)])
    assert values.mean().item() == pytest.approx(0.5, abs=0.02)
    assert torch.stack([values[1:], values[:-1]]).corrcoef()[0, 1].abs() < 0.05


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_stream_follows_its_image(pictures, dtype):
    images = pictures(5, 7, 9).to(dtype)
    together = Draws(images, "key", 3).normal(11)
    reordered = images.flip(0).contiguous(memory_format=torch.channels_last)
    assert torch.equal(Draws(reordered, "key", 3).normal(11), together.flip(0))
    assert torch.equal(Draws(images[2:3], "key", 3).normal(11), together[2:3])
    assert Draws(images[:0], "key", 3).normal(11).shape == (0, 11)
