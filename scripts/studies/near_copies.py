"""How many altered copies are recognised, how many distinct images are merged, and the time for a large set."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageEnhance

from benchmarks.harness import Figures, Results, print_table
from contrastive.data.decode import decode
from contrastive.data.duplicates.alignment import SIDE
from contrastive.data.duplicates.near import components, find_near_duplicates

Alteration = Callable[[Image.Image, np.random.Generator], Image.Image]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="+", help="folders with train/<class>/ and test/ or val/")
    parser.add_argument("--unaltered", type=Path, nargs="+", default=[], help="more folders, only searched as they are")
    parser.add_argument("--scale", type=int, default=500_000, help="random crops in the timed set; 0 leaves it out")
    parser.add_argument("--sheets", type=Path, help="a folder for contact sheets of the unaltered pairs")


def run(options: argparse.Namespace) -> None:
    merged, found = [], {}
    for folder in [*options.data, *options.unaltered]:
        train, test = _files(folder, "train"), _files(folder, "test") or _files(folder, "val")
        originals = np.stack([decode(file, SIDE)[0] for file in train + test])
        merged.append([folder.name, *_unaltered(originals, len(train), options.sheets, folder.name)])
        if folder in options.data:
            found[folder.name] = _found(originals, test, options.seeds[0])
    print_table(["Data", "Images", "Merged", "Test images with a duplicate in train", "CPU seconds"], merged)
    found["All"] = np.hstack(list(found.values()))
    rows = [[name, *(f"{hits[row].mean():.1%}" for hits in found.values())] for row, name in enumerate(ALTERATIONS)]
    print_table(["Duplicates found", *found], [*rows, ["All", *(f"{hits.mean():.1%}" for hits in found.values())]])
    if options.scale:
        _print_scale([file for folder in options.data for file in _files(folder, "train")], options)


def _files(folder: Path, split: str) -> list[Path]:
    return sorted((folder / split).glob("*/*"))


def _unaltered(pixels: np.ndarray, train: int, sheets: Path | None, name: str) -> list[str]:
    """What is merged in a data set as it is. Its first `train` images are the training split."""
    start = time.process_time()
    pairs = find_near_duplicates(pixels.__getitem__, len(pixels))
    seconds, groups = time.process_time() - start, components(len(pixels), pairs)
    if sheets and len(pairs):
        sheets.mkdir(parents=True, exist_ok=True)
        _contact_sheet(pixels[pairs]).save(sheets / f"{name}.png")
    masks = np.bincount(groups)[groups] > 1, np.isin(groups[train:], groups[:train])
    return [f"{len(pixels):,}", *(f"{mask.sum():,} ({mask.mean():.2%})" for mask in masks), f"{seconds:.1f}"]


def _contact_sheet(pairs: np.ndarray, columns: int = 24) -> Image.Image:
    """Pairs (K, 2, 3, SIDE, SIDE), with one image above the other."""
    padded = np.pad(pairs, ((0, -len(pairs) % columns), (0, 0), (0, 0), (0, 1), (0, 1)))
    cells = padded.reshape(-1, columns, *padded.shape[1:]).transpose(0, 2, 4, 1, 5, 3)
    return Image.fromarray(cells.reshape(-1, columns * (SIDE + 1), 3))


def _found(originals: np.ndarray, test: list[Path], seed: int) -> np.ndarray:
    """Whether each copy (alterations, test images) joins its original, one of the last of `originals`.

    Each alteration is searched apart, so that no copy is reached through an easier one.
    """
    hits = []
    for number, alter in enumerate(ALTERATIONS.values()):
        pixels = np.concatenate([originals, _copies(test, alter, np.random.default_rng([seed, number]))])
        groups = components(len(pixels), find_near_duplicates(pixels.__getitem__, len(pixels)))
        hits.append(groups[-len(test) :] == groups[-2 * len(test) : -len(test)])
    return np.array(hits)


def _print_scale(files: list[Path], options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "thumbnails.npy"
        planted = _write_crops(file, files, options.scale, np.random.default_rng(options.seeds[0]))
        figures = Results(Path(folder) / "figures.json").measure("scale", _timed, file, planted)
    times = (f"{figures[name]:.0f}" for name in ("seconds", "cpu_seconds"))
    memory = f"{figures['private_gb'] - figures['private_gb_before']:.2f}"
    print_table(
        ["Images", "Seconds", "CPU seconds", "Added private memory (GB)", "Combined copies found"],
        [[f"{options.scale:,}", *times, memory, f"{figures['found']:.1%} of {planted:,}"]],
    )


def _write_crops(file: Path, sources: list[Path], count: int, random: np.random.Generator) -> int:
    """Write `count` thumbnails of turned random crops. Gives how many of the last are altered copies of the first."""
    pixels = np.lib.format.open_memmap(file, "w+", np.uint8, (count, 3, SIDE, SIDE))
    planted = min(count // 100, len(sources))
    for first, source in enumerate(random.permutation(len(sources))):
        with Image.open(sources[source]) as opened:
            picture = opened.convert("RGB")
        for row in range(first, count - planted, len(sources)):
            size = random.uniform(0.4, 0.9, 2) * picture.size
            corner = random.random(2) * (picture.size - size)
            crop = picture.crop((*corner, *(corner + size))).rotate(90 * int(random.integers(4)), expand=True)
            pixels[row] = decode(crop, SIDE)[0]
            if row < planted:
                pixels[row - planted] = decode(_combined(crop, random), SIDE)[0]
    pixels.flush()
    return planted


def _timed(file: Path, planted: int) -> Figures:
    pixels, memory = np.load(file, mmap_mode="r"), psutil.Process().memory_info()
    start, cpu_start = time.perf_counter(), time.process_time()
    pairs = find_near_duplicates(pixels.__getitem__, len(pixels))
    figures = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    groups = components(len(pixels), pairs)
    found = float((groups[:planted] == groups[len(groups) - planted :]).mean())
    return figures | {"found": found, "private_gb_before": (memory.rss - getattr(memory, "shared", 0)) / 1e9}


def _saved(picture: Image.Image, kind: str = "JPEG", quality: int = 90) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, kind, quality=quality)
    return Image.open(file)


def _recompressed(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return _saved(picture, quality=int(random.integers(50, 96)))


def _converted(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return _saved(picture, str(random.choice(["WEBP", "PNG"])), quality=80)


def _resized(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    factor = random.uniform(0.5, 1.5)
    return picture.resize((round(picture.width * factor), round(picture.height * factor)))


def _mirrored(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _turned(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """By quarter turns, or flipped in any way but from left to right."""
    return picture.transpose(Image.Transpose(int(random.integers(1, len(Image.Transpose)))))


def _cropped(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    left, top, right, bottom = (random.uniform(0, 0.05, 4) * (picture.size * 2)).round()
    return picture.crop((left, top, picture.width - right, picture.height - bottom))


def _brightened(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(random.uniform(0.8, 1.2))


def _next_frame(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Moved by up to 2% each way, with sensor noise of 1 to 4 grey levels."""
    margin = max(picture.size) // 10
    padded = Image.fromarray(np.pad(np.asarray(picture), ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    left, top = margin + random.uniform(-0.02, 0.02, 2) * picture.size
    moved = np.asarray(padded.resize(picture.size, box=(left, top, left + picture.width, top + picture.height)))
    noisy = moved + random.normal(0, random.uniform(1, 4), moved.shape)
    return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))


def _combined(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    if random.random() < 0.5:
        picture = _mirrored(picture, random)
    for alter in (_cropped, _brightened, _resized, _recompressed):
        picture = alter(picture, random)
    return picture


ALTERATIONS: dict[str, Alteration] = {
    "JPEG 50 to 95": _recompressed,
    "WebP or PNG": _converted,
    "Resized": _resized,
    "Mirrored": _mirrored,
    "Cropped": _cropped,
    "Brightness": _brightened,
    "Video frame": _next_frame,
    "Combined": _combined,
    "Turned or flipped": _turned,
}


def _copies(files: list[Path], alter: Alteration, random: np.random.Generator) -> np.ndarray:
    """Thumbnails of one altered copy of each file. An edited picture is saved as a JPEG of quality 90."""
    thumbnails = []
    for file in files:
        with Image.open(file) as opened:
            copy = alter(opened.convert("RGB"), random)
        copy = copy if copy.format else _saved(copy)
        if copy.format == "JPEG":
            copy.draft(None, (2 * SIDE, 2 * SIDE))  # As `decode` does for a file.
        thumbnails.append(decode(copy, SIDE)[0])
    return np.stack(thumbnails)
