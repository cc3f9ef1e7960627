import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrastive import UserError
from contrastive.data.readers.find import find_every_image, find_images
from contrastive.data.readers.layout import read_layout


def places(*folders, labels="auto"):
    """The class and part of an image in each folder; None where it is left out."""
    names = [f"{folder}/a.png" for folder in folders]
    found = {entry.name: (entry.label, entry.split) for entry in read_layout(names, labels).entries(names)}
    return [found.get(name) for name in names]


@pytest.mark.parametrize("beside", [[], ["unlabelled"]])
@pytest.mark.parametrize(
    ("train", "held_out", "part"),
    [
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("train_images", "val_set", "validation"),
        ("Train Data", "TestSet", "test"),
        ("train2017", "val2017", "validation"),
        ("trainset", "dev", "validation"),
        ("train ", "eval", "test"),
        ("train", "Hold-out", "test"),
        ("cars_train", "cars_test", "test"),
        ("x/Task3_Training_Input", "x/Task3_Test_Input", "test"),
    ],
)
def test_splits_under_other_names(train, held_out, part, beside):
    beside = [f"x/{name}" if train.startswith("x/") else name for name in beside]
    found = places(f"{train}/cat", f"{train}/dog", f"{held_out}/cat", *beside)
    assert found == [("cat", "train"), ("dog", "train"), ("cat", part), *[(None, "train")] * len(beside)]


def test_splits_with_no_classes_are_not_classes():
    assert places("training_set", "test_set", "unlabelled") == [(None, "train"), (None, "test"), (None, "train")]


def test_a_plain_name_outranks_the_others():
    found = places("train/cat", "test/cat", "eval/cat", "test2/cat")
    assert found == [("cat", "train"), ("cat", "test"), ("cat", "validation"), None]
    assert places("cat", "dog", "test/cat", "test2/cat")[3] is None


def test_a_folder_around_everything_is_no_split():
    assert places("train_data/train/cat", "train_data/test/cat") == [("cat", "train"), ("cat", "test")]


@given(st.sets(st.sampled_from(["test_tube", "train_station", "freight train", "contest", "ID valid"]), min_size=1))
def test_a_class_may_have_the_word_for_a_split_in_its_name(classes):
    names = ["beach", *sorted(classes)]
    assert places(*names) == places(*names, "unlabelled")[:-1] == [(name, "train") for name in names]
    assert places(*(f"train/{name}" for name in names)) == [(name, "train") for name in names]


@pytest.mark.parametrize(
    "folders",
    [
        ["doll", "train set"],
        ["test1", "test2"],
        ["train_big", "test_final", "unlabelled"],
        ["train_big/cat", "final/cat"],
        ["train_cat", "test_cat", "train_dog", "test_dog", "bird"],
        ["lernen/cat", "lernen/dog", "prüfen/cat", "prüfen/dog", "unlabelled"],
    ],
)
def test_what_could_be_a_class_or_a_split_needs_the_flag(folders):
    with pytest.raises(UserError, match="could be a class or a split: add --labels folders"):
        places(*folders)
    assert places(*folders, labels="folders")[0] == (folders[0].split("/")[0], "train")


@pytest.mark.parametrize("above", ["cat", "labelled", "data/v1"])
def test_splits_below_the_top_are_not_trained_on(above):
    with pytest.raises(UserError, match=f"{above}/ holds test/ and train/"):
        places(f"{above}/train/x", f"{above}/test/x", "unlabelled")


def test_stray_spaces_do_not_make_a_class():
    assert {label for label, _ in places("cat", "cat ", " cat", "hot  dog", "hot\u00a0dog")} == {"cat", "hot dog"}


@pytest.mark.parametrize("folders", [("Cat", "cat "), ("test/cat", "train/Cat")])
def test_classes_that_differ_in_letter_case_are_refused(folders):
    with pytest.raises(UserError, match=f"{folders[0]}/ and {folders[1]}/ differ only in letter case"):
        places(*folders)


@pytest.fixture
def files(tmp_path):
    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return write


