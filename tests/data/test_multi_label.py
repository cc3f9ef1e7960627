import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrastive import UserError
from contrastive.data.images import find_images, load_images
from contrastive.data.source import Tags
from contrastive.data.splits import History, split
from contrastive.data.tag_cells import join_list, split_lists

EXPECTED = [Tags(("cat", "hot dog")), Tags(("cat",)), Tags(("hot dog",)), None]


@pytest.fixture
def table(tmp_path, write_images):
    write_images(tmp_path, 9)

    def write(header, *cells):
        lines = [f"path,{header}", *(f"0-{number:03}.png,{cell}" for number, cell in enumerate(cells))]
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        return find_images(tmp_path / "labels.csv")

    return write


@pytest.mark.parametrize(
    "lines",
    [
        ["labels", "cat;hot dog", "cat", "hot dog", ""],
        ["label", '"hot  dog, cat,"', "cat", "hot dog", "unlabelled"],
        ["Tags", "cat | hot dog | cat", "cat", "hot dog", ""],
        ["labels", "\"['cat', 'hot dog']\"", "['cat']", '"[""hot dog""]"', ""],
        ["labels", "['cat' 'hot dog']", "['cat']", "['hot dog']", ""],
        ["labels", "['cat' 'hot dog']", "{'cat'}", "hot dog", ""],
        ["cat,hot dog", "1,1", "1,0", "0,1", ","],
        ["hot dog,note,cat", "TRUE,nice,TRUE", "FALSE,,TRUE", "1.00E+00,,0.0", ""],
        ["cat,hot dog", "x,x", "x", ",X", ","],
    ],
)
def test_lists_and_columns_give_the_same_labels(lines, table):
    source = table(*lines)
    assert [each and Tags(tuple(sorted(each.present))) for each in (e.tags for e in source.entries)] == EXPECTED
    assert source.classes == ["cat", "hot dog"]


@pytest.mark.parametrize(
    ("lines", "classes"),
    [
        (["label", '"tench, Tinca tinca"', '"goldfish, Carassius"'], ["goldfish, Carassius", "tench, Tinca tinca"]),
        (["labels", "dog", "hot dog"], ["dog", "hot dog"]),
        (["class", "a;b", "a;c"], ["a;b", "a;c"]),
        (["cat,dog", "1,0", "0,1"], ["cat", "dog"]),
    ],
)
def test_one_label_for_each_image_gives_classes(lines, classes, table):
    source = table(*lines)
    assert source.classes == classes and not source.tag_names


def test_spaces_part_tags_and_an_empty_list_is_not_a_missing_one(table):
    tags = [entry.tags for entry in table("tags", "haze road", "road", "[]", "").entries]
    assert tags == [Tags(("haze", "road")), Tags(("road",)), Tags(()), None]


@given(
    st.lists(
        st.text("ab ,;|'\"[](){}1\\é", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=4, unique=True
    )
)
def test_written_lists_read_back(names):
    lists = [names, names[:1], []]
    assert split_lists([join_list(each, names) for each in lists], "label", "") == lists


@pytest.mark.parametrize("show", [str, repr])
@pytest.mark.parametrize("kind", [list, tuple, set, np.array, lambda names: list(np.array(names))])
@pytest.mark.parametrize("names", [["cat", "hot dog", "it's (a), b"], [3, 7, 12]])
def test_collections_read_back_as_python_prints_them(names, kind, show):
    lists = [names, names[:1], names[1:], []]
    found = split_lists([show(kind(each)) for each in lists], "label", "")
    assert list(map(set, found)) == [set(map(str, each)) for each in lists]


def test_an_empty_cell_among_zeros_is_not_known(table):
    assert load_images(table("cat,dog", "1,", "0,0", ","), 16).targets.tolist() == [[1, -1], [0, 0], [-1, -1]]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["labels", "a b", "a", "b"], "spaces between them"),
        (["labels", "cat;dog", "Cat", "dog"], "cat .line 2. and Cat .line 3."),
        (["cat,dog", "1,1", "0,1", "l,0"], "line 4, has l under cat"),
        (["cat,dog", "1,-1", "-1,1"], "has -1 under cat"),
        (["cat,Cat", "1,1", "0,1"], "two columns called"),
    ],
)
def test_doubtful_labels_are_refused(lines, cause, table):
    with pytest.raises(UserError, match=cause):
        table(*lines)


def test_voc_leaves_difficult_entries_out(tmp_path, write_images):
    root = tmp_path / "VOCdevkit/VOC2007"
    write_images(root / "JPEGImages", 5)
    (lists := root / "ImageSets/Main").mkdir(parents=True)
    (lists / "train.txt").write_text("0-000\n")
    for name, marks in {"dog": (1, -1, 0, 1), "tv_set": (-1, 1, 1, -1)}.items():
        lines = [f"0-00{number} {mark:2}\r\n" for number, mark in enumerate(marks)]
        (lists / f"{name}_trainval.txt").write_text("".join(lines[:3]))
        (lists / f"{name}_val.txt").write_text(lines[2])
        (lists / f"{name}_test.txt").write_text(lines[3])
    images = load_images(find_images(tmp_path), 16)
    assert images.classes == ["dog", "tv_set"] and images.targets.tolist() == [[1, 0], [0, 1], [-1, 1], [1, 0]]
    assert images.parts.tolist() == ["train", "train", "validation", "test"] and "Left out 1" in images.notes[0]
    assert load_images(find_images(root, "none"), 16).targets is None
    (lists / "dog_test.txt").write_text("0-003 yes")
    with pytest.raises(UserError, match=r"dog_test.txt, line 1"):
        find_images(root)


def test_a_split_keeps_a_rare_label_on_both_sides(table):
    images = load_images(table("labels", *["cat"] * 7, *["cat;yak"] * 2), 16)
    splits = split(images, History())
    assert images.classes_of(splits.train)["yak"] == images.classes_of(splits.test)["yak"] == 1
    assert np.array_equal(images.targets_among(["yak", "emu"], np.array([8])), [[1, -1]])


def test_a_row_follows_its_group_into_test_beside_a_folder(tmp_path, table):
    table("label,split,group", "a,test,p", "a,,p", "b,train,q")
    assert [entry.part for entry in find_images(tmp_path, tmp_path / "labels.csv").entries[:3]] == [
        "test",
        "test",
        "train",
    ]
