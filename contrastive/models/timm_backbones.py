"""Any convolutional network of timm as a backbone."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.errors import UserError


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
        check_name(name)
        try:
            network: Any = timm.create_model(name, pretrained=download, num_classes=0)
        except Exception as error:  # The hub's client raises errors of several libraries.
            raise UserError(f"could not load {name} from timm: {' '.join(str(error).split())}") from error
        self.network: Any = network
        _freeze_head(network, name)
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


def check_name(name: str) -> None:
    if not timm.is_model(name):
        raise UserError(f"unknown encoder {name}: give a run folder, small, a timm name such as resnet18, or timm:NAME")


def trained_size(name: str) -> int:
    """The image size at which the hub's weights were trained."""
    check_name(name)
    try:
        weights: Any = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"timm has no weights named {name}") from error
    return weights.input_size[-1]


@torch.enable_grad()
def _freeze_head(network: Any, name: str) -> None:
    """Freeze what lies past the feature map: several processes wait for a gradient from every live parameter."""
    fixed = network.pretrained_cfg.get("fixed_input_size")
    maps = None if fixed else network.eval().forward_features(torch.zeros(1, 3, 96, 96))
    if maps is None or maps.ndim != 4 or maps.shape[1] != network.num_features:
        raise UserError(f"{name} gives no convolutional feature map; choose a CNN such as resnet18")
    maps.sum().backward()
    for parameter in network.train().parameters():
        parameter.requires_grad_(parameter.grad is not None)
    network.zero_grad()


def _keep_resolution(network: nn.Module) -> tuple[str, int]:
    """Give the first convolution a stride of 1 and 3×3 taps, and drop a ResNet's first pooling.

    Returns that convolution's name, and the side that its kernel had.
    """
    name, old = next((name, module) for name, module in network.named_modules() if isinstance(module, nn.Conv2d))
    network.set_submodule(name, nn.Conv2d(old.in_channels, old.out_channels, 3, padding=1, bias=old.bias is not None))
    if hasattr(network, "maxpool"):
        network.maxpool = nn.Identity()
    return name, old.kernel_size[0]
