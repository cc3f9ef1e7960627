import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from contrastive import PretrainConfig, UserError
from contrastive.data.decode import decode, decode_many
from contrastive.data.images import load_images
from contrastive.data.manifest import NO_LABEL
from contrastive.data.readers.find import find_images


def everything(folder, size=32):
    images = load_images(find_images(folder), size)
    return images.read(np.arange(len(images.names)))


def test_copies_under_two_classes_are_mentioned(tmp_path, write_classes):
    assert not load_images(find_images(write_classes(tmp_path, 2)), 32).notes
    shutil.copy(tmp_path / "down" / "0-000.png", tmp_path / "plain" / "copy.png")
    assert "plain/copy.png" in load_images(find_images(tmp_path), 32).notes[0]


def test_images_are_decoded_once(tmp_path, write_images, monkeypatch):
    write_images(tmp_path, 5)
    first = everything(tmp_path)
    monkeypatch.setattr("contrastive.data.decode.decode", None)
    assert first.dtype == torch.uint8 and torch.equal(everything(tmp_path), first)
    assert len(list(tmp_path.iterdir())) == 5


def test_only_changed_and_added_files_are_decoded_again(tmp_path, write_images, monkeypatch):
    write_images(tmp_path / "a", 5)
    everything(tmp_path / "a")
    (tmp_path / "a" / "0-001.png").unlink()
    Image.new("RGB", (32, 32), "red").save(tmp_path / "a" / "0-002.png")
    Image.new("RGB", (32, 32), "blue").save(tmp_path / "a" / "0-0000.png")
    expected, decoded = everything(shutil.copytree(tmp_path / "a", tmp_path / "b")), []
    monkeypatch.setattr("contrastive.data.decode.decode", lambda f, *more: decoded.append(f.name) or decode(f, *more))
    assert torch.equal(everything(tmp_path / "a"), expected) and sorted(decoded) == ["0-0000.png", "0-002.png"]


def test_two_builds_at_once_give_the_same_pixels_and_leave_the_data_folder_alone(tmp_path, write_images):
    write_images(tmp_path, 300, size=16)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(everything, [tmp_path] * 2)
    assert torch.equal(first, second) and first.flatten(1).any(dim=1).all() and len(list(tmp_path.iterdir())) == 300


def test_an_interrupted_build_is_done_again(tmp_path, write_images, monkeypatch):
    write_images(tmp_path, 300, size=16)

    def first_block_only(source, indices, *arguments, **options):
        if indices[0]:
            raise KeyboardInterrupt
        return decode_many(source, indices, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("contrastive.data.cache.decode_many", first_block_only)
        load_images(find_images(tmp_path), 16)
    assert everything(tmp_path, 16).flatten(1).any(dim=1).sum() == 300


def test_without_room_on_disk_the_same_pixels_are_streamed(tmp_path, write_images, monkeypatch):
    write_images(tmp_path / "a", 5)
    expected = everything(shutil.copytree(tmp_path / "a", tmp_path / "b"), 48)
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert torch.equal(everything(tmp_path / "a", 48), expected)
    assert not list(tmp_path.glob("cache/**/*.pixels"))


def test_unreadable_files_are_named_and_skipped_until_they_are_most(tmp_path, write_images):
    write_images(tmp_path, 3)
    expected = everything(tmp_path)
    (tmp_path / "0-0000 cut.png").write_bytes((tmp_path / "0-000.png").read_bytes()[:200])
    (tmp_path / "gone.png").symlink_to("nowhere")
    assert torch.equal(everything(tmp_path), expected)
    notes = " ".join(load_images(find_images(tmp_path), 32).notes)
    assert "2 unreadable" in notes and "cut.png" in notes and "gone.png" in notes
    for name in "ab":
        (tmp_path / f"{name}.jpg").touch()
    with pytest.raises(UserError, match="4 of 7 files"):
        everything(tmp_path)


@pytest.mark.parametrize(("name", "kind"), [("cifar10", "CIFAR10"), ("cifar100", "CIFAR100")])
def test_cifar_by_name_through_torchvision(name, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    spec = getattr(torchvision.datasets, kind)
    folder = tmp_path / "downloads" / spec.base_folder
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    for file, _ in spec.train_list + spec.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": pixels, "labels": [1, 0]}))
    (folder / spec.meta["filename"]).write_bytes(pickle.dumps({spec.meta["key"]: ["plane", "car"]}))
    images = load_images(find_images(PretrainConfig(data=name).data), 32)
    assert [images.classes[label] for label in images.labels[-2:]] == ["car", "plane"]
    assert images.source_splits.tolist() == ["train"] * 2 * len(spec.train_list) + ["test"] * 2
    assert (images.read(np.arange(2)).flatten(1).numpy() == pixels).all()


def test_stl10_by_name_includes_its_unlabelled_images(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.STL10, "_check_integrity", lambda _: True)
    folder = tmp_path / "downloads" / "stl10_binary"
    folder.mkdir(parents=True)
    for part in ("train", "unlabeled", "test"):
        (folder / f"{part}_X.bin").write_bytes(bytes(3 * 96 * 96))
        (folder / f"{part}_y.bin").write_bytes(b"\x02")
    (folder / "class_names.txt").write_text("airplane\nbird\n")
    assert [entry[1:3] for entry in find_images("stl10").entries] == [
        ("bird", "train"),
        (None, "train"),
        ("bird", "test"),
    ]


def test_the_demo_is_mostly_unlabelled_and_keeps_test_digits_apart():
    images = load_images(find_images(None), 32)
    assert (images.labels == NO_LABEL).sum() == 8000 and (images.source_splits == "test").sum() == 500
    digits = [name.split("/")[2] for name in images.names if not name.startswith("unlabelled")]
    assert len(set(digits)) == len(digits) == 700


def test_a_folder_wins_over_a_name_only_if_it_holds_images(tmp_path, monkeypatch, write_images):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    assert len(find_images(PretrainConfig(data="demo").data).entries) == 8700
    write_images(tmp_path / "demo", 2)
    assert len(find_images("demo").entries) == 2 and len(find_images(None).entries) == 8700
