from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import contrastive
from contrastive import PretrainConfig
from contrastive.cli import main
from contrastive.config.parsing import parse


def settings_of(*words):
    return parse(PretrainConfig, list(map(str, words)), "pretrain", None)


def test_flags_win_over_the_file_and_one_length_replaces_the_other(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text(
        "epochs: 010\nimage-size: 48\noptimizer: {rate: 1e-3}\naugment:\n  noise: {p: 0.9, std: [0, 0.2]}\nloss:\n"
    )
    assert settings_of("--config", file).epochs == 10
    config = settings_of("--augment.noise.p", 0, "--config", file, "--minutes=2", "--no-evaluate", "--batch_size", 8)
    assert (config.epochs, config.minutes, config.image_size, config.batch_size, config.evaluate) == (
        None,
        2,
        48,
        8,
        False,
    )
    assert (config.optimizer.rate, config.augment.noise.p, config.augment.noise.std) == (0.001, 0, (0, 0.2))


@pytest.mark.parametrize("words", [["0.1", "0.5"], ["[0.1, 0.5]"], ["0.1,0.5"], ["[0.1,", "0.5]"]])
def test_pairs_as_people_type_them(words):
    assert settings_of("--augment.crop.area", *words).augment.crop.area == (0.1, 0.5)


@given(st.floats(0, 1), st.integers(0, 2**32 - 1))
def test_numbers_arrive_unchanged(p, seed):
    config = settings_of("--augment.erasure.p", repr(p), "--seed", seed)
    assert (config.augment.erasure.p, config.seed) == (p, seed)


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ("epoch: 3\naugment: {noise: {q: 1, p: 2}}", ["epoch (did you mean epochs?)", "noise.q", "noise.p is '2'"]),
        ("epochs: 0\naugment: {noise: {p: 2}}", ["epochs is '0'", "augment.noise.p is '2'"]),
        ("epochs: 1\nminutes: 1", ["either epochs or minutes"]),
        ("seed: 1\nseed: 2", ["seed is set again on line 2"]),
        ("augment: {crop: {area: [0.9, 0.1]}}", ["augment.crop.area", "lower bound"]),
        ("report: {perturbations: fgo}", ["unknown perturbation fgo"]),
        ("a: [", ["line 1, is not valid YAML"]),
        ("- epochs", ["name: value"]),
    ],
)
def test_a_bad_file_gives_one_line_with_every_cause(text, causes, tmp_path, refusal):
    (tmp_path / "a.yaml").write_text(text)
    line = refusal("pretrain", "--config", tmp_path / "a.yaml")
    assert all(cause in line for cause in causes), line


def test_other_slips_give_one_line(tmp_path, labelled, refusal):
    assert "nowhere does not exist" in refusal("pretrain", "--data", "nowhere")
    assert f"no images in {tmp_path}" in refusal("pretrain", "--data", tmp_path)
    assert "unknown setting --augment.nois.p (did you mean --augment.noise.p?)" in refusal(
        "pretrain", "--augment.nois.p", 0
    )
    assert "none.yaml" in refusal("pretrain", "--config", "none.yaml")
    assert "--encoder is required" in refusal("probe")
    assert "must end in .png" in refusal("preview", "--out", "notes.txt")
    assert "outside" in refusal("preview", "--data", labelled, "--out", labelled / "a.png")
    assert "two runs or more" in refusal("compare", tmp_path)
    assert "needs a flag" in refusal("robustness", tmp_path)
    assert "another run than out" in refusal("pretrain", "--out", tmp_path, "--report.baseline", tmp_path)
    assert "unknown command train" in refusal("train")


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[2] / "configs").glob("*.yaml")), ids=lambda file: file.name
)
def test_shipped_recipes_are_valid(file):
    assert settings_of("--config", file) != PretrainConfig()


@pytest.mark.parametrize("command", contrastive.COMMANDS)
def test_help(command, capsys):
    assert main([]) == 0 and command in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    printed = capsys.readouterr().out
    assert "--out" in printed and (
        command in ("compare", "sweep", "export", "match") or "A folder of images" in printed
    )
