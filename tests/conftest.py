import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

import contrastive
from contrastive import hardware
from contrastive.cli import main
from contrastive.training.loop import Trainer

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
CLASSES = ("across", "down", "plain")


def pytest_configure():
    """Workers that each took every core would slow one another down several times over."""
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(threads := max(1, hardware.default_threads() // int(workers)))
        os.environ["OMP_NUM_THREADS"] = str(threads)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_no_login(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("CONTRASTIVE_CACHE", str(home / "cache"))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_CONFIG_DIR", str(home / "wandb-settings"))
        patch.setenv("WANDB_MODE", "disabled")
        patch.chdir(home)
        yield


def _write_images(folder, count, kind="plain", seed=0, size=32):
    """Grainy pictures with stripes across, stripes down or none."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([seed, *str(folder.name).encode()])
    for number in range(count):
        wave = 50 * np.sin(np.arange(size) * random.uniform(0.5, 1) + random.uniform(0, 6))
        stripes = {"across": wave[:, None, None], "down": wave[None, :, None]}.get(kind, 0)
        blotches = Image.fromarray(random.integers(70, 190, (4, 4, 3), dtype=np.uint8)).resize((size, size))
        pixels = np.asarray(blotches) + stripes + random.normal(0, 5, (size, size, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{seed}-{number:03}.png")


def _write_classes(folder, count, seed=0, classes=CLASSES):
    for name in classes:
        _write_images(folder / name, count, name, seed)
    return folder


@pytest.fixture(scope="session")
def write_images():
    return _write_images


@pytest.fixture(scope="session")
def write_classes():
    return _write_classes


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """48 training images and a prime number, 23, of test images, in three classes."""
    root = tmp_path_factory.mktemp("stripes")
    _write_classes(root / "train", 16)
    _write_classes(root / "test", 7, seed=1)
    _write_images(root / "test" / "plain", 2, seed=2)
    return root


@pytest.fixture(scope="session")
def finished(tmp_path_factory, labelled):
    """The result of the whole job on `labelled`, with an offline W&B run. Tests must not change its folder."""
    out = tmp_path_factory.mktemp("finished") / "run"
    config = contrastive.PretrainConfig(data=labelled, out=out, epochs=8, batch_size=16, wandb={"mode": "offline"})
    return contrastive.pretrain(config)


@pytest.fixture
def accelerator():
    return hardware.start(hardware.HardwareConfig(precision="fp32"))


@pytest.fixture
def run_cli(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*words):
        status, printed = main(list(map(str, words))), capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail with one line, and gives that line."""

    def run(*words):
        capsys.readouterr()
        assert main(list(map(str, words))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def stop_at(monkeypatch):
    """Runs a training command that gets SIGTERM during the step after `step`."""

    def run(step, *words):
        take_step = Trainer.take_step

        def stopping(self, *arguments):
            if self.step == step:
                signal.raise_signal(signal.SIGTERM)
            return take_step(self, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "take_step", stopping)
            assert main(list(map(str, words))) == 128 + signal.SIGTERM

    return run


@pytest.fixture(scope="session")
def launch():
    """Runs Python in `processes` CPU processes, and gives what they printed."""

    def run(*words, processes=2):
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc_per_node={processes}",
            *map(str, words),
        ]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=300, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def real_data():
    """Gives the folder of a real data set, or skips the test."""

    def find(name):
        root = os.environ.get("CONTRASTIVE_TEST_DATA")
        if not root or not (ROOT / root / name).exists():
            pytest.skip(f"CONTRASTIVE_TEST_DATA does not hold {name}")
        return ROOT / root / name

    return find
