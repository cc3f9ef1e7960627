"""The speed of matching pursuit beside scikit-learn's, and keypoint matching on the Oxford affine pairs."""

import argparse
import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import torch
from sklearn.decomposition import sparse_encode
from torch.nn import functional as F

import contrastive
from benchmarks.harness import median_seconds, print_table
from contrastive import hardware
from contrastive.sparse.coding import matching_pursuit


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--oxford", type=Path, required=True, help="scenes with img1.png, img3.png and H1to3p")


def run(options: argparse.Namespace) -> None:
    hardware.start(hardware.HardwareConfig())
    torch.manual_seed(options.seeds[0])
    patches, dictionary = torch.randn(100_000, 108), F.normalize(torch.randn(256, 108))
    ours = len(patches) / median_seconds(partial(matching_pursuit, patches, dictionary, 4))
    peer = partial(sparse_encode, patches[:4000].numpy(), dictionary.numpy(), algorithm="omp", n_nonzero_coefs=4)
    theirs = 4000 / median_seconds(peer)
    print_table(
        ["Patches a second", "scikit-learn's", "Ratio"], [[f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}"]]
    )
    scenes = sorted(file.parent for file in options.oxford.glob("*/H1to3p"))
    print_table(
        ["Scene", "Descriptor", "Candidates", "Verified", "Seconds"],
        [_matched(scene, descriptor) for scene in scenes for descriptor in ("sift", "sparse")],
    )


def _matched(scene: Path, descriptor: str) -> list[str]:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        pair, truth = [scene / "img1.png", scene / "img3.png"], scene / "H1to3p"
        config = contrastive.MatchConfig(pair=pair, homography=truth, descriptor=descriptor, out=out, overwrite=True)
        result, seconds = contrastive.match(config), median_seconds(partial(contrastive.match, config), 0)
    counts = (result.correct_candidates, result.candidates), (result.correct, result.matches)
    return [
        scene.name,
        descriptor,
        *(f"{right / max(1, count):.1%} of {count:,}" for right, count in counts),
        f"{seconds:.2f}",
    ]
