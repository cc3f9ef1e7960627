"""Contrastive pre-training for image classifiers that hold up under perturbation.

Each command is a function of its settings, such as `pretrain(PretrainConfig(data="photos"))`. They are imported on
first use, so that loading a model does not wait for the training libraries.
"""

from importlib import import_module
from typing import Any

from contrastive.errors import UserError

COMMANDS = {
    "pretrain": "Pre-train an encoder; with labels, probe it and report on its robustness",
    "probe": "Train a classifier, for one label an image or several, on a frozen encoder",
    "finetune": "Train an encoder and its classifier together, with labels",
    "robustness": "Score a classifier on perturbed test sets and write a report",
    "sweep": "Train a grid of settings with several seeds, and compare the runs",
    "compare": "Put runs side by side, with paired differences",
    "predict": "Write each image's predicted class to a CSV",
    "embed": "Write each image's features to a file; with --reduce, a map of them too",
    "export": "Write the model as ONNX, or its backbone as safetensors",
    "preview": "Draw originals, attention maps, erased regions and both training views",
    "dictionary": "Learn a sparse-coding encoder, with no labels and no back-propagation",
    "match": "Match the keypoints of two images, and find the homography between them",
}

_HOMES = {
    **{name: f"commands.{command}" for command in COMMANDS for name in (command, f"{command.title()}Config")},
    "load_encoder": "loading",
    "load_classifier": "loading",
    "AttentionPCA": "maps.projections",
    "AttentionTSNE": "maps.projections",
}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
