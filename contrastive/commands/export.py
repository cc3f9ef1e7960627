"""Write a run's model for use without this package: whole as ONNX, or its backbone as safetensors."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from contrastive.config.common import DataConfig
from contrastive.config.fields import UserPath, settings, with_suffix
from contrastive.console import say
from contrastive.errors import UserError
from contrastive.models.encoder import NetworkEncoder
from contrastive.models.export import to_onnx, to_safetensors
from contrastive.pipeline.inputs import with_data_of
from contrastive.probing.tasks import task_of
from contrastive.run import Run, checked_output


@settings
class ExportConfig:
    model: UserPath
    """The run folder."""
    out: Annotated[UserPath, with_suffix(".onnx", ".safetensors")]
    """The file to write: .onnx for the classifier (or the encoder, if there is none), .safetensors for the backbone."""
    int8: bool = False
    """Quantise the ONNX file with the run's training images, and measure what that costs on its test images."""
    data: UserPath | None = None
    """For --int8: where the run's images are, if they have moved."""
    overwrite: bool = False
    """Replace that file if it exists."""

    def __post_init__(self) -> None:
        if self.int8 and self.out.suffix.lower() != ".onnx":
            raise ValueError("int8 needs an out that ends in .onnx")
        if self.data and not self.int8:
            raise ValueError("data is only used with int8")


def export(config: ExportConfig) -> Path:
    """Write the file, and say how to use it."""
    run, out = Run(config.model), config.out
    file = checked_output(out, config.overwrite)
    if not isinstance(encoder := run.encoder(), NetworkEncoder):
        kind = encoder.architecture.backbone
        raise UserError(f"{config.model} has a {kind} encoder, which runs only in this package")
    content, lines = _as_onnx(config, run, encoder) if out.suffix.lower() == ".onnx" else to_safetensors(encoder, out)
    file.write(content)
    say(*lines, *encoder.input.scaling.describe(), f"Exported: {out}")
    return out


def _as_onnx(config: ExportConfig, run: Run, encoder: NetworkEncoder) -> tuple[bytes, list[str]]:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("exporting to ONNX needs the extra robust-contrastive[onnx]")
    from contrastive.models.onnx_runtime import OnnxModel
    from contrastive.pipeline.quantisation import Quantiser

    classifier, quantiser = run.classifier() if run.has_head() or config.int8 else None, None
    if config.int8:
        stored = with_data_of(run, DataConfig())
        quantiser = Quantiser(run, replace(stored, data=config.data or stored.data))
    content, lines = to_onnx(classifier or encoder)
    lines += [task_of(classifier).decision_rule] if classifier else []
    lines.append(f"In float32: {(exact := OnnxModel(content)).describe()}")
    if quantiser:
        content = quantiser.quantise(content)
        int8 = OnnxModel(content)
        lines += [f"In int8: {int8.describe()}", *quantiser.cost(exact, int8)]
    return content, lines
