import json
import subprocess
import sys
from pathlib import Path

import pytest

TRAINING = "--data photos --encoder small --epochs 2 --batch-size 6 --image-size 16 --augment.noise.after 0.5"
COMMANDS = [
    f"pretrain {TRAINING} --out pretrained --report.attacks --report.test-images 3",
    f"pretrain {TRAINING} --out momentum --twin.weights momentum --optimizer.name sgd --no-evaluate",
    f"pretrain {TRAINING} --out student --teacher pretrained --distill.crops 2 --report.perturbations fog",
    f"finetune {TRAINING} --encoder pretrained --out finetuned --report.perturbations fog",
    "probe --encoder pretrained --data photos --task multi --head linear --out multi",
    f"finetune {TRAINING} --encoder multi --task multi --out multi-tuned --no-evaluate",
    "robustness --model multi --perturbations fog occlusion fgsm",
    "dictionary --data photos --coding.atoms 32 --coding.width 256 --iterations 1 --out sparse",
    "probe --encoder sparse --data photos --out sparse",
    "predict --model finetuned --data photos --out predictions.csv",
    "embed --encoder pretrained --data photos --reduce pca --out features.npz",
    "match large/0-000.png large/0-000.png --descriptor sparse --out matches",
]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, write_classes, write_images):
    folder = tmp_path_factory.mktemp("pretend")
    write_classes(folder / "photos", 8)
    write_images(folder / "large", 1, size=128)
    commands = json.dumps([command.split() for command in COMMANDS])
    program = [sys.executable, Path(__file__).with_name("pretend_gpu.py"), commands]
    done = subprocess.run(program, capture_output=True, text=True, cwd=folder, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"printed": done.stderr}


def test_every_command_runs_with_no_mixed_devices_no_float64_and_no_wait_in_a_steady_step(outcome):
    assert outcome["noticed"] == ["float64", "host wait", "mixed devices"]
    assert outcome["statuses"] == [0] * len(COMMANDS), outcome["printed"]
    assert outcome["steady_steps"] >= 10 and "aten.convolution_backward.default" in outcome["operations"]
    assert outcome["faults"] == {}
