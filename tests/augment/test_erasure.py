import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from augment import AttentionErasure


@given(st.floats(0.02, 0.4), st.floats(0.1, 0.5), st.integers(1, 12), st.sampled_from([1, 3, 8]), st.integers(0, 99))
def test_the_erased_share_of_attention_is_within_bounds(low, width, side, sharpness, seed):
    torch.manual_seed(seed)
    erasure, maps = AttentionErasure(p=1, share=(low, low + width)), torch.rand(64, side, side) ** sharpness
    scores, mask = erasure.scores(maps), erasure.choose(maps)
    share = (scores * mask).sum(dim=(1, 2))
    possible = (scores * (scores <= width)).sum(dim=(1, 2)) >= low
    assert (share[possible] >= low - 1e-5).all()
    assert (share <= low + width + 1e-5).all()
    assert not mask[~possible].any()


def test_erasure_lands_on_the_object_and_leaves_part_of_it():
    maps = torch.zeros(200, 8, 8)
    maps[:, 1:5, 4:8] = 1
    mask = AttentionErasure(p=1).choose(maps)
    on_object = mask[:, 1:5, 4:8].sum(dim=(1, 2))
    assert torch.equal(on_object, mask.sum(dim=(1, 2)))
    assert on_object.min() >= 2 and on_object.max() <= 6


def test_a_one_cell_object_is_never_wiped_out():
    maps = torch.zeros(50, 8, 8)
    maps[:, 3, 3] = 1
    assert not AttentionErasure(p=1).choose(maps).any()


def test_only_the_chosen_cells_change():
    images, erasure = torch.rand(16, 3, 24, 40), AttentionErasure(p=1)
    mask = erasure.choose(torch.rand(16, 3, 3))
    changed = (erasure.cover(images, mask) != images).any(dim=1)
    assert torch.equal(changed, mask.repeat_interleave(3, 1).repeat_interleave(5, 2))


def test_p_is_the_share_of_images_erased():
    torch.manual_seed(0)
    images = torch.rand(1000, 3, 8, 8)
    assert (AttentionErasure(p=0.3)(images) != images).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.05)


def test_maps_come_from_the_given_source():
    images = torch.zeros(32, 3, 16, 16)
    images[..., :8] = 0.37
    erased = AttentionErasure(lambda batch: batch[:, 0, ::2, ::2], p=1)(images)
    assert torch.equal(erased[..., 8:], images[..., 8:]) and not torch.equal(erased, images)