def listed(source):
    return {entry.name for entry in source.entries}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(("a/s ({}).png", f"a/s ({{}}){end}.png") for end in ("_mask", "_mask_1", "-seg", "_Segmentation", "_gt")),
        *(("a/{}.jpg", f"a/{{}}{end}") for end in ("_label.tif", ".mask.png", ".jpg.mask.png", "_mask.jpg")),
        ("a/{}_crop.png", "a/{}_maskcrop.png"),
        ("a/{}_sat.jpg", "a/{}_mask.png"),
        ("a/image_{}.png", "a/mask_{}.png"),
        ("images/{}.jpg", "masks/{}.png"),
        ("images/{}.jpg", "masks/{}.jpg"),
        ("Images/a/{}.jpg", "Ground Truth/a/{}_mask.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("train/{}.jpg", "train_masks/{}_mask.gif"),
        ("train/a/images/{}.jpg", "train/a/masks/{}.png"),
        ("a/{}.jpg", "a/masks/{}.png"),
    ],
)
def test_masks_are_left_out(image, mask, files):
    images, masks = ({name.format(number) for number in range(3)} for name in (image, mask))
    source = find_images(root := files(*images, *masks))
    assert listed(source) == images and source.notes[0] == f"Left out segmentation masks (3), such as {min(masks)}"
    assert listed(find_every_image(root)) == images | masks


@pytest.mark.parametrize(
    "names",
    [
        ["mask/1.png", "mask/2.png", "no_mask/1.png", "no_mask/2.png"],
        ["with_mask/1.png", "without_mask/1.png", "face/1.png", "face_mask/1.png", "masks/1.png"],
        ["mask_images/1.png", "normal_images/1.png"],
        ["mask/mask_1.png", "mask/image_1.png", "hat/1.png"],
        ["a/face.jpg", "a/face_mask.jpg", "b/wine_label.png"],
        ["a/1.png", "a/1_depth.png", "rgb/1.png", "depth/1.png"],
    ],
)
def test_pictures_of_masks_and_depth_files_stay(names, files):
    source = find_images(files(*names))
    assert listed(source) == set(names) and not source.notes


def test_masks_that_a_csv_does_not_list_are_left_out(files):
    root = files("1.png", "1_mask.png", "2.png", "2_mask.png")
    (root / "labels.csv").write_text("path,label\n1.png,a\n2.png,a\n2_mask.png,b\n")
    source = find_images(root, root / "labels.csv")
    assert listed(source) == {"1.png", "2.png", "2_mask.png"} and "named like masks (1): 2_mask.png" in source.notes[0]


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("train/dog/1.DCM", r"class dog .* train/dog/ holds 1 \.dcm file"),
        ("train/dog/patient/1.nii.gz", r"class dog .* 1 \.nii\.gz file"),
        ("train/dog/IM0001", "class dog .* 1 file with no suffix"),
        ("test/cat/1.xyz", r"class cat .* test/cat/ holds 1 \.xyz file"),
    ],
)
def test_a_class_in_an_unknown_format_stops_the_command(lost, cause, files):
    root = files("train/cat/1.png", "test/bird/1.png", "train/dog/notes.txt", lost)
    with pytest.raises(UserError, match=cause):
        find_images(root)
    assert len(find_images(root, "none").entries) == 2


def test_skipped_formats_get_a_note_and_annotations_none(files):
    notes = ["notes/a.txt", "boxes/1.xml", "Annotation/cat/1", "scripts/a.py", "LICENSE", "all.zip", "cat/Thumbs.db"]
    notes += ["runs/first/run.json", "runs/first/images.npz"]
    source = find_images(files("cat/1.png", "dog/1.png", "dog/2.cr2", "dog/3.cr2", *notes))
    assert source.classes == ["cat", "dog"]
    assert source.notes == ("Skipped 2 .cr2 files, a format that is not read, in dog/",)


def test_a_folder_with_no_images_names_what_it_holds(files):
    with pytest.raises(UserError, match=r"no images in .* 1 \.dcm file"):
        find_images(files("cat/1.dcm"))
