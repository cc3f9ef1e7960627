"""Against the original generators' outputs, in `$CONTRASTIVE_TEST_DATA/corruptions`."""

import json
import os
import runpy
from pathlib import Path

import pytest

from augment.corruptions.catalogue import CORRUPTIONS
from augment.corruptions.levels import SIDES

pytestmark = pytest.mark.parametrize("side", SIDES)


@pytest.fixture
def references():
    root = os.environ.get("CONTRASTIVE_TEST_DATA")
    if not root or not (Path(root) / "corruptions").is_dir():
        pytest.skip("CONTRASTIVE_TEST_DATA does not hold corruptions/")
    return Path(root) / "corruptions"


def test_pixels_and_statistics_agree(references, side):
    benchmark = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "benchmark_corruptions.py"))
    results = list(benchmark["compare"](references, side, draws=100))
    assert len({(result.name, result.severity) for result in results}) == 95
    assert [str(result) for result in results if not result.agrees] == []


def test_constants_are_the_originals(references, side):
    derived = {"map_side_px", "small_side_px", "last_zoom", "kind"}
    for name, rows in json.loads((references / "constants.json").read_text())[str(side)].items():
        unit = side if name == "elastic_transform" else 1
        for severity, row in enumerate(rows, start=1):
            ours = [c * unit for c in CORRUPTIONS[name].constants(side, side, severity) if not isinstance(c, str)]
            assert ours == pytest.approx([value for key, value in row.items() if key not in derived]), (name, severity)
