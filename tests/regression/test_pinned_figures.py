import json
import runpy
from pathlib import Path

import pytest


def test_seeded_runs_give_the_pinned_figures(tmp_path, monkeypatch):
    """Processors round differently, which moves a loss in its third digit and a score by an image or two."""
    runs = runpy.run_path(str(Path(__file__).with_name("seeded_runs.py")))
    monkeypatch.chdir(tmp_path)
    found, pinned = runs["run_all"](), json.loads(runs["PINNED"].read_text())
    assert found.keys() == pinned.keys()
    for name, figures in pinned.items():
        assert found[name]["losses"] == pytest.approx(figures["losses"], rel=0.02), name
        assert found[name]["scores"] == pytest.approx(figures["scores"], abs=0.045), name
