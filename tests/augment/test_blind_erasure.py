import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from augment import Cutout, RandomErasing


@given(st.integers(0, 1000), st.floats(0.05, 0.5))
def test_random_erasing_hides_one_rectangle_of_the_asked_area(seed, low):
    torch.manual_seed(seed)
    masks = RandomErasing(p=1, area=(low, low + 0.1)).choose(torch.rand(20, 3, 3))
    assert torch.equal(masks, masks.any(dim=1, keepdim=True) & masks.any(dim=2, keepdim=True))
    assert ((masks.float().mean(dim=(1, 2)) - low - 0.05).abs() < 0.1).all()


def test_cutout_is_a_grey_square_that_may_overhang():
    torch.manual_seed(0)
    erased = Cutout(p=1, area=(0.2, 0.3))(torch.zeros(500, 3, 32, 32))
    areas = (erased[:, 0] > 0).sum(dim=(1, 2))
    assert erased.unique().tolist() == [0, 0.5] and areas.max() == 256 and 64 <= areas.min() < 128


@pytest.mark.parametrize("kind", [RandomErasing, Cutout])
def test_the_baselines_erase_as_often_as_asked_whatever_the_maps(kind):
    masks = []
    for maps in (torch.ones(1000, 4, 4), torch.rand(1000, 4, 4)):
        torch.manual_seed(0)
        masks.append(kind(p=0.3).choose(maps))
    assert torch.equal(*masks) and masks[0].flatten(1).any(dim=1).float().mean() == pytest.approx(0.3, abs=0.05)
