import pytest

from contrastive import UserError
from contrastive.data.readers.find import find_images

TEST_LAST = ["train", "train", "test"]


@pytest.fixture
def table(tmp_path):
    def read(titles, *cells, labels=("label", "a", "b", "a"), folders=("", "", "")):
        paths = [f"{folder}{number}.png" for number, folder in enumerate(folders)]
        for path in paths:
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).touch()
        rows = zip(["path", *paths], labels, [titles, *cells], strict=True)
        (tmp_path / "labels.csv").write_text("\n".join(map(",".join, rows)))
        return find_images(tmp_path / "labels.csv")

    return read


def parts(source):
    return [entry.split for entry in sorted(source.entries, key=lambda entry: entry.name[-5:])]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        *(([title, "train", "Train", "test"], TEST_LAST) for title in ("set", "Subset", "partition", "xyz", "group")),
        (["set", "", "", "holdout"], TEST_LAST),
        (["Usage", "Training", "PublicTest", "PrivateTest"], ["train", "test", "test"]),
        (["split", "train2017", "dev", "eval"], ["train", "validation", "test"]),
        (["is_test", "0", "FALSE", "1"], TEST_LAST),
        (["holdout", "", "", "x"], TEST_LAST),
        (["is_training_image", "1", "1", "0"], TEST_LAST),
        (["isVal,in test set", "0,0", "1,0", "0,1"], ["train", "validation", "test"]),
    ],
)
def test_splits_under_any_title(lines, expected, table):
    source = table(*lines)
    assert parts(source) == expected and not any(entry.group for entry in source.entries)
    assert not any("not used" in note for note in source.notes)


@pytest.mark.parametrize(
    "lines",
    [
        ["set", "kitchen", "train", "garden"],
        ["set", "1", "2", "3"],
        ["status", "valid", "invalid", "valid"],
        ["valid", "1", "0", "1"],
        ["object", "test tube", "train station", "freight train"],
        ["test,split", "1,", "0,", "1,"],
    ],
)
def test_other_columns_are_not_splits(lines, table):
    source = table(*lines)
    assert parts(source) == ["train"] * 3 and source.notes[0].startswith("Columns not used")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["set", "train", "tset", "test"], "line 3, has the split tset under set"),
        (["one,two", "train,test", "test,train", "train,train"], r"several columns of splits \(one, two\)"),
        (["is_valid", "True", "False", "False"], "is_valid .* may mark a split"),
        (["test", "1", "0", "0"], "may mark a split"),
        (["note", "", "", "test"], "may mark a split"),
        (["partition", "0", "1", "2"], "may mark a split"),
        (["is_train,is_test", "1,0", "1,1", "0,1"], "line 3, does not name one split"),
    ],
)
def test_doubtful_splits_are_refused(lines, cause, table):
    with pytest.raises(UserError, match=cause):
        table(*lines)


def test_a_train_is_a_label_and_a_flag_is_not(table):
    source = table("is_test", "0", "0", "1", labels=("bus,train", "1,0", "0,1", "1,1"))
    assert source.classes == ["bus", "train"] and parts(source) == TEST_LAST
    with pytest.raises(UserError, match=r"is_train .* may mark a split"):
        table("is_train", "0", "0", "1", labels=("is_bus,is_car", "1,0", "0,1", "1,1"))


def test_with_no_column_the_folders_give_the_splits(table):
    folders = ("training_set/", "training_set/", "test_set/")
    assert parts(table("note", "", "", "", folders=folders)) == TEST_LAST
    assert parts(table("split", "test", "train", "train", folders=folders)) == TEST_LAST[::-1]
