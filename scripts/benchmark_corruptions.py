"""Measures the corruptions' speed and their agreement with the original generators.

    python scripts/benchmark_corruptions.py REFERENCES

REFERENCES holds the originals' outputs (`32px.npz`, `64px.npz`, `224px.npz`), `statistics.csv` and `timing.csv`.
Times are CPU time on one thread with no warm-up, so they include building every table and texture.
"""

import argparse
import csv
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from augment.corruptions import corrupt
from augment.corruptions.levels import SIDES

STATISTICS = ("rms_change", "mean_shift", "mean_abs_gradient")
TIMING_COLUMNS = {32: ("cpu_s_per_1000_images_32px", 1000), 224: ("cpu_s_per_image_224px", 1)}


class Comparison(NamedTuple):
    """One figure of ours beside the originals'."""

    name: str
    size: int
    severity: int
    measure: str
    ours: float
    theirs: float
    tolerance: float  # One grey level, or 5% of the originals' figure (15% for frost).
    standard_error: float = 0.0  # Of the difference, from the finite number of draws on both sides.

    @property
    def gap(self) -> float:
        return abs(self.ours - self.theirs)

    @property
    def agrees(self) -> bool:
        return self.gap <= max(self.tolerance, 3 * self.standard_error)

    def __str__(self) -> str:
        figures = f"{self.ours:.3f} against {self.theirs:.3f}, standard error {self.standard_error:.3f}"
        return f"{self.name} {self.size} px severity {self.severity} {self.measure}: {figures}"


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_images(folder: Path, size: int, key: str) -> Tensor:
    """Uint8 `(..., 3, size, size)`."""
    with np.load(folder / f"{size}px.npz") as arrays:
        return torch.from_numpy(arrays[key]).movedim(-1, -3).contiguous()


def statistics(clean: Tensor, corrupted: Tensor) -> list[float]:
    """The figures named in `STATISTICS`, in grey levels, over a whole `(N, 3, H, W)` batch."""
    pixels = corrupted.float()
    change = pixels - clean
    gradient = pixels.diff(dim=2).abs_().mean() + pixels.diff(dim=3).abs_().mean()
    return [change.square().mean().sqrt().item(), change.mean().item(), gradient.item()]


def compare(folder: Path, size: int, draws: int) -> Iterator[Comparison]:
    """Pixel errors where a deterministic output is stored, and `STATISTICS` for every corruption and severity."""
    clean = read_images(folder, size, "clean")
    for row in read_table(folder / "statistics.csv"):
        if int(row["size"]) != size:
            continue
        name, severity, their_draws = row["corruption"], int(row["severity"]), int(row["draws"])
        random = row["random"] == "1"
        if not random:
            stored = read_images(folder, size, name)
            by_severity = dict(zip(range(1, 6) if len(stored) == 5 else [3], stored, strict=True))
            if severity in by_severity:
                error = (corrupt(clean, name, severity).float() - by_severity[severity]).abs().mean().item()
                yield Comparison(name, size, severity, "pixel_error", error, 0, 1)
        seeds = range(draws if random else 1)
        samples = np.array([statistics(clean, corrupt(clean, name, severity, seed)) for seed in seeds])
        for measure, values in zip(STATISTICS, samples.T, strict=True):
            theirs = float(row[measure])
            tolerance = (0.15 if name == "frost" else 0.05) * abs(theirs) if random else 1
            error = values.std(ddof=1) * np.sqrt(1 / len(values) + 1 / their_draws) if random else 0
            yield Comparison(name, size, severity, measure, values.mean(), theirs, tolerance, error)


def report_agreement(folder: Path, draws: int) -> bool:
    """Prints the worst figures and says whether all agree."""
    results = [result for size in SIDES for result in compare(folder, size, draws)]
    random = [result for result in results if result.standard_error]
    print("\nWorst agreement")
    for measure in ("pixel_error", *STATISTICS):
        worst = max((r for r in results if r.measure == measure and r not in random), key=lambda r: r.gap)
        print(f"  deterministic {worst.gap:6.3f} levels  {worst}")
    for measure in STATISTICS:
        for frost in (False, True):
            group = [r for r in random if r.measure == measure and (r.name == "frost") == frost]
            worst = max(group, key=lambda r: r.gap / r.tolerance)
            print(f"  random        {worst.gap / abs(worst.theirs):6.1%}         {worst}")
    beyond = [result for result in results if result.gap > result.tolerance]
    failures = [result for result in beyond if not result.agrees]
    print(f"{len(results) - len(beyond)} of {len(results)} figures are within tolerance,", end=" ")
    print(f"{len(beyond) - len(failures)} more within three standard errors, and {len(failures)} disagree.")
    for result in failures:
        print(f"  DISAGREES {result}")
    return not failures


def report_speed(folder: Path, size: int, count: int) -> None:
    """Prints the time to make all five severities of each corruption for `count` images."""
    clean = read_images(folder, size, "clean")
    images = torch.stack([clean[i % len(clean)].roll(divmod(i // len(clean), size), (1, 2)) for i in range(count)])
    column, per_images = TIMING_COLUMNS[size]
    times = {}
    for row in read_table(folder / "timing.csv"):
        start = time.process_time()
        for severity in range(1, 6):
            corrupt(images, row["corruption"], severity)
        times[row["corruption"]] = np.array(
            [(time.process_time() - start) / count, 5 * float(row[column]) / per_images]
        )
    times["all 95 sets"] = np.sum(list(times.values()), axis=0)
    print(f"\n{count} images of {size} px: ms per image for five severities")
    print(f"{'':20}{'ours':>10}{'original':>10}{'ratio':>8}")
    for name, (ours, theirs) in times.items():
        print(f"{name:20}{ours * 1000:10.3f}{theirs * 1000:10.3f}{theirs / ours:8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("references", type=Path)
    parser.add_argument("--only", choices=["speed", "agreement"])
    parser.add_argument("--images", type=int, nargs=2, default=[2000, 50], metavar=("AT_32", "AT_224"))
    parser.add_argument("--draws", type=int, default=100, help="random draws to average for each figure")
    arguments = parser.parse_args()
    if not (arguments.references / "timing.csv").is_file():
        parser.error(f"{arguments.references} holds no timing.csv")
    if arguments.draws < 2 or min(arguments.images) < 1:
        parser.error("--draws must be at least 2 and --images at least 1")
    torch.set_num_threads(1)
    if arguments.only != "agreement":
        for size, count in zip(TIMING_COLUMNS, arguments.images, strict=True):
            report_speed(arguments.references, size, count)
    if arguments.only != "speed" and not report_agreement(arguments.references, arguments.draws):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
