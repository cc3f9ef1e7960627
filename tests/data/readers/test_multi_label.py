import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrastive import UserError
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.readers.label_cells import join_list, split_lists
from contrastive.data.readers.source import Tags
from contrastive.data.readers.table import read_rows
from contrastive.data.splits import SeenImages, split
from contrastive.probing.tasks import class_counts
from contrastive.probing.tasks.multi_label import MultiLabel

EXPECTED = [Tags(("cat", "hot dog")), Tags(("cat",)), Tags(("hot dog",)), None]


@pytest.fixture
def table(tmp_path, write_images):
    write_images(tmp_path, 9)

    def write(header, *cells, task="auto"):
        lines = [f"path,{header}", *(f"0-{number:03}.png,{cell}" for number, cell in enumerate(cells))]
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        return find_images(tmp_path / "labels.csv", task=task)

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
        (["cat,dog,notes", "1,0,", "0,1,"], ["cat", "dog"]),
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
        (["labels", "a b", "a", "b"], "“a b” .* --task single or --task multi"),
        (["labels", "cat;dog", "Cat", "dog"], "cat .line 2. and Cat .line 3."),
        (["cat,dog", "1,1", "0,1", "l,0"], "line 4, has l under cat"),
        (["cat,dog", "1,-1", "-1,1"], "has -1 under cat"),
        (["labels", "cat;dog", '"bird, fish"'], "“bird, fish” .* could be one label or several"),
        (["labels", '"cat;hot\ndog"', "cat"], "could be one label or several"),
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
    assert images.source_splits.tolist() == ["train", "train", "validation", "test"] and "Left out 1" in images.notes[0]
    assert load_images(find_images(root, "none"), 16).targets.tolist() == [-1] * 4
    (lists / "dog_test.txt").write_text("0-003 yes")
    with pytest.raises(UserError, match=r"dog_test.txt, line 1"):
        find_images(root)


def test_a_split_keeps_a_rare_label_on_both_sides(table):
    images = load_images(table("labels", *["cat"] * 6, "[]", *["cat;yak"] * 2), 16)
    splits = split(images, SeenImages())
    assert (
        class_counts(images.targets[splits.train], images.classes)["yak"]
        == class_counts(images.targets[splits.test], images.classes)["yak"]
        == 1
    )
    assert np.array_equal(MultiLabel(["yak", "emu"]).targets(images, np.array([8])), [[1, -1]])


def test_a_row_follows_its_group_into_test_beside_a_folder(tmp_path, table):
    table("label,split,group", "a,test,p", "a,,p", "b,train,q")
    assert [entry.split for entry in find_images(tmp_path, tmp_path / "labels.csv").entries[:3]] == [
        "test",
        "test",
        "train",
    ]


def present(source):
    return [entry.tags and entry.tags.present for entry in source.entries]


@pytest.mark.parametrize(
    ("cells", "first_class", "first_labels"),
    [
        (['"Oak, red"', '"Oak, white"', '"Maple, red"'], "Oak, red", ("Oak", "red")),
        (['"Oak, red"', "Oak", "Maple"], "Oak, red", ("Oak", "red")),
        (["Oak; red", "Oak; white", "Maple; red"], "Oak; red", ("Oak", "red")),
        (["cat|dog", "bird"], "cat|dog", ("cat", "dog")),
        (['"cat\ndog"', "cat", "dog"], "cat dog", ("cat", "dog")),
        (["haze road", "haze", "road"], "haze road", ("haze", "road")),
    ],
)
def test_cells_that_could_be_names_or_lists_need_the_task(cells, first_class, first_labels, table):
    with pytest.raises(UserError, match="could be one class or several labels; add --task single or --task multi"):
        table("label", *cells)
    single = table("label", *cells, task="single")
    assert single.entries[0].label == first_class and len(single.classes) == len(cells) and not single.tag_names
    assert present(table("label", *cells, task="multi"))[0] == first_labels


def test_a_line_break_within_a_known_name_is_a_space(table):
    assert table("label", "red oak", '"red\noak"', "oak").classes == ["oak", "red oak"]
    assert table("tags", "haze road", '"haze\nroad"', "haze", "road").classes == ["haze", "road"]


