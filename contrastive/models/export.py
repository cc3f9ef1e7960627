"""Models as files that need no part of this package: whole as ONNX, or the backbone as safetensors."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from contrastive.models.classifier import Classifier
from contrastive.models.conv_encoder import SMALL
from contrastive.models.encoder import Encoder, NetworkEncoder


def to_onnx(model: Classifier | Encoder) -> tuple[bytes, list[str]]:
    """The file's content, and lines on its use and on how far onnxruntime's outputs lie from the model's."""
    import onnx

    from contrastive.models.onnx_runtime import OnnxModel

    shape = (model.channels, model.image_size, model.image_size)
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
    onnx.helper.set_model_props(proto, metadata | lists | {"scaling": json.dumps(asdict(model.input.scaling))})
    content = proto.SerializeToString()

    images = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        gap = OnnxModel(content)(images) - model(images)
    output = "logits, for the classes in the metadata" if classifies else "features, as the run has no classifier"
    usage = f"Input: images, float32 RGB in [0, 1], (batch, {', '.join(map(str, shape))}). Output: {output}"
    return content, [
        usage,
        f"On a trial batch, onnxruntime in float32 differs from torch by {gap.abs().max():.1e} at most",
    ]


def to_safetensors(encoder: NetworkEncoder, out: Path) -> tuple[bytes, list[str]]:
    """The content of a file `out` with the backbone's weights, and lines on how to load it."""
    name, size = encoder.architecture.backbone, encoder.architecture.built_for
    backbone: Any = encoder.backbone
    changes: list[str] = []
    if name == SMALL:
        weights = backbone.state_dict()
        making = ["from contrastive.models.small import SmallBackbone", f"model = SmallBackbone({size})"]
        normalisation = "none; give it RGB in [0, 1]"
        lines = ["timm and torchvision lack the small backbone: for them, train with --encoder resnet18, or use .onnx"]
    else:
        weights, changes = backbone.plain_weights() if hasattr(backbone, "network") else (backbone.state_dict(), [])
        options = "".join(f", {key}={value}" for key, value in getattr(encoder, "options", {}).items())
        making, lines = ["import timm, torch", f'model = timm.create_model("{name}", num_classes=0{options})'], []
        normalisation = json.dumps(
            {key: getattr(backbone, "network", backbone).pretrained_cfg[key] for key in ("mean", "std")}
        )
    loading = ["from safetensors.torch import load_file", *making, f"model.load_state_dict(load_file({out.name!r}))"]
    loading += changes
    metadata = {"architecture": name, "image_size": str(encoder.image_size), "normalisation": normalisation}
    metadata["scaling"] = json.dumps(asdict(encoder.input.scaling))
    content = safetensors.torch.save(
        {key: value.contiguous() for key, value in weights.items()}, metadata | {"loading": "\n".join(loading)}
    )
    lines += ["The file holds the backbone, without the attention block and the classifier. To load it:"]
    return content, [*lines, *(f"  {line}" for line in loading), f"Normalisation: {normalisation}"]
