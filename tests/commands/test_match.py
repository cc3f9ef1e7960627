import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import contrastive
from contrastive.matching.homography import errors

TRUTH = np.array([[0.7, -0.4, 110], [0.4, 0.7, -40], [1e-4, 0, 1]])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, first = tmp_path_factory.mktemp("pairs"), Image.fromarray(load_sample_image("china.jpg")[100:380, 60:400])
    back = np.linalg.inv(TRUTH)
    first.save(folder / "a.png")
    first.transform(
        first.size, Image.Transform.PERSPECTIVE, (back / back[2, 2]).ravel()[:8], Image.Resampling.BICUBIC
    ).save(folder / "b.png")
    Image.fromarray(load_sample_image("flower.jpg")).save(folder / "unrelated.png")
    Image.new("L", (5, 3)).save(folder / "blank.png")
    np.savetxt(folder / "truth.txt", TRUTH, delimiter=",")
    return folder


@pytest.mark.parametrize("flags", [[], ["--descriptor", "sparse"], ["--encoder", "small", "--keypoints", 400]])
def test_a_turned_and_shrunk_copy_is_found(flags, files, tmp_path, run_cli):
    said = run_cli(
        "match", files / "a.png", files / "b.png", "--homography", files / "truth.txt", "--out", tmp_path, *flags
    )
    result = json.loads((tmp_path / "match.json").read_text())
    assert result["correct"] == result["matches"] == len(result["points"]) > 40 and "before verification" in said
    assert Image.open(tmp_path / "match.png").width > Image.open(files / "a.png").width


def test_large_images_are_matched_in_their_own_pixels_and_the_truth_only_scores(files, tmp_path, monkeypatch):
    monkeypatch.setattr("contrastive.matching.pairs._LONGEST_SIDE", 250)
    np.savetxt(tmp_path / "wrong.txt", np.eye(3))
    plain, misled = (
        contrastive.match(
            contrastive.MatchConfig(
                pair=[files / "a.png", files / "b.png"], out=tmp_path, homography=truth, overwrite=True
            )
        )
        for truth in (None, tmp_path / "wrong.txt")
    )
    assert plain.points == misled.points and plain.correct is None and misled.correct < plain.matches / 5
    assert all(np.median(errors(np.array(plain.points), np.array(each))) < 1 for each in (TRUTH, plain.homography))


@pytest.mark.parametrize("other", ["unrelated.png", "blank.png"])
def test_nothing_in_common_is_no_match(other, files, tmp_path, run_cli):
    assert "No match" in run_cli("match", files / "a.png", files / other, "--out", tmp_path)
    result = json.loads((tmp_path / "match.json").read_text())
    assert (result["matches"], result["points"], result["homography"]) == (0, [], None)


def test_bad_input(files, tmp_path, refusal):
    (tmp_path / "short.txt").write_text("1 0 0")
    assert "two images" in refusal("match", files / "a.png", "--out", tmp_path)
    assert "cannot read" in refusal("match", files / "a.png", files / "truth.txt", "--out", tmp_path)
    assert "nine numbers" in refusal(
        "match", *[files / "a.png"] * 2, "--out", tmp_path, "--homography", tmp_path / "short.txt"
    )


@pytest.mark.parametrize("descriptor", ["sift", "sparse"])
@pytest.mark.parametrize(
    ("scene", "rate", "count"),
    [("leuven", 0.964, 280), ("boat", 0.913, 80), ("bark", 0.919, 369), ("bikes", 0.934, 184)],
)
def test_the_oxford_pairs(descriptor, scene, rate, count, real_data, tmp_path):
    folder = real_data("oxford-affine") / scene
    pair = [folder / "img1.png", folder / "img3.png"]
    result = contrastive.match(
        contrastive.MatchConfig(pair=pair, homography=folder / "H1to3p", out=tmp_path, descriptor=descriptor)
    )
    assert result.matches >= count and result.correct >= rate * result.matches
