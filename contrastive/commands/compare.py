"""Put runs side by side, with paired differences."""

from dataclasses import field
from pathlib import Path
from typing import Annotated

from contrastive.config.fields import UserPath, settings, with_suffix
from contrastive.console import say
from contrastive.reporting.pages import COMPARISON_SIGNATURE, comparison_page
from contrastive.reporting.terminal import show_comparison
from contrastive.robustness_eval.comparison import Comparison, compare_reports
from contrastive.run import checked_output


@settings
class CompareConfig:
    runs: list[UserPath] = field(default_factory=list)
    """Run folders, or folders of reports. Differences are from the first.
    Those named NAME-seed0, NAME-seed1, ... are averaged."""
    out: Annotated[UserPath, with_suffix(".html")] = Path("comparison.html")
    """The page to write."""
    overwrite: bool = False
    """Replace that file even if it is not an earlier comparison."""

    def __post_init__(self) -> None:
        if len(self.runs) < 2:
            raise ValueError("give two runs or more")


def compare(config: CompareConfig) -> Comparison:
    """Compare runs on the largest test set that all of them were scored on."""
    page = checked_output(config.out, config.overwrite, COMPARISON_SIGNATURE)
    comparison = compare_reports(config.runs)
    page.write(comparison_page(comparison))
    show_comparison(comparison)
    say(f"Comparison: {config.out}")
    return comparison
