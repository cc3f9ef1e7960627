import statistics

import pytest

import contrastive
from contrastive.config.parsing import parse
from contrastive.config.sweep import planned_runs
from contrastive.run import Run


@pytest.fixture
def grid(labelled, tmp_path):
    file = tmp_path / "grid.yaml"
    file.write_text(
        f"seeds: [0, 1]\nbase:\n  data: {labelled}\n  epochs: 2\n  batch_size: 16\n  report.perturbations: fog\n"
        "grid:\n  optimizer:\n    rate: [0.001, 0.01]\n"
    )
    return file


def test_a_sweep_runs_what_is_missing_and_ends_in_means_and_spreads(grid, tmp_path, run_cli, refusal):
    out = tmp_path / "rates"
    run_cli("sweep", "--config", grid, "--out", out, "--seeds", 0)
    written = (out / "optimizer.rate=0.01-seed0" / "encoder.safetensors").stat().st_mtime_ns
    assert "4 runs, of which 2 are finished" in run_cli("sweep", "--config", grid, "--out", out)
    assert (out / "optimizer.rate=0.01-seed0" / "encoder.safetensors").stat().st_mtime_ns == written

    runs = [Run(out / f"optimizer.rate=0.01-seed{seed}") for seed in (0, 1)]
    assert [(run.config()["seed"], run.config()["optimizer"]["rate"]) for run in runs] == [(0, 0.01), (1, 0.01)]
    assert runs[0].config()["wandb"]["group"] == "rates"
    fog = [statistics.fmean(run.report.summary()["accuracy"]["fog"]) for run in runs]
    page = (out / "comparison.html").read_text(encoding="utf-8")
    assert f"{statistics.fmean(fog):.1%} ± {100 * statistics.stdev(fog):.1f}" in page
    assert page.partition('aria-label="Loss"')[2].partition("</svg>")[0].count("<polyline") == 4
    assert "epochs was 2, is now 3" in refusal("sweep", "--config", grid, "--out", out, "--base.epochs", 3)


def test_two_finetuning_jobs_at_a_time(labelled, tmp_path):
    base = {"data": labelled, "epochs": 1, "report": {"perturbations": ["fog"]}}
    result = contrastive.sweep(
        contrastive.SweepConfig(out=tmp_path, command="finetune", seeds=[3, 4], jobs=2, base=base)
    )
    assert result.runs == ["base"] and len(result.validation[0]) == 2


def test_variants_cross_with_the_grid_and_flags_add_to_both(grid, tmp_path):
    (tmp_path / "more.yaml").write_text("variants:\n  usual:\n  same: {}\n  timed: {minutes: 1}\n")
    words = f"--config {grid} --config {tmp_path / 'more.yaml'} --out o --seeds 7"
    words += " --grid.batch-size 8 --variants.same.compile true"
    runs = planned_runs(parse(contrastive.SweepConfig, words.split(), "", None))
    assert len(runs) == 6 and {run.batch_size for run in runs.values()} == {8}
    timed = runs["timed,optimizer.rate=0.01,batch_size=8-seed7"]
    assert (timed.minutes, timed.epochs) == (1, None) and sum(bool(run.compile) for run in runs.values()) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid.optimiser.rate 1 2", "did you mean optimizer.rate"),
        ("--grid.augment.noise.p 0 2", "augment.noise.p is '2'"),
        ("--grid.seed 1 2", "sets each run's seed itself"),
        ("--grid.batch-size 8 8", "would both be"),
        ("--base.labels none", "needs labelled images"),
    ],
)
def test_a_fault_anywhere_in_the_grid_stops_it_before_any_run(flags, cause, grid, tmp_path, refusal):
    assert cause in refusal("sweep", "--config", grid, "--out", tmp_path / "out", *flags.split())
    assert not (tmp_path / "out").exists()
