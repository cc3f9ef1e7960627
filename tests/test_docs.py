import re
import shlex
from pathlib import Path

import contrastive
from contrastive.config.parsing import parse
from contrastive.config.sweep import planned_runs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)]


def test_the_examples_run(tmp_path, monkeypatch, write_images, run_cli):
    monkeypatch.chdir(tmp_path)
    for name, kind in {"cat": "across", "dog": "down", "unlabelled": "plain"}.items():
        write_images(tmp_path / "photos" / name, 10, kind)
        write_images(tmp_path / "test-photos" / name, 3, kind, seed=1)
    run_cli("pretrain", "--data", "photos", "--epochs", 2, "--out", "runs/photos")
    commands = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("contrastive ")]
    for command in commands:
        run_cli(*shlex.split(command, comments=True)[1:])
    for example in blocks("python"):
        exec(example, {})
    assert len(commands) >= 6 and (tmp_path / "comparison.html").exists() and (tmp_path / "my-report").exists()


def test_the_yaml_examples_are_valid(tmp_path):
    for text in blocks("yaml"):
        (file := tmp_path / "example.yaml").write_text(text)
        kind = contrastive.SweepConfig if "seeds:" in text else contrastive.PretrainConfig
        config = parse(kind, ["--config", str(file), "--out", "out"], "", None)
        assert len(planned_runs(config)) == 12 if "seeds:" in text else config.minutes == 5


def test_links_to_headings_find_them():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8")):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (file or page.name)).read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
