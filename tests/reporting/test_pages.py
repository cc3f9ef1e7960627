import shutil
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrastive.data.readers import layout
from contrastive.reporting import charts

SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_in_order(finished):
    page = Page(finished.folder / "report.html")
    assert len(page.links) >= 26 and all(link.startswith("data:image/png") for link in page.links)
    parts = [
        "a probe on untrained small",
        "(encoder: small) is right on",
        "generated here",
        "by perturbation and severity",
        "Severity curves",
        "looks like",
        "Worst failures",
        "Training curves",
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places) and f"{finished.robustness.corrupted_accuracy:.1%}" in page.text


def test_a_class_named_like_a_script_stays_text(finished, tmp_path, run_cli):
    """No folder can have that name, for its slash, so the class is renamed in the data's listing and in the run."""
    run = shutil.copytree(
        finished.folder,
        tmp_path / "<img src=x>[bold]",
        ignore=shutil.ignore_patterns("wandb", "robustness.json", "*.html"),
    )
    for file in (run / "run.json", run / "probe.json"):
        file.write_text(file.read_text().replace('"plain"', f'"{SCRIPT}"'))
    entry = layout.Entry
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "Entry", lambda name, label, part: entry(name, label.replace("plain", SCRIPT), part))
        run_cli("robustness", "--model", run, "--perturbations", "fog", "occlusion")
    printed = run_cli("compare", run, shutil.copytree(run, tmp_path / "copy"), "--out", tmp_path / "both.html")
    report, comparison = Page(run / "report.html"), Page(tmp_path / "both.html")
    assert SCRIPT in report.text and run.name in report.text and run.name in comparison.text
    assert "script" not in report.tags and "x" not in report.links + comparison.links and "Difference" in printed


def test_charts_cope_with_one_point_and_with_many():
    one, many = [{"step": 5, "loss": 0.0}], [{"step": step, "loss": 1.0} for step in range(5000)]
    (chart,) = charts.training_charts([[one, one], [many]])
    assert chart.title == "Loss" and [(color, len(points)) for color, points in chart.lines] == [
        (0, 1),
        (0, 1),
        (1, 300),
    ]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5), st.sampled_from([1, 1e-6, 1e-15]))
def test_an_axis_spans_its_values_whatever_their_scale(values, scale):
    (chart,) = charts.training_charts([[[{"step": n, "loss": scale * value} for n, value in enumerate(values, 1)]]])
    low, high = min(chart.y_ticks), max(chart.y_ticks)
    slack = 1e-6 * (high - low)
    assert low < high and all(low - slack <= y <= high + slack for _, y in chart.lines[0][1])
