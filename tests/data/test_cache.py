import os
import resource
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive import UserError
from contrastive.data import decode as decoding
from contrastive.data.images import load_images
from contrastive.data.input_spec import Scaling
from contrastive.data.readers.find import find_images


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "decoded"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded."""
    names, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda file, *more: names.append(file.name) or decode(file, *more))
    return names


def pixels(folder, size=40):
    images = load_images(find_images(folder), size)
    return dict(zip(images.names, images.read(np.arange(len(images.names))), strict=True))


def assert_true_to_the_files(folder):
    for name, cached in pixels(folder).items():
        assert (cached.numpy() == decoding.decode(folder / name, 40).pixels).all()


def test_only_the_user_can_enter_even_an_older_cache(entries, tmp_path, write_images):
    entries.mkdir(0o755, parents=True)
    write_images(tmp_path / "a", 2)
    pixels(tmp_path / "a")
    assert entries.stat().st_mode & 0o777 == 0o700


def test_a_changed_file_costs_one_decode_and_one_row(entries, decoded, tmp_path, write_images):
    write_images(tmp_path / "a", 6)
    (tmp_path / "a/broken.png").write_text("no picture")
    pixels(tmp_path / "a")
    (file,) = entries.glob("*/40.pixels")
    before = file.stat()
    Image.new("RGB", (32, 32), "red").save(tmp_path / "a/0-003.png")
    decoded.clear()
    pixels(tmp_path / "a")
    assert decoded == ["0-003.png"]
    assert (file.stat().st_ino, file.stat().st_size) == (before.st_ino, before.st_size + 3 * 40**2)
    assert_true_to_the_files(tmp_path / "a")


def test_old_versions_are_dropped_once_they_are_most(entries, tmp_path, write_images):
    write_images(tmp_path / "a", 3)
    (tmp_path / "a/0-0005 broken.png").write_text("no picture")
    for shade in range(12):
        Image.new("RGB", (32, 32), (20 * shade, 0, 0)).save(tmp_path / "a/0-000.png")
        assert_true_to_the_files(tmp_path / "a")
    assert next(entries.glob("*/40.pixels")).stat().st_size <= 2 * 4 * 3 * 40**2
    assert "broken.png" in " ".join(load_images(find_images(tmp_path / "a"), 40).notes)


def test_the_least_recently_used_entry_goes_first(entries, decoded, tmp_path, write_images, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE_GB", "0.0002")  # Two entries of ten images, but not three.
    for name in "abc":
        write_images(tmp_path / name, 10)
    (entries / "the user's own").mkdir(parents=True)
    for name in "abac":
        pixels(tmp_path / name)
    decoded.clear()
    pixels(tmp_path / "a"), pixels(tmp_path / "c")
    assert not decoded and len(list(entries.glob("*/index.npz"))) == 2 and (entries / "the user's own").exists()


def test_renaming_a_folder_does_not_grow_the_cache_for_ever(entries, tmp_path, write_images, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE_GB", "0.0002")
    write_images(folder := tmp_path / "a", 10)
    for name in "bcdefghi":
        pixels(folder := folder.rename(tmp_path / name))
    assert 0 < sum(file.stat().st_size for file in entries.parent.rglob("*") if file.is_file()) < 200_000


def test_an_entry_in_use_outlasts_the_limit(entries, tmp_path, write_images, monkeypatch):
    monkeypatch.setenv("CONTRASTIVE_CACHE_GB", "0")
    for name in "ab":
        write_images(tmp_path / name, 2)
    held = load_images(find_images(tmp_path / "a"), 40)
    pixels(tmp_path / "b")
    assert (held.decoded.folder / "index.npz").exists()


@pytest.mark.parametrize("name", ["index.npz", "40.pixels", "32.pixels", "near-copies.npz"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_made_again(name, share, entries, tmp_path, write_images):
    write_images(tmp_path / "a", 4)
    pixels(tmp_path / "a")
    (file,) = entries.glob(f"*/{name}")
    os.truncate(file, int(share * file.stat().st_size))
    assert_true_to_the_files(tmp_path / "a")


def test_a_full_disk_names_the_cache(entries, tmp_path, write_images):
    write_images(tmp_path / "a", 20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(UserError, match=f"could not write {entries}"):
            pixels(tmp_path / "a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_true_to_the_files(tmp_path / "a")


def test_one_process_of_several_decodes_with_the_whole_machine(tmp_path, write_images, monkeypatch):
    write_images(tmp_path / "a", 8)
    pools, pool = [], decoding.ThreadPoolExecutor
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr(decoding, "ThreadPoolExecutor", lambda threads: pools.append(threads) or pool(threads))
    pixels(tmp_path / "a")
    assert pools == [4 * torch.get_num_threads()]


def test_huge_images_are_decoded_one_at_a_time(tmp_path, write_images, monkeypatch):
    write_images(tmp_path / "a", 4, size=16)
    write_images(tmp_path / "a", 4, size=200, seed=1)
    expected, threads, to_rgb = pixels(shutil.copytree(tmp_path / "a", tmp_path / "b")), {}, decoding.to_rgb

    def watched(image, scaling):
        threads.setdefault(image.width, set()).add(threading.current_thread())
        return to_rgb(image, scaling)

    monkeypatch.setattr(decoding, "_PIXELS_AT_ONCE", 30_000)
    monkeypatch.setattr(decoding, "to_rgb", watched)
    block = decoding.decode_many(find_images(tmp_path / "a"), range(8), 40, Scaling(), threads=4)
    assert threads[200] == {threading.current_thread()} and threading.current_thread() not in threads[16]
    assert (block.pixels == torch.stack(list(expected.values())).numpy()).all()


@pytest.mark.parametrize("side", [40, 150, 700])
def test_a_jpeg_s_thumbnail_does_not_depend_on_the_size(side, tmp_path, write_images):
    write_images(tmp_path, 1, size=side)
    Image.open(tmp_path / "0-000.png").save(tmp_path / "a.jpg")
    expected = decoding.decode(tmp_path / "a.jpg", decoding.THUMBNAIL).pixels
    for size in (16, 32, 64, 224):
        assert (decoding.decode(tmp_path / "a.jpg", size, thumbnail=True).thumbnail == expected).all()
