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
    erased = mask.flatten(1).any(dim=1)
    assert ((share[erased] >= low - 1e-5) & (share[erased] <= low + width + 1e-5)).all()
    assert torch.equal(mask, mask.any(dim=1, keepdim=True) & mask.any(dim=2, keepdim=True))


def test_erasure_lands_on_the_object_and_leaves_part_of_it():
    torch.manual_seed(0)
    maps = torch.zeros(200, 32, 32)
    maps[:, 4:20, 16:] = 1
    hidden = (AttentionErasure(p=1, share=(0.2, 0.4)).choose(maps) * maps).sum(dim=(1, 2)) / 256
    assert ((hidden >= 0.2) & (hidden <= 0.4)).float().mean() > 0.98 and hidden.max() <= 0.4


def test_a_one_cell_object_is_never_wiped_out():
    maps = torch.zeros(50, 32, 32)
    maps[:, 3, 3] = 1
    assert not AttentionErasure(p=1).choose(maps).any()


def test_only_the_chosen_cells_change():
    images, erasure = torch.rand(16, 3, 32, 64), AttentionErasure(p=1)
    mask = erasure.choose(torch.rand(16, 3, 3))
    changed = (erasure.cover(images, mask) != images).any(dim=1)
    assert torch.equal(changed, mask.repeat_interleave(2, 2))


def test_p_is_the_share_of_images_erased():
    torch.manual_seed(0)
    images = torch.rand(1000, 3, 8, 8)
    assert (AttentionErasure(p=0.3)(images) != images).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.05)


def test_maps_come_from_the_given_source():
    images = torch.zeros(32, 3, 16, 16)
    images[..., :8] = 0.37
    erased = AttentionErasure(lambda batch: batch[:, 0, ::2, ::2], p=1)(images)
    changed = (erased != images).any(dim=1)
    assert torch.equal(changed[..., :8].flatten(1).any(dim=1), changed.flatten(1).any(dim=1)) and changed.any()
