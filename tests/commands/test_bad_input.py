"""Bad input gets one line that names the cause."""

import shutil
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from contrastive import PretrainConfig, UserError
from contrastive.cli import main
from contrastive.config.parsing import parse

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 5}]\n" for n in range(20))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30))
GRID = "grid:\n" + "".join(f"  setting{n}: [1, 2, 3, 4, 5, 6, 7, 8, 9]\n" for n in range(7))
FILES = {
    "recursive anchor": ("pretrain", "augment: &a {noise: *a}", "or contains itself"),
    "nested brackets": ("pretrain", "epochs: " + "[" * 3000 + "]" * 3000, "limit of 20 levels"),
    "nested aliases": ("pretrain", DEEP_ALIASES, "limit of 20 levels"),
    "nested key": ("sweep", "base" + ".a" * 400 + ": 1", "limit of 20 levels"),
    "alias bomb": ("pretrain", ALIAS_BOMB, "limit of 5,000 values"),
    "merge bomb": ("sweep", MERGE_BOMB, "limit of 5,000 values"),
    "large file": ("pretrain", "#" * 200_000, "limit of 100 kB"),
    "many unknown keys": ("pretrain", "".join(f"key{n}: 1\n" for n in range(2000)), "and 1,990 more"),
    "int tag": ("pretrain", "epochs: !!int x", "epochs is 'x'"),
    "bool tag": ("pretrain", "resume: !!bool x", "resume is 'x'"),
    "map tag": ("pretrain", "augment: !!map x", "not valid YAML"),
    "python tag": ("pretrain", "data: !!python/name:os.system", "not valid YAML"),
    "unknown user": ("pretrain", "data: ~nouser/x", "no home folder is known for ~nouser"),
    "unknown user's baseline": ("pretrain", "report: {baseline: ~nouser/x}", "no home folder"),
    "null character": ("pretrain", 'encoder: "a\\0b"', "no path can have"),
    "huge grid": ("sweep", GRID, "14,348,907 runs, and the limit is 1,000"),
    "empty sweep": ("sweep", "", "no settings"),
}


@pytest.mark.parametrize("case", FILES)
def test_a_bad_file_of_settings(case, tmp_path, refusal):
    command, text, cause = FILES[case]
    (tmp_path / "a.yaml").write_text(text)
    line = refusal(command, "--config", tmp_path / "a.yaml", "--out", tmp_path / "out")
    assert cause in line and len(line) < 2000 and not (tmp_path / "out").exists()


def test_anchors_and_tags_within_the_limits_work(tmp_path):
    (tmp_path / "a.yaml").write_text("epochs: !!int 3\naugment:\n  noise: &off {p: 0}\n  erasure: {<<: *off, after: 0}")
    config = parse(PretrainConfig, ["--config", str(tmp_path / "a.yaml")], "", None)
    assert (config.epochs, config.augment.erasure.p, config.augment.erasure.after) == (3, 0, 0)


names = st.sampled_from(["epochs", "data", "augment", "noise", "std", "report", "labels", "=", "<<", 1, None])
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5) | st.dates() | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
)


@given(st.dictionaries(names, values, max_size=3))
def test_any_yaml_gives_settings_or_one_line(tmp_path, content):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    try:
        assert isinstance(parse(PretrainConfig, ["--config", str(tmp_path / "a.yaml")], "", None), PretrainConfig)
    except UserError as error:
        assert len(str(error).splitlines()) == 1


def commands(run, other, data, out):
    fog, resume = ["--perturbations", "fog"], ["pretrain", "--config", other / "config.yaml", "--out", run, "--resume"]
    robustness, predict = ["robustness", "--model", run, *fog], ["predict", "--model", run, "--data", data]
    compare = ["compare", run, other, "--out", out / "a.html"]
    return {
        "run.json": [[*predict, "--out", out / "a.csv"], compare],
        "encoder.safetensors": [["export", "--model", run, "--out", out / "a.onnx"]],
        "head.safetensors": [[*predict, "--out", out / "a.csv"]],
        "images.npz": [robustness, resume],
        "config.yaml": [["preview", "--encoder", run, "--data", data, "--out", out / "a.png"], resume],
        "checkpoint.pt": [resume],
        "probe.json": [robustness, compare],
        "robustness.json": [compare],
        "predictions.npz": [compare],
    }


@pytest.mark.parametrize("share", [0, 0.1, 0.6])
def test_every_truncated_file_of_a_run_is_named(share, finished, labelled, tmp_path, refusal):
    run = shutil.copytree(finished.folder, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    for name, lines in commands(run, finished.folder, labelled, tmp_path).items():
        whole = (run / name).read_bytes()
        (run / name).write_bytes(whole[: int(share * len(whole))])
        for words in lines[share > 0.5 and name == "config.yaml" :]:  # Enough of it is left for a preview.
            line = refusal(*words, *(["--wandb.mode", "disabled"] if "--resume" in words else []))
            assert name in line or "other settings" in line or (not share and "has no report" in line)
        (run / name).write_bytes(whole)


@pytest.mark.parametrize("size", [(20_000, 1), (40, 20_000)])
def test_an_image_too_narrow_to_match(size, tmp_path, refusal):
    Image.new("L", size).save(tmp_path / "a.png")
    assert "a.png is too narrow" in refusal("match", *[tmp_path / "a.png"] * 2, "--out", tmp_path / "m")


@pytest.mark.parametrize("fault", ["unknown class", "no classes", "unreadable", "training images"])
def test_a_bad_shifted_folder_fails_before_training(fault, labelled, tmp_path, write_images, refusal):
    shifted = tmp_path / "shifted"
    if fault == "training images":
        shifted = labelled / "train"
    else:
        write_images(shifted / {"unknown class": "zebra", "no classes": ""}.get(fault, "down"), 2, seed=5)
    for file in shifted.glob("down/*") if fault == "unreadable" else []:
        file.write_bytes(b"not a picture")
    line = refusal(
        "pretrain", "--data", labelled, "--out", tmp_path / "run", "--epochs", 1, "--report.shifted", shifted
    )
    assert shifted.name in line and not (tmp_path / "run").exists()


def test_the_result_is_the_last_thing_printed(labelled, tmp_path):
    words = ["pretrain", "--data", labelled, "--out", tmp_path, "--epochs", "1", "--report.perturbations", "fog"]
    program = [sys.executable, "-W", "error::DeprecationWarning", "-m", "contrastive", *words]
    done = subprocess.run(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300)
    assert done.stdout.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"


def test_a_config_in_an_unknown_user_s_home(capsys):
    assert main(["pretrain", "--config", "~nouser/a.yaml"]) == 1 and "~nouser/a.yaml" in capsys.readouterr().err
