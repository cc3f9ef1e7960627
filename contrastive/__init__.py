"""Contrastive pre-training for image classifiers that hold up under perturbation.

Each command is a function of its settings, such as `pretrain(PretrainConfig(data="photos"))`. They are imported on
first use, so that loading a model does not wait for the training libraries.
"""

from importlib import import_module
from typing import Any

from contrastive.errors import UserError

COMMANDS = (
    "pretrain",
    "probe",
    "finetune",
    "robustness",
    "sweep",
    "compare",
    "predict",
    "embed",
    "export",
    "preview",
    "dictionary",
    "match",
)

_HOMES = {
    **{name: f"commands.{command}" for command in COMMANDS for name in (command, f"{command.title()}Config")},
    "load_encoder": "loading",
    "load_classifier": "loading",
    "AttentionPCA": "evaluation.projections",
    "AttentionTSNE": "evaluation.projections",
}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
