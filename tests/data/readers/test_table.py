import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import contrastive
from contrastive import UserError
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.readers.table import read_rows
from contrastive.run import Run

EXPECTED = [("My pics/0-000.png", "café"), ("My pics/0-001.png", "dog"), ("My pics/0-002.png", None)]
CLEAN = "path,label\nMy pics/0-000.png,café\nMy pics/0-001.png,dog\nMy pics/0-002.png,\n"


@pytest.fixture
def table(tmp_path, write_images):
    write_images(tmp_path / "My pics", 4)

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Images, by hand\nImages\n,\n" + CLEAN.replace("dog\n", "dog\n,\n\n") + ",\n",
        CLEAN.replace(",", " , ").replace("path", " File Name").replace("label", "Class\u00a0"),
        CLEAN.replace("My pics/", ".\\my PICS\\").replace(".png", ".PNG"),
        CLEAN.replace("My pics/", "C:\\Users\\me\\data\\My pics\\"),
        CLEAN.replace("My pics/", "/another/computer/My pics/"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN + CLEAN,
        CLEAN.replace("dog", "dog\0"),
        f"```csv\n{CLEAN}```\n",
        f"Here it is:\n\n~~~\n{CLEAN}~~~\n\nIf you like, I can add more, or fewer.\n",
        "```\n" + CLEAN.replace("dog\n", "dog\n```\nThe rest:\n```csv\npath,label\n") + "```",
        CLEAN.replace("002.png,", "002.png"),
        'note,label,path\n"two\nlines","café",My pics/0-000.png\n,dog,My pics/0-001.png\n,,My pics/0-002.png\n',
    ],
)
def test_a_csv_as_spreadsheets_save_it(text, table):
    assert [entry[:2] for entry in find_images(table(text)).entries] == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("path,label\n", ""), "header row"),
        (CLEAN.replace("label", "kind"), "no column called label"),
        ("path,label\n", "no rows"),
        (CLEAN.replace("dog", "Café"), r"café \(line 2\) and Café \(line 3\)"),
        (CLEAN.replace("dog", "NA"), "line 3, has the label NA"),
        (CLEAN.replace("dog", "dog, big"), "line 3, has more cells"),
        (CLEAN.replace("café", '"café'), "quotation mark"),
        (CLEAN + "My pics/0-001.png,cat\n", "lines 3 and 5"),
        (CLEAN + ",cat\n", "line 5, has no path"),
        (CLEAN.replace("My pics/", ""), "not there"),
        (CLEAN.replace("My pics/", "", 2), "not there, such as 0-000.png on line 2"),
        ("path,label,split\nMy pics/0-000.png,a,later\n", "split later"),
        ("path,label,split,group\nMy pics/0-000.png,a,test,P1\nMy pics/0-001.png,a,train,p1\n", "group p1 in both"),
    ],
)
def test_an_ambiguous_csv_gets_its_cause(text, cause, table):
    with pytest.raises(UserError, match=cause):
        find_images(table(text))


def test_another_encoding_is_named(table):
    with pytest.raises(UserError, match="CSV UTF-8"):
        find_images(table(CLEAN, "cp1252"))


def test_a_missing_file_is_named_and_never_taken_for_another_of_its_name(table):
    text = CLEAN.replace("My pics/", "D:\\data\\My pics\\") + "D:\\data\\old\\My pics\\0-003.png,dog\n"
    images = load_images(find_images(table(text)), 16)
    assert len(images.names) == 3 and "old/My pics/0-003.png (No such file" in images.notes[-1]


def test_splits_come_from_the_column_and_from_the_group(table):
    rows = "0-000.png,a,Testing,p\n0-001.png,a,,p\n0-002.png,b,,q\n0-003.png,b,valid,\n".replace("0-", "My pics/0-")
    parts = [entry.split for entry in find_images(table("path,label,split,group\n" + rows)).entries]
    assert parts == ["test", "test", "train", "validation"]


@pytest.mark.parametrize("prefix", ["", "My pics/"])
def test_labels_for_some_of_a_folder_s_images(prefix, table, tmp_path):
    source = find_images(tmp_path / "My pics", table(CLEAN.replace("My pics/", prefix)))
    assert [entry.label for entry in source.entries] == ["café", "dog", None, None]


@given(st.lists(st.text('ab ,;"é猫=', min_size=1), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_label_survives_any_separator(tmp_path_factory, labels, separator):
    labels, text = [" ".join(label.split()) for label in labels], io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["class", "path"], *([label, "a.png"] for label in labels)])
    (file := tmp_path_factory.mktemp("csv") / "a.csv").write_text(text.getvalue(), encoding="utf-8", newline="")
    assert [row.label or "" for row in read_rows(file)[0]] == labels


def test_one_command_pretrains_on_all_but_the_test_patients(tmp_path, write_classes, write_images, run_cli):
    write_images(write_classes(tmp_path, 10) / "more", 7)
    rows = [f"{f.parent.name}/{f.name},{f.parent.name},{int(f.stem[2:]) // 2}" for f in tmp_path.glob("[adp]*/*.png")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    flags = ["--data", tmp_path, "--labels", tmp_path / "labels.csv", "--epochs", 1, "--report.perturbations", "fog"]
    assert "31 images to train on" in run_cli("pretrain", *flags, "--out", tmp_path / "run")
    assert Run(tmp_path / "run").probe_scores()["test_images"] == 6
    again = contrastive.RobustnessConfig(model=tmp_path / "run", perturbations=["contrast"])
    assert contrastive.robustness(again).test_set.images == 6
