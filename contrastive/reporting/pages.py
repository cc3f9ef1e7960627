"""Self-contained HTML pages. They load nothing, and only the map runs a script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps, colors

from contrastive.evaluation.comparison import Comparison
from contrastive.evaluation.examples import SHOWN_SEVERITY, Examples
from contrastive.evaluation.robustness import RobustnessResult
from contrastive.evaluation.suites import MODEL_DEPENDENT
from contrastive.reporting import charts, pictures, wording

_COMPARISON = "robust-contrastive compare"
COMPARISON_SIGNATURE = (f'<meta name="generator" content="{_COMPARISON}">'.encode(),)
_CURVES = {
    "loss": "Loss",
    "knn_accuracy": "Validation kNN accuracy",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
    "spread": "Spread (0 is collapse)",
    "effective_rank": "Effective rank",
}


def report_page(
    result: RobustnessResult, examples: Examples, probe: dict[str, Any] | None, metrics: list[dict[str, Any]]
) -> str:
    """The robustness report, with the run's `probe.json` and training metrics where it has them."""
    clean = result.clean.accuracy
    severity_charts = [
        charts.severity_chart(
            wording.spoken(name), [[clean.value, *scores.accuracy]], [(clean.low, clean.high), *scores.interval]
        )
        for name, scores in result.perturbations.items()
    ]
    return render(
        "report.html",
        result=result,
        examples=examples,
        probe=probe,
        severity_charts=severity_charts,
        training_charts=_training_charts([[metrics]]),
        shown_severity=SHOWN_SEVERITY,
    )


def comparison_page(comparison: Comparison) -> str:
    clean = comparison.clean_sample
    severity_charts = [
        charts.severity_chart(wording.spoken(name), [[first, *rest] for first, rest in zip(clean, curves, strict=True)])
        for name, curves in comparison.by_severity.items()
    ]
    return render(
        "compare.html",
        generator=_COMPARISON,
        comparison=comparison,
        severity_charts=severity_charts,
        training_charts=_training_charts(comparison.metrics),
    )


def _training_charts(groups: list[list[list[dict[str, Any]]]]) -> list[charts.Chart]:
    return list(filter(None, (charts.training_chart(title, name, groups) for name, title in _CURVES.items())))


def _heat(share: float) -> str:
    """A cell's CSS colours: from dark purple at 0 to yellow at 1, with readable text."""
    return f"background:{colors.to_hex(colormaps['viridis'](float(share)))};color:{'#000' if share > 0.45 else '#fff'}"


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("contrastive.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": wording.percent,
        "over_seeds": wording.over_seeds,
        "points": wording.points,
        "spoken": wording.spoken,
        "heat": _heat,
    }
    environment.globals |= {
        "wording": wording,
        "pictures": pictures,
        "charts": charts,
        "model_dependent": MODEL_DEPENDENT,
    }
    return environment.get_template(template).render(values)
