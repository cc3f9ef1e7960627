"""One run of lightly-train's distillation. It is AGPL and needs an older Python, so it has its own environment."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

TIMES: list[float] = []


def note_time(*_: Any) -> None:
    TIMES.append(time.monotonic())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=json.loads)
    given = argparse.Namespace(**parser.parse_args().settings)
    os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"
    import lightly_train
    import safetensors.torch
    import timm

    out = Path(given.out)
    student: Any = timm.create_model(given.student, pretrained=True, num_classes=0)
    teacher = timm.create_model(given.teacher, pretrained=True, num_classes=0, img_size=given.size)
    student.conv_stem.register_forward_hook(note_time)
    lightly_train.pretrain(
        out=out,
        data=given.images,
        model=student,
        method="distillation",
        method_args={"teacher": teacher},
        epochs=given.epochs,
        batch_size=given.batch_size,
        precision=given.precision,
        optim_args={"lr": given.rate},
        transform_args={"image_size": (given.size, given.size)},
        trainer_args={"max_steps": given.steps},
        num_workers=1,
        overwrite=True,
    )
    weights = {name: each.contiguous() for name, each in student.state_dict().items()}
    safetensors.torch.save_file(weights, out / "student.safetensors", {"seconds": str(TIMES[-1] - TIMES[-given.steps])})


if __name__ == "__main__":
    main()
