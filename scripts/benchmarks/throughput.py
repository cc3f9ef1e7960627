"""Images per second and peak memory of each stage, at several image sizes."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import kornia.augmentation as K
import numpy as np
import torch
from accelerate import Accelerator
from PIL import Image
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import contrastive
from benchmarks.harness import NO_WANDB, Figures, Results, median_seconds, now, print_table
from benchmarks.peers import Peer, Pictures, Recipe, strong_transform
from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment, resolve_optimizer
from contrastive.data.images import ImageSet, load_images
from contrastive.data.manifest import NO_LABEL
from contrastive.data.readers.find import find_images
from contrastive.methods.contrastive import ContrastiveMethod
from contrastive.methods.method import training_views
from contrastive.models.encoder import activation_map
from contrastive.training.loop import Trainer

_IMAGES = 2000


def run(data: str, sizes: Sequence[int], results: Results) -> None:
    """Measure on 2,000 of the data's images, stored as PNG files at each size."""
    stages: dict[str, Callable[[Path, int], Figures]] = {
        "Pre-training, small": partial(_our_step, "small"),
        "Pre-training, ResNet-18": partial(_our_step, "resnet18"),
        "lightly, the same ResNet-18": _peer_step,
        "Views on one core": partial(_our_views, None),
        "Views on one core, full size": partial(_our_views, 1.0),
        "lightly's transform on one core": _lightly_views,
        "Stock Kornia on one core": _kornia_views,
        "`probe`, decoding included": _probe,
        "`robustness`, perturbed images": _robustness,
        "`embed`": _embed,
    }
    table: dict[str, list[Figures]] = {name: [] for name in stages}
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            _write_sample(data, size, Path(scratch))
            for name, stage in stages.items():
                table[name].append(results.measure(f"{name}, {size} px", stage, Path(scratch), size))
    titles = [f"{size} px" for size in sizes]
    cells = {
        name: [f"{f['images_per_second']:,.0f} ({f['memory_gb']:.1f})" for f in row] for name, row in table.items()
    }
    print_table(["Images per second (peak GB)", *titles], ([name, *row] for name, row in cells.items()))
    steps = {name: row for name, row in table.items() if "gflops" in row[0]}
    print_table(
        ["", *titles],
        [
            [f"{name}: share of peak (GFLOP/s)", *(f"{f['gflops'] / f['peak']:.0%} of {f['peak']:,.0f}" for f in row)]
            for name, row in steps.items()
        ]
        + [
            [f"{name}: views' share of a step", *(f"{f['views_share']:.1%}" for f in row)]
            for name, row in steps.items()
        ],
    )


def _write_sample(data: str, size: int, scratch: Path) -> None:
    source = find_images(data)
    labelled = [number for number, entry in enumerate(source.entries) if entry.label is not None]
    for number in np.random.default_rng(0).permutation(labelled)[:_IMAGES].tolist():
        item, path = source.fetch(number), scratch / "images" / str(source.entries[number].label) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.open(item) if isinstance(item, Path) else item
        picture.convert("RGB").resize((size, size)).save(path, compress_level=0)


