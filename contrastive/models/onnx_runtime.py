"""Running and quantising an ONNX file with onnxruntime."""

import io
import logging
import tempfile
import timeit
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stdout
from math import ceil
from pathlib import Path
from statistics import median
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import Tensor, nn

_TIMINGS = 15
_QUANTISED = ["Conv", "MatMul"]
_FLOAT_SHARE = 1 / 7


class OnnxModel(nn.Module):
    """An ONNX file's `content` as a module on the CPU, from images to its output."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.megabytes = len(content) / 1e6
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow torch down.
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self.session.run(None, {"images": images.cpu().numpy()})[0]).to(images.device)

    def __deepcopy__(self, _: dict) -> OnnxModel:
        return self

    def milliseconds(self) -> float:
        """The median latency for one image."""
        image = torch.rand(1, *self.session.get_inputs()[0].shape[1:], generator=torch.Generator())
        return 1000 * median(timeit.repeat(lambda: self(image), number=1, repeat=_TIMINGS))

    def describe(self) -> str:
        threads = self.session.get_session_options().intra_op_num_threads
        return f"{self.megabytes:.1f} MB, {self.milliseconds():.2f} ms for one image in onnxruntime, threads: {threads}"


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[Tensor]) -> None:
        self.feeds = ({"images": batch.cpu().numpy()} for batch in batches)

    def get_next(self) -> Any:
        return next(self.feeds, None)


def quantised(content: bytes, batches: Iterable[Tensor]) -> bytes:
    """The file with 8-bit weights and activations, whose ranges are set by `batches` of images.

    The first layers stay in float32: they hold few weights, and rounding costs the most there.
    """
    model = onnx.load_from_string(content)
    layers = [node.name for node in model.graph.node if node.op_type in _QUANTISED]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), ExitStack() as restore:
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        quantization.quantize_static(
            model,
            out := Path(folder, "int8.onnx"),
            _Calibration(batches),
            op_types_to_quantize=_QUANTISED,
            nodes_to_exclude=layers[: ceil(_FLOAT_SHARE * len(layers))],
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on x86 processors without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        return out.read_bytes()