@pytest.mark.parametrize(
    ("lines", "first"),
    [
        (["labels", "dog; person", "person", "[]", ""], ("dog", "person")),
        (["labels", '"cat;\nhot\ndog"', "hot dog", "cat"], ("cat", "hot dog")),
        (["labels", "a;b", "b;c", "c;a"], ("a", "b")),
        (["label", "dog|person", "person", "cat"], ("dog", "person")),
        (["labels", '"Oak, red; Elm"', "Elm", '"Oak, white"'], ("Elm", "Oak, red")),
        (["labels", '"cat, dog"', "cat; bird", "dog"], ("cat", "dog")),
    ],
)
def test_clear_lists_need_no_task(lines, first, table):
    assert present(table(*lines))[0] == first


NAMES = ["Oak, red", "Oak, white", "Oak", "red", "red oak", "oak", "hot dog", "hot", "dog"]


@given(st.lists(st.sampled_from(NAMES), min_size=2, unique_by=str.casefold), st.data())
def test_predictions_need_no_task(tmp_path_factory, names, data):
    def read_back(more_titles, cells):
        with (file := tmp_path_factory.mktemp("said") / "said.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([["path", "label", "confidence", *more_titles], *(["a", c, 1] for c in cells)])
        return [set(row.tags.present) if row.tags else {row.label} for row in read_rows(file).rows]

    assert read_back([], names) == [{name} for name in names]
    lists = data.draw(st.lists(st.lists(st.sampled_from(names), unique=True), min_size=1))
    cells = [join_list(each, names) for each in lists]
    assert read_back([f"p({name})" for name in names], cells) == list(map(set, lists))


def test_the_task_overrules_the_form(table, labelled):
    for lines in (["class", "hot dog", "cat"], ["label", "hot dog", "cat"], ["hot dog,cat", "1,0", "0,1"]):
        assert present(table(*lines, task="multi")) == [("hot dog",), ("cat",)]
    assert present(table("class", "a;b", "c", task="multi")) == [("a", "b"), ("c",)]
    assert find_images(labelled, task="multi").tag_names == ("across", "down", "plain")
    for lines in (["tags", "hot dog", "cat"], ["hot dog,cat", "1,", "0,1"], ["label", "['hot dog']", "['cat']"]):
        assert [entry.label for entry in table(*lines, task="single").entries] == ["hot dog", "cat"]


@pytest.mark.parametrize("lines", [["cat,dog", "0,1", "1,1"], ["label", "['dog']", "['cat' 'dog']"]])
def test_several_labels_are_not_one_class(lines, table):
    with pytest.raises(UserError, match=r"--task single needs one label for each image, but 0-001\.png has cat, dog"):
        table(*lines, task="single")


def test_a_column_with_only_positives_is_left_out(table):
    source = table("well,a,b", "1,1,0", ",0,1", "1,1,1", "1,,")
    assert load_images(source, 16).targets.tolist() == [[1, 0], [0, 1], [1, 1], [-1, -1]]
    assert "lack them: well. An empty cell means not known; write 0" in source.notes[-1]


def test_a_label_that_every_training_image_has_is_left_out(table):
    source = table("labels,split", "pet;cat,train", "pet;dog,train", "cat,test")
    assert present(source) == [("cat",), ("dog",), ("cat",)] and source.notes[-1].endswith("lack them: pet")
    with pytest.raises(UserError, match="no label to learn"):
        table("labels", "a;b", "b;a")


def test_a_voc_label_with_no_negatives_is_left_out(tmp_path, write_images):
    write_images(tmp_path / "JPEGImages", 2)
    (lists := tmp_path / "ImageSets/Main").mkdir(parents=True)
    for name, marks in {"cat": (1, -1), "dog": (-1, 1), "pet": (1, 0)}.items():
        (lists / f"{name}_train.txt").write_text("".join(f"0-00{n} {mark}\n" for n, mark in enumerate(marks)))
    assert find_images(tmp_path).classes == ["cat", "dog"]
