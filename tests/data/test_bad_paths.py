import errno
import os
import sys

import pytest

from contrastive import UserError
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_every_image, find_images

LATIN = os.fsdecode(b"caf\xe9")
any_bytes = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse names that are not Unicode")


@any_bytes
def test_a_class_that_is_not_utf8_is_named_with_escapes(tmp_path, write_images):
    write_images(tmp_path / "dog", 1)
    write_images(tmp_path / "other", 1)
    (tmp_path / "other").rename(tmp_path / LATIN)
    with pytest.raises(UserError, match=r"caf\\xe9/ names a class, but the name is not UTF-8"):
        find_images(tmp_path)
    assert len(find_images(tmp_path, "none").entries) == len(find_every_image(tmp_path).entries) == 2


@any_bytes
def test_other_names_need_not_be_utf8(tmp_path):
    for name in (f"train/cat/{LATIN}.png", f"{LATIN}/a.png"):
        (tmp_path / LATIN / name).parent.mkdir(parents=True)
        (tmp_path / LATIN / name).touch()
    source = find_images(tmp_path / LATIN)
    assert source.fetch(0).exists() and source.name == r"caf\xe9" and r"Left out caf\xe9/" in source.notes[0]


def test_links_to_themselves_are_skipped_and_named(tmp_path, write_classes):
    write_classes(tmp_path, 2)
    for name in ("down/loop.png", "loop"):
        (tmp_path / name).symlink_to(tmp_path / name)
    images = load_images(find_images(tmp_path), 16)
    assert len(images.names) == 6 and images.notes[0].endswith("such as loop")
    assert any("down/loop.png" in note for note in images.notes)


def test_a_link_to_a_folder_above_the_data_is_not_followed(tmp_path, write_images):
    write_images(tmp_path / "data/cat", 1)
    write_images(tmp_path / "private", 1)
    (tmp_path / "data/up").symlink_to("..")
    assert [entry.name for entry in find_images(tmp_path / "data").entries] == ["cat/0-000.png"]


def test_data_or_labels_that_link_to_themselves(tmp_path):
    (loop := tmp_path / "loop.csv").symlink_to("loop.csv")
    with pytest.raises(UserError, match="is a link that leads nowhere, or to itself"):
        find_images(loop)
    with pytest.raises(UserError, match=r"cannot read .*loop\.csv"):
        find_images(tmp_path, loop)


def test_an_unreadable_folder_is_named(tmp_path, write_classes, monkeypatch):
    write_classes(tmp_path, 1)
    (tmp_path / "lost+found").mkdir()
    scandir, locked = os.scandir, {"lost+found"}

    def guarded(folder):  # No mode keeps root out.
        if str(folder).endswith(tuple(locked)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    assert len(find_images(tmp_path).entries) == 3
    locked.add("down")
    with pytest.raises(UserError, match=r"cannot read the folder .*down: Permission denied"):
        find_images(tmp_path)
