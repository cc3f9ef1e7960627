"""Self-contained HTML pages. They load nothing, and only the map runs a script."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps, colors

from contrastive.probing.tasks import task_measured_by
from contrastive.reporting import pictures, wording
from contrastive.reporting.charts import MetricRows, severity_chart, training_charts
from contrastive.robustness_eval.comparison import Comparison
from contrastive.robustness_eval.examples import Examples
from contrastive.robustness_eval.metrics import RobustnessResult
from contrastive.robustness_eval.suites import MODEL_DEPENDENT

_COMPARISON = "robust-contrastive compare"
COMPARISON_SIGNATURE = (f'<meta name="generator" content="{_COMPARISON}">'.encode(),)


def report_page(result: RobustnessResult, examples: Examples, probe: dict[str, Any] | None, metrics: MetricRows) -> str:
    """The robustness report, with the run's `probe.json` and training metrics where it has them."""
    clean = result.clean.accuracy
    curves = [
        severity_chart(wording.spoken(name), [[clean.value, *each.accuracy]], [(clean.low, clean.high), *each.interval])
        for name, each in result.perturbations.items()
    ]
    task, training = task_measured_by(result.test_set.measure), list(training_charts([[metrics]]))
    return render(
        "report.html", result=result, task=task, examples=examples, probe=probe, curves=curves, training=training
    )


def comparison_page(comparison: Comparison) -> str:
    clean = comparison.clean_sample
    curves = [
        severity_chart(wording.spoken(name), [[first, *rest] for first, rest in zip(clean, runs, strict=True)])
        for name, runs in comparison.by_severity.items()
    ]
    training = list(training_charts(comparison.metrics))
    return render("compare.html", generator=_COMPARISON, comparison=comparison, curves=curves, training=training)


def heat(share: float) -> str:
    """A cell's CSS colours: from dark purple at 0 to yellow at 1, with readable text."""
    return f"background:{colors.to_hex(colormaps['viridis'](float(share)))};color:{'#000' if share > 0.45 else '#fff'}"


def render(template: str, package: str = "contrastive.reporting", **values: Any) -> str:
    """Fill in one of a package's templates, which may extend those here."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("contrastive.reporting")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = wording.percent, wording.over_seeds, wording.points, wording.spoken, heat
    environment.filters |= {each.__name__: each for each in filters}
    environment.globals |= {"wording": wording, "pictures": pictures, "model_dependent": MODEL_DEPENDENT}
    return environment.get_template(template).render(values)
