"""A classifier or an encoder as an ONNX model."""

import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec

import torch

from contrastive.errors import UserError
from contrastive.models.classifier import Classifier
from contrastive.models.interface import ImageEncoder


def to_onnx(model: Classifier | ImageEncoder) -> tuple[bytes, float]:
    """The file's content, and how far onnxruntime's outputs lie from the model's on a trial batch."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("exporting to ONNX needs the extra robust-contrastive[onnx]")
    import onnx
    import onnxruntime

    shape = (3, model.image_size, model.image_size)
    classifies = isinstance(model, Classifier)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (torch.zeros(2, *shape),),
            input_names=["images"],
            output_names=["logits" if classifies else "features"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]  # The exporter's stack traces hold this computer's paths.
    metadata = {"image_size": str(model.image_size), "input": "float32 RGB in [0, 1], NCHW, resized whole by bicubic"}
    lists = {name: json.dumps(values) for name in ("classes", "thresholds") if (values := getattr(model, name, None))}
    scaling = (model.encoder if isinstance(model, Classifier) else model).architecture.scaling
    onnx.helper.set_model_props(proto, metadata | lists | {"scaling": json.dumps(asdict(scaling))})
    content = proto.SerializeToString()

    images = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        gap = torch.tensor(session.run(None, {"images": images.numpy()})[0]) - model(images)
    return content, gap.abs().max().item()
