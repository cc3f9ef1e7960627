"""Write a run's model for use without this package: whole as ONNX, or its backbone as safetensors."""

from pathlib import Path
from typing import Annotated

from contrastive.config.fields import UserPath, settings, with_suffix
from contrastive.console import say
from contrastive.errors import UserError
from contrastive.models.encoder import NetworkEncoder
from contrastive.models.export import to_onnx, to_safetensors
from contrastive.probing.tasks import task_of
from contrastive.run import Run, checked_output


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
    if not isinstance(encoder := run.encoder(), NetworkEncoder):
        kind = encoder.architecture.backbone
        raise UserError(f"{config.model} has a {kind} encoder, which runs only in this package")
    if out.suffix.lower() == ".safetensors":
        content, lines = to_safetensors(encoder, out)
    elif run.has_head():
        content, lines = to_onnx(classifier := run.classifier())
        lines.append(task_of(classifier).decision_rule)
    else:
        content, lines = to_onnx(encoder)
    file.write(content)
    say(*lines, *encoder.input.scaling.describe(), f"Exported: {out}")
    return out
