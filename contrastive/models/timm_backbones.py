"""Networks from timm, and its convolutional ones as backbones."""

from collections.abc import Callable
from typing import Any

import huggingface_hub as hub
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.errors import UserError

_LONGEST_WAIT = 86_400
"""Seconds. The hub's client overflows on the very long timeouts that users set to mean none."""


class TimmBackbone(nn.Module):
    """Float RGB (N, 3, H, W) to the network's last map (N, channels, h, w), and no middle one. Normalisation is inside.

    Args:
        small_stem: Keep the resolution through the stem, which would otherwise discard most of a small image.
        download: Start from the hub's weights.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, small_stem: bool, download: bool) -> None:
        super().__init__()
        network = self.network = create_network(name, download)
        maps = freeze_unused(network, network.forward_features, 96)
        if maps.ndim != 4 or maps.shape[1] != network.num_features:
            raise UserError(f"{name} gives no feature map that can be used; choose a CNN or a ViT, such as resnet18")
        self.plain_stem = _keep_resolution(network) if small_stem else None
        self.channels: int = network.num_features
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(network.pretrained_cfg[statistic])[:, None, None])

    def forward(self, images: Tensor) -> tuple[Tensor, None]:
        return self.network.forward_features((images - self.mean) / self.std), None

    def plain_weights(self) -> tuple[dict[str, Tensor], list[str]]:
        """Weights that load into timm's unchanged network, and the lines of Python that then make it compute as here.

        The small stem's 3×3 taps are padded with zeros to the usual size.
        """
        weights = self.network.state_dict()
        if not self.plain_stem:
            return weights, []
        name, side = self.plain_stem
        if side < 3:
            raise UserError("this network's first layer was widened for small images, so only .onnx can hold it")
        before = (side - 3) // 2
        weights[f"{name}.weight"] = F.pad(weights[f"{name}.weight"], (before, side - 3 - before) * 2)
        padding = (side // 2, side // 2) if side % 2 else "same"
        stem = f"model.get_submodule({name!r})"
        lines = [f"{stem}.stride, {stem}.padding = (1, 1), {padding!r}  # as trained, for small images"]
        return weights, [*lines, "model.maxpool = torch.nn.Identity()"] if hasattr(self.network, "maxpool") else lines


def create_network(name: str, download: bool, **options: Any) -> Any:
    """timm's network without its classifier."""
    check_name(name)
    try:
        if download:
            _reach_hub(name)
        return timm.create_model(name, pretrained=download, num_classes=0, **options)
    except Exception as error:  # The hub's client raises errors of several libraries.
        raise UserError(
            f"could not {'download' if download else 'build'} {name}: {' '.join(str(error).split())}"
        ) from error


def _reach_hub(name: str) -> None:
    """Fail at once if the weights are neither here nor within reach. The download would retry for a minute."""
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if repository and not hub.try_to_load_from_cache(repository, "model.safetensors"):
        hub.file_exists(repository, "config.json")


def is_transformer(name: str) -> bool:
    """Whether timm builds the network for one image size, as it does ViTs, Swin and their hybrids."""
    weights = timm.get_pretrained_cfg(name.partition(".")[0])
    return bool(weights and weights.fixed_input_size)


def licence(name: str) -> str:
    return getattr(timm.get_pretrained_cfg(name), "license", None) or "not stated"


def check_name(name: str) -> None:
    if not timm.is_model(name):
        raise UserError(
            f"unknown encoder {name}: give a run folder, small, dinov2, a timm name such as resnet18, or timm:NAME"
        )


def trained_size(name: str) -> int:
    """The image size at which the hub's weights were trained."""
    check_name(name)
    try:
        weights: Any = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"timm has no weights named {name}") from error
    return weights.input_size[-1]


@torch.enable_grad()
def freeze_unused(network: nn.Module, forward: Callable[[Tensor], Tensor], size: int) -> Tensor:
    """Freeze what `forward` does not use, as several processes wait for a gradient from every live parameter.

    Returns its output for one image.
    """
    network.eval()
    (output := forward(torch.zeros(1, 3, size, size))).sum().backward()
    for parameter in network.train().parameters():
        parameter.requires_grad_(parameter.grad is not None)
    network.zero_grad()
    return output


def _keep_resolution(network: nn.Module) -> tuple[str, int]:
    """Give the first convolution a stride of 1 and 3×3 taps, and drop a ResNet's first pooling.

    Returns that convolution's name, and the side that its kernel had.
    """
    name, old = next((name, module) for name, module in network.named_modules() if isinstance(module, nn.Conv2d))
    network.set_submodule(name, nn.Conv2d(old.in_channels, old.out_channels, 3, padding=1, bias=old.bias is not None))
    if hasattr(network, "maxpool"):
        network.maxpool = nn.Identity()
    return name, old.kernel_size[0]
