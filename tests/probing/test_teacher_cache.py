import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from augment import RandomCrop
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.loading import EncoderSource
from contrastive.probing import teacher_cache
from contrastive.probing.teacher_cache import Teacher, crop_boxes

SOME = np.arange(20)


@pytest.fixture
def teacher(labelled, accelerator, tmp_path, monkeypatch):
    """Makes teachers with an empty cache between them. `.encoded` counts the images that each has encoded."""
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))

    class Counting(Teacher):
        encoded, killed_at = 0, None

        def _encode(self, indices, crop):
            if self.encoded == self.killed_at:
                raise KeyboardInterrupt
            self.encoded += len(indices)
            return super()._encode(indices, crop)

    def make(data=labelled, seed=0, size=32):
        return Counting(EncoderSource("test_vit").load(size, seed), load_images(find_images(data), 32), accelerator)

    return make


def test_outputs_are_the_encoder_s_in_the_order_asked_for(teacher):
    made, order = teacher(), np.array([7, 3, 12, 3])
    made.outputs(SOME, 2)
    torch.testing.assert_close(
        made.features(order).float(), made.encoder(made.images.read(order) / 255), atol=5e-3, rtol=0
    )
    assert made.encoded == 40


def test_content_finds_the_cache_and_other_weights_or_sizes_do_not(teacher, labelled, tmp_path):
    first = teacher()
    first.outputs(np.arange(len(first.images.names)), 1)
    moved = teacher(shutil.copytree(labelled / "train/down", tmp_path / "moved"))
    others = [moved, teacher(seed=1), teacher(size=48)]
    for each in others:
        each.outputs(SOME[:5], 1)
    assert [each.encoded for each in others] == [0, 5, 5]


def test_a_kill_or_a_damaged_file_loses_only_that_file(teacher, monkeypatch):
    monkeypatch.setattr(teacher_cache, "_IMAGES_IN_A_FILE", 5)
    killed, again = teacher(), teacher()
    killed.batch_size, killed.killed_at = 5, 15
    with pytest.raises(KeyboardInterrupt):
        killed.outputs(SOME, 1)
    next(killed.folder.glob("*.npz")).write_bytes(b"PK")
    features = again.features(SOME).float()
    assert again.encoded == 10
    torch.testing.assert_close(features, again.encoder(again.images.read(SOME) / 255), atol=5e-3, rtol=0)


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=8), st.integers(0, 8))
def test_a_view_lies_within_the_teacher_s_crop_and_that_within_the_image(hashes, crop):
    outer = crop_boxes(np.array(hashes, np.uint64), crop)
    _, inner = RandomCrop((0.2, 1))(torch.zeros(len(outer), 3, 8, 8), 8, outer)
    assert (outer[:, :2].abs() + outer[:, 2:] <= 1 + 1e-6).all()
    assert ((inner[:, :2] - outer[:, :2]).abs() + inner[:, 2:].abs() <= outer[:, 2:] + 1e-6).all()
