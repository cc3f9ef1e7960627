"""Accuracy against training time: lightly as documented, lightly at its strongest, and our default."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from matplotlib.figure import Figure
from torch import nn

import contrastive
from benchmarks.harness import NO_WANDB, Figures, Results, now, print_table, processes
from benchmarks.peers import Peer, Recipe
from benchmarks.turns import Turns
from contrastive import hardware
from contrastive.config.defaults import default_encoder, default_image_size
from contrastive.data.decode import native_size
from contrastive.data.images import ImageSet, load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, Splits, split
from contrastive.models.conv_encoder import ConvEncoder
from contrastive.probing.probe import Probe
from contrastive.probing.tasks import task_for
from contrastive.run import Run

TITLES = {"documented": "lightly, documented", "strongest": "lightly, strongest", "ours": "robust-contrastive"}
ENTRANTS = tuple(TITLES)
RATES = {"sgd": (0.1, 0.3), "lars": (3, 10), "adamw": (0.001, 0.003)}
TEMPERATURES = (0.2, 0.1, 0.5)
GRID_STEPS = 150


def tune_peer(data: str, results: Results) -> Recipe:
    """The best optimiser and rate at the first temperature, then the best temperature, on validation images."""

    def best(recipes: list[Recipe]) -> Recipe:
        return max(
            recipes, key=lambda recipe: results.measure(f"grid: {recipe}", _try_recipe, data, recipe)["accuracy"]
        )

    found = best([Recipe(name, rate, TEMPERATURES[0]) for name, rates in RATES.items() for rate in rates])
    return best([found._replace(temperature=temperature) for temperature in TEMPERATURES])


def run(
    data: str, minutes: float, entrants: Sequence[str], shares: Sequence[float], recipe: Recipe, results: Results
) -> None:
    """Race, then print a table and draw `race.png`.

    A peer is probed on the way, with the clock stopped. Our schedule fits its budget, so each of our points is a run.
    """
    calls: dict[str, tuple] = {
        f"{name}, {minutes:g} min": (_peer, data, minutes, recipe if name == "strongest" else None)
        for name in entrants
        if name != "ours"
    }
    for length in [share * minutes for share in shares if "ours" in entrants]:
        calls[f"ours, {length:g} min"] = (_ours, data, length, results.file.parent / f"{length:g}-min")
    if missing := [name for name in calls if name not in results.figures]:
        with processes().Manager() as manager:
            turns = Turns(manager, len(missing))
            results.measure_together({name: (turns.take, *calls[name]) for name in missing})
    curves: dict[str, list[Figures]] = {}
    for name in calls:
        figures = results.figures[name]
        curves.setdefault(name.partition(",")[0], []).extend(figures | point for point in figures.get("points", [{}]))
    print(f"\nThe strongest peer uses {recipe}.")
    print_table(
        ["Entrant", "Minutes", "Linear", "kNN", "Images/s", "Peak GB"],
        (
            [
                TITLES[name],
                f"{p['minutes']:g}",
                f"{p['accuracy']:.1%}",
                f"{p['knn_accuracy']:.1%}",
                f"{p['images_per_second']:,.0f}",
                f"{p['memory_gb']:.1f}",
            ]
            for name, points in curves.items()
            for p in points
        ),
    )
    if "ours" in curves and "strongest" in curves:
        target = curves["strongest"][-1]["accuracy"]
        reached = [point["minutes"] / minutes for point in curves["ours"] if point["accuracy"] >= target]
        print(
            f"Our shortest run that reaches {target:.1%} takes {min(reached):.3g} of the time."
            if reached
            else f"No run of ours reaches {target:.1%}."
        )
    if curves:
        _draw(curves, Path(data).name, results.file.with_suffix(".png"))


def _prepare(data: str) -> tuple[Accelerator, ImageSet, Splits, ConvEncoder]:
    """The images and the untrained encoder that `pretrain` would choose."""
    accelerator, source = hardware.start(hardware.HardwareConfig()), find_images(data)
    images = load_images(source, default_image_size(native_size(source), accelerator.device))
    torch.manual_seed(0)
    encoder = contrastive.load_encoder(default_encoder(accelerator.device), images.size)
    return accelerator, images, split(images, SeenImages()), encoder


def _batch_size(accelerator: Accelerator) -> int:
    """On a CPU, more steps are worth more than more negatives, for the peer as for us."""
    return 128 if accelerator.device.type == "cpu" else 512


def _scores(encoder: nn.Module, images: ImageSet, splits: Splits, accelerator: Accelerator) -> Figures:
    probe = Probe(encoder, images, splits, task_for(images, splits), accelerator)  # type: ignore[arg-type]
    return {"accuracy": probe.score(probe.fit().layer, splits.test), "knn_accuracy": probe.knn_accuracy()}


def _try_recipe(data: str, recipe: Recipe) -> Figures:
    accelerator, images, splits, encoder = _prepare(data)
    peer = Peer(images, splits.pretrain, accelerator, _batch_size(accelerator), encoder, recipe)
    for step in range(GRID_STEPS):
        peer.step(step / GRID_STEPS)
    train = np.random.default_rng(0).permutation(np.setdiff1d(splits.train, splits.validation))[:10_000]
    return _scores(
        encoder, images, replace(splits, train=train, validation=train[::5], test=splits.validation), accelerator
    )


def _peer(turns: Turns, data: str, minutes: float, recipe: Recipe | None) -> Figures:
    accelerator, images, splits, encoder = _prepare(data)
    batch_size = _batch_size(accelerator) if recipe else 256
    peer = Peer(images, splits.pretrain, accelerator, batch_size, encoder if recipe else None, recipe)
    workers, steps, spent, points = peer.choose_workers(), 0, 0.0, []
    for share in (0.25, 1):
        started = now() - spent
        while (spent := now() - started) < share * minutes * 60:
            peer.step(spent / (minutes * 60))
            steps += 1
            started += turns.reach((now() - started) / (minutes * 60))
        points.append({"minutes": share * minutes} | _scores(peer.encoder, images, splits, accelerator))
    turns.reach(1)
    return {"points": points, "images_per_second": steps * batch_size / spent, "workers": workers}


def _ours(turns: Turns, data: str, minutes: float, out: Path) -> Figures:
    with turns.in_our_loop(60 * minutes):
        contrastive.pretrain(
            contrastive.PretrainConfig(
                data=data, out=out, overwrite=True, minutes=minutes, evaluate=False, wandb=NO_WANDB
            )
        )
    turns.reach(1)  # Compiling may have taken part of the time.
    run = Run(out)
    last, batch_size, encoder = run.metrics()[-1], run.config()["batch_size"], run.encoder()
    accelerator, images, splits, _ = _prepare(data)
    speed = last["step"] * batch_size / last["seconds"]
    return {"minutes": minutes, "images_per_second": speed} | _scores(encoder, images, splits, accelerator)


def _draw(curves: dict[str, list[Figures]], title: str, file: Path) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot([p["minutes"] for p in points], [100 * p["accuracy"] for p in points], "o-", label=TITLES[name])
    ticks = sorted({point["minutes"] for points in curves.values() for point in points})
    axes.set(
        xscale="log", xlabel="Minutes of pre-training", ylabel="Linear accuracy on the test split (%)", title=title
    )
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, dpi=110)