def _start(scratch: Path, size: int, threads: int | None = None) -> tuple[Accelerator, ImageSet, np.ndarray]:
    """The hardware, the images, and the numbers of a batch that every tool is given."""
    accelerator = hardware.start(hardware.HardwareConfig(threads=threads))
    images = load_images(find_images(scratch / "images"), size)
    count = 256 if accelerator.device.type == "cuda" else max(32, 128 * 32 // size)
    return accelerator, images, np.flatnonzero(images.labels != NO_LABEL)[:count]


def _convolution_peak(accelerator: Accelerator) -> float:
    """The best GFLOP/s of a few large convolutions."""
    rates = []
    for count, channels, side in ((64, 128, 16), (64, 256, 14), (128, 256, 8), (32, 512, 14)):
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(accelerator.mixed_precision, torch.float32)
        maps, filters = (
            torch.randn(shape, device=accelerator.device, dtype=dtype).contiguous(memory_format=torch.channels_last)
            for shape in ((count, channels, side + 2, side + 2), (channels, channels, 3, 3))
        )
        seconds = median_seconds(partial(F.conv2d, maps, filters), 0.15)
        rates.append(2 * count * side**2 * 9 * channels**2 / seconds / 1e9)
    return max(rates)


def _our_step(encoder: str, scratch: Path, size: int) -> Figures:
    accelerator, images, indices = _start(scratch, size)
    config, batch = contrastive.PretrainConfig(), images.read(indices).to(accelerator.device)
    augment, labels = resolve_augment(config.augment, size), torch.as_tensor(images.labels[indices])
    method = ContrastiveMethod(contrastive.load_encoder(encoder, size), augment, config.twin, config.loss)
    trainer = Trainer(method, resolve_optimizer(config.optimizer), accelerator, seed=0)
    # A shared machine's speed drifts, so the peak is taken on both sides of the steps.
    peak = _convolution_peak(accelerator)
    seconds = median_seconds(lambda: trainer.take_step(batch, 0.9, labels), 2)
    peak = max(peak, _convolution_peak(accelerator))
    with FlopCounterMode(display=False) as counter, accelerator.autocast():
        method(batch[:4], 0.5, labels[:4])[0].backward()
    with torch.no_grad(), accelerator.autocast():
        maps = method.branch.encoder.feature_map(method.views.anchor(batch / 255, augment.view_size(size)).images)
    views = median_seconds(lambda: _both_views(augment, batch, maps), 0.3)
    gflops = counter.get_total_flops() * len(batch) / 4 / seconds / 1e9
    return {"images_per_second": len(batch) / seconds, "gflops": gflops, "peak": peak, "views_share": views / seconds}


def _peer_step(scratch: Path, size: int) -> Figures:
    accelerator, images, indices = _start(scratch, size)
    encoder = contrastive.load_encoder("resnet18", size)
    peer = Peer(images, indices, accelerator, len(indices), encoder, Recipe("adamw", 0.003, 0.2))
    if accelerator.device.type == "cuda":
        peer.choose_workers()
    return {"images_per_second": len(indices) / median_seconds(lambda: peer.step(0.5), 2)}


def _both_views(augment: AugmentConfig, batch: torch.Tensor, feature_maps: torch.Tensor) -> None:
    views, images = training_views(augment), batch / 255
    anchor = views.anchor(images, augment.view_size(batch.shape[-1]))
    views.partner(images, anchor, activation_map(feature_maps))


def _our_views(view_scale: float | None, scratch: Path, size: int) -> Figures:
    _, images, indices = _start(scratch, size, threads=1)
    augment, batch = resolve_augment(AugmentConfig(view_scale=view_scale), size), images.read(indices)
    with torch.no_grad():
        maps = contrastive.load_encoder("small", size).feature_map(batch / 255)
    return {"images_per_second": len(batch) / median_seconds(lambda: _both_views(augment, batch, maps), 0.7)}


def _lightly_views(scratch: Path, size: int) -> Figures:
    _, images, indices = _start(scratch, size, threads=1)
    pictures = Pictures(images, indices, strong_transform(size))
    seconds = median_seconds(lambda: torch.utils.data.default_collate([pictures[n] for n in range(len(indices))]), 0.7)
    return {"images_per_second": len(indices) / seconds}


def _kornia_views(scratch: Path, size: int) -> Figures:
    _, images, indices = _start(scratch, size, threads=1)
    batch = images.read(indices)
    stock = K.AugmentationSequential(
        K.RandomResizedCrop((size, size), scale=(0.2, 1)),
        K.RandomHorizontalFlip(),
        K.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8),
        K.RandomGrayscale(p=0.2),
    )
    return {"images_per_second": len(batch) / median_seconds(lambda: [stock(batch / 255) for _ in range(2)], 0.7)}


def _rate(count: int, command: Callable[..., object], config: object) -> Figures:
    start = now()
    command(config)
    return {"images_per_second": count / (now() - start)}


def _probe(scratch: Path, size: int) -> Figures:
    data = scratch / "images"
    for file in data.glob("*/*"):
        file.touch()  # Outdates the cache.
    config = contrastive.ProbeConfig(encoder="small", data=data, out=scratch / "run", image_size=size, wandb=NO_WANDB)
    return _rate(len(list(data.glob("*/*"))), contrastive.probe, config)


def _robustness(scratch: Path, size: int) -> Figures:
    count = max(32, 256 * 32 // size)
    config = contrastive.RobustnessConfig(model=scratch / "run", test_images=count, wandb=NO_WANDB)
    start = now()
    result = contrastive.robustness(config)
    return {"images_per_second": result.test_set.images * (1 + 5 * len(result.accuracy)) / (now() - start)}


def _embed(scratch: Path, size: int) -> Figures:
    config = contrastive.EmbedConfig(encoder=scratch / "run", data=scratch / "images", out=scratch / "features.npz")
    return _rate(len(list(scratch.glob("images/*/*"))), contrastive.embed, config)
