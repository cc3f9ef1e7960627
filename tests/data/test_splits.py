from itertools import islice
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive.data.batches import Batches
from contrastive.data.duplicates.groups import group_pairs, linked
from contrastive.data.images import load_images
from contrastive.data.manifest import Manifest
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, label_budget, scored_images, split, stratified_sample


def image_set(labels, content_hashes=None, parts=None, groups=(), near=()):
    count = len(labels)
    content_hashes = np.arange(count) if content_hashes is None else np.array(content_hashes)
    content_hashes = (content_hashes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    parts = np.array(parts or ["train"] * count)
    exact = [(n, m) for n in range(count) for m in np.flatnonzero(content_hashes[:n] == content_hashes[n])]
    pairs = np.array([*exact, *near], int).reshape(-1, 2)
    return Manifest(
        name="set",
        classes=list("abc"),
        names=[""] * count,
        labels=np.array(labels),
        targets=np.array(labels),
        source_splits=parts,
        content_hashes=content_hashes,
        pairs=pairs,
        duplicate_groups=linked(content_hashes, pairs),
        split_groups=linked(content_hashes, np.concatenate([pairs, group_pairs(list(groups))])),
    )


rows = st.tuples(st.integers(-1, 2), st.integers(0, 30), st.sampled_from(["train"] * 4 + ["validation", "test"]))


@given(st.lists(rows, min_size=1, max_size=60), st.booleans())
def test_no_test_image_or_copy_of_one_is_trained_on(rows, own_splits):
    labels, content_hashes, parts = map(list, zip(*rows, strict=True))
    images = image_set(labels, content_hashes, parts if own_splits else None)
    splits = split(images, SeenImages())
    used = np.concatenate([splits.pretrain, splits.train, splits.validation])
    assert not np.isin(images.content_hashes[splits.test], images.content_hashes[used]).any()
    assert (images.source_splits[splits.pretrain] == "train").all()
    assert (images.labels[np.concatenate([splits.train, splits.validation, splits.test])] >= 0).all()


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 60), st.sampled_from([None, *"pqrstuvw"])), min_size=1))
def test_groups_and_their_copies_stay_on_one_side_and_every_class_keeps_training_images(rows):
    labels, content_hashes, groups = map(list, zip(*rows, strict=True))
    images = image_set(labels, content_hashes, groups=groups)
    splits = split(images, SeenImages())
    fitted = np.setdiff1d(splits.train, splits.validation)
    for one, other in ((splits.test, splits.pretrain), (splits.validation, fitted)):
        assert not {groups[n] for n in one} & {groups[n] for n in other} - {None}
        assert not {content_hashes[n] for n in one} & {content_hashes[n] for n in other}
    assert set(images.labels[splits.test]) <= set(images.labels[fitted])


def test_a_made_split_is_stratified_seeded_and_blind_to_file_order():
    labels = [0] * 50 + [1] * 20 + [2] * 2
    images, backwards = image_set(labels), image_set(labels[::-1], np.arange(72)[::-1])
    test = split(images, SeenImages()).test
    assert np.bincount(images.labels[test]).tolist() == [10, 4, 1]
    assert set(images.content_hashes[test]) == set(backwards.content_hashes[split(backwards, SeenImages()).test])
    assert set(test) != set(split(images, SeenImages(), seed=1).test)


def test_held_out_images_stay_the_test_set_when_files_are_added():
    before, after = image_set([0, 1] * 20), image_set([0, 1] * 60)
    splits = split(before, SeenImages())
    history = SeenImages(fitted=before.content_hashes[splits.train], held_out=before.content_hashes[splits.test])
    assert (
        split(after, history, seed=5).test.tolist()
        == scored_images(after, history).test.tolist()
        == splits.test.tolist()
    )


def test_test_images_are_drawn_from_unseen_ones_where_possible():
    images = image_set([0, 1] * 25)
    assert split(images, SeenImages(pretrained=images.content_hashes[:40])).test.tolist() == list(range(40, 50))


def test_an_image_whose_label_the_encoder_saw_is_never_tested_on():
    images = image_set([0, 1] * 5, parts=["train"] * 6 + ["test"] * 4)
    history = SeenImages(supervised=images.content_hashes[6:8])
    assert split(images, history).test.tolist() == scored_images(images, history).test.tolist() == [8, 9]


def test_a_label_budget_leaves_no_class_out():
    images = image_set([0] * 900 + [1] * 99 + [2])
    assert np.bincount(images.labels[label_budget(images, np.arange(1000), 10)]).tolist() == [9, 1, 1]


def test_copies_in_a_test_folder_are_dropped_and_counted():
    images = image_set([0, 1, 0, 1, 0], [0, 1, 0, 3, 4], ["train", "train", "test", "test", "test"])
    splits, scored = split(images, SeenImages()), scored_images(images, SeenImages())
    assert splits.test.tolist() == scored.test.tolist() == [3, 4]
    assert splits.left_out.tolist() == scored.left_out.tolist() == [2]


def test_the_sample_keeps_class_proportions():
    images = image_set([0] * 700 + [1] * 200 + [2] * 100)
    sample = stratified_sample(images, np.arange(1000), 100)
    assert np.bincount(images.labels[sample]).tolist() == [70, 20, 10] and len(set(sample)) == 100


@given(st.integers(0, 12), st.sampled_from([1, 2]))
def test_batches_resume_anywhere_and_share_out_evenly(step, processes):
    def take(first, count, rank=0, processes=1):
        images = SimpleNamespace(size=16, read=torch.as_tensor)
        batches = Batches(images, np.arange(23), 4, seed=3, rank=rank, processes=processes)
        return torch.stack([pixels for pixels, _ in islice(batches.from_step(first, torch.device("cpu")), count)])

    whole = take(0, 20)
    assert len(whole[:5].unique()) == 20 and not torch.equal(whole[:5], whole[5:10])
    for rank in range(processes):
        assert torch.equal(take(step, 8, rank, processes), whole[step : step + 8, rank::processes])


def test_a_folder_of_nothing_but_held_out_images_is_split_afresh(labelled):
    images = load_images(find_images(labelled / "test"), 16)
    splits = split(images, SeenImages(held_out=images.content_hashes))
    assert len(splits.test) == 4 and len(splits.train) == 19


@given(st.lists(rows, min_size=2, max_size=60), st.lists(st.tuples(st.integers(0), st.integers(0))), st.booleans())
def test_no_chain_of_near_copies_crosses_a_split(rows, links, own_splits):
    labels, content_hashes, parts = map(list, zip(*rows, strict=True))
    near = [(first % len(rows), second % len(rows)) for first, second in links]
    images = image_set(labels, content_hashes, parts if own_splits else None, near=near)
    splits, groups = split(images, SeenImages()), images.duplicate_groups
    assert all(groups[first] == groups[second] for first, second in near)
    assert not np.isin(groups[splits.test], groups[np.concatenate([splits.train, splits.validation])]).any()
    assert not np.isin(groups[splits.pretrain], groups[np.concatenate([splits.test, splits.left_out])]).any()
    assert not np.isin(groups[splits.validation], groups[np.setdiff1d(splits.train, splits.validation)]).any()
    assert len({(groups[n], labels[n]) for n in splits.test}) == len(splits.test)
