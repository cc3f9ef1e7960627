import shutil

import pytest

from contrastive import UserError
from contrastive.data.readers.folders import read_folder


@pytest.fixture
def layout(tmp_path):
    def read(*names, labels="auto"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return {entry.name: (entry.label, entry.split) for entry in read_folder(tmp_path, labels).entries}

    return read


def test_splits_and_classes_in_any_case(layout):
    assert layout(
        "Training/cat/a.JPG", "Training/b.png", "valid/cat/c.png", "TEST/猫 x/d.png", "unlabelled/x/y/e.png"
    ) == {
        "Training/cat/a.JPG": ("cat", "train"),
        "Training/b.png": (None, "train"),
        "valid/cat/c.png": ("cat", "validation"),
        "TEST/猫 x/d.png": ("猫 x", "test"),
        "unlabelled/x/y/e.png": (None, "train"),
    }


def test_litter_is_neither_image_nor_class(layout):
    litter = ("cat/._a.png", ".DS_Store", "__MACOSX/cat/a.png", "cat/.ipynb_checkpoints/a.png", "cat/notes.txt")
    assert layout("cat/a.png", *litter) == {"cat/a.png": ("cat", "train")}


def test_nested_folders_are_unlabelled_unless_told(layout):
    names = ("2024/may/a.png", "2025/b.png")
    assert {label for label, _ in layout(*names).values()} == {None}
    assert {label for label, _ in layout(*names, labels="folders").values()} == {"2024", "2025"}


def test_an_unlabelled_folder_shows_that_its_neighbours_are_classes(layout):
    assert {label for label, _ in layout("cat/kittens/a.png", "dog/b.png", "Unlabeled images/c.png").values()} == {
        "cat",
        "dog",
        None,
    }


def test_a_class_named_like_a_split_is_never_guessed_at(layout):
    with pytest.raises(UserError, match="train/ could be a class or a split"):
        layout("car/a.png", "train/b.png")
    assert layout(labels="folders") == {"car/a.png": ("car", "train"), "train/b.png": ("train", "train")}


def test_test_images_with_no_class_are_mentioned(layout, tmp_path):
    assert layout("train/cat/a.png", "test/b.png")["test/b.png"] == (None, "test")
    assert read_folder(tmp_path).notes[0].endswith("nor scored: 1")


def test_a_wrapping_folder_does_not_leak_its_test_images(layout):
    assert layout("archive/train/cat/a.png", "archive/test/cat/b.png") == {
        "archive/train/cat/a.png": ("cat", "train"),
        "archive/test/cat/b.png": ("cat", "test"),
    }


def test_an_unknown_folder_beside_train_is_not_trained_on(layout, tmp_path):
    assert list(layout("train/cat/a.png", "extra/cat/b.png")) == ["train/cat/a.png"]
    assert "Left out extra/" in read_folder(tmp_path).notes[0]


def test_links_are_followed_but_not_in_circles(tmp_path, write_images):
    write_images(tmp_path / "elsewhere", 2)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "cat").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "data")
    assert [entry.label for entry in read_folder(tmp_path / "data").entries] == ["cat", "cat"]


def test_the_stamp_notices_every_change(tmp_path, write_images):
    write_images(tmp_path, 3)
    first, second, third = sorted(tmp_path.iterdir())
    stamps = [read_folder(tmp_path).versions.tobytes()]
    for change in (lambda: shutil.copy(first, second), third.unlink, lambda: shutil.copy(first, tmp_path / "new.png")):
        change()
        stamps.append(read_folder(tmp_path).versions.tobytes())
    assert len(set(stamps)) == 4 and read_folder(tmp_path).versions.tobytes() == stamps[-1]
