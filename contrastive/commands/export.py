"""Write a run's model for use without this package: whole as ONNX, or its backbone as safetensors."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import safetensors.torch

from contrastive.errors import UserError
from contrastive.models.encoder import SMALL, Encoder
from contrastive.models.to_onnx import to_onnx
from contrastive.reporting.terminal import Terminal
from contrastive.run import Run, checked_output
from contrastive.settings import UserPath, settings, with_suffix


@settings
class ExportConfig:
    model: UserPath
    """The run folder."""
    out: Annotated[UserPath, with_suffix(".onnx", ".safetensors")]
    """The file to write: .onnx for the classifier (or the encoder, if there is none), .safetensors for the backbone."""
    overwrite: bool = False
    """Replace that file if it exists."""


def export(config: ExportConfig) -> Path:
    """Write the file, and say how to use it."""
    run, out = Run(config.model), config.out
    file = checked_output(out, config.overwrite)
    if not isinstance(encoder := run.encoder(), Encoder):
        raise UserError(f"{config.model} has a sparse-coding encoder, which runs only in this package")
    content, lines = _whole(run) if out.suffix.lower() == ".onnx" else _backbone(encoder, out)
    file.write(content)
    Terminal().say(*lines, *encoder.architecture.scaling.describe(), f"Exported: {config.out}")
    return config.out


def _whole(run: Run) -> tuple[bytes, list[str]]:
    model = run.classifier() if run.has_head() else run.encoder()
    content, gap = to_onnx(model)
    output = "logits, for the classes in the metadata" if run.has_head() else "features, as the run has no classifier"
    output += "; a label is present if its sigmoid is above its threshold there" * bool(
        getattr(model, "thresholds", None)
    )
    return content, [
        f"Input: images, float32 RGB in [0, 1], (batch, 3, {model.image_size}, {model.image_size}). Output: {output}",
        f"On a trial batch, onnxruntime differs from torch by {gap:.1e} at most",
    ]


def _backbone(encoder: Encoder, out: Path) -> tuple[bytes, list[str]]:
    name, size = encoder.architecture.backbone, encoder.architecture.built_for
    if name == SMALL:
        weights, changes = encoder.backbone.state_dict(), []
        making = ["from contrastive.models.small import SmallBackbone", f"model = SmallBackbone({size})"]
        normalisation = "none; give it RGB in [0, 1]"
        lines = ["timm and torchvision lack the small backbone: for them, train with --encoder resnet18, or use .onnx"]
    else:
        weights, changes = encoder.backbone.plain_weights()  # type: ignore[operator]
        making, lines = ["import timm, torch", f'model = timm.create_model("{name}", num_classes=0)'], []
        normalisation = json.dumps({key: encoder.backbone.network.pretrained_cfg[key] for key in ("mean", "std")})  # type: ignore[union-attr, index]
    loading = ["from safetensors.torch import load_file", *making, f"model.load_state_dict(load_file({out.name!r}))"]
    loading += changes
    metadata = {"architecture": name, "image_size": str(encoder.image_size), "normalisation": normalisation}
    metadata["scaling"] = json.dumps(asdict(encoder.architecture.scaling))
    content = safetensors.torch.save(
        {key: value.contiguous() for key, value in weights.items()}, metadata | {"loading": "\n".join(loading)}
    )
    lines += ["The file holds the backbone, without the attention block and the classifier. To load it:"]
    return content, [*lines, *(f"  {line}" for line in loading), f"Normalisation: {normalisation}"]
