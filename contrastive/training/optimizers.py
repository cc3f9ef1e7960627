"""The optimisers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import foreach
from torch.optim import Optimizer

from contrastive.config.training import OptimizerConfig
from contrastive.hardware import has_fast_bf16
from contrastive.methods.method import Method


def build_optimizers(method: Method, config: OptimizerConfig) -> list[Optimizer]:
    """Optimisers for a method that is already on its device. Each group holds its peak rate as `peak_lr`."""
    assert config.rate and config.encoder_rate is not None
    members = defaultdict(list)
    for share, group_parameters in method.parameter_groups(config.encoder_rate):
        for parameter in filter(lambda each: each.requires_grad, group_parameters):
            is_matrix = sum(side > 1 for side in parameter.shape[:2]) == 2
            members[is_matrix, share].append(parameter)
    matrices, vectors = (
        [
            {"params": parameters, "lr": config.rate * share, "weight_decay": config.weight_decay if wanted else 0}
            for (is_matrix, share), parameters in members.items()
            if is_matrix == wanted
        ]
        for wanted in (True, False)
    )
    optimizers: list[Optimizer]
    if config.name == "muon":
        optimizers = [Muon(matrices, config.rate), torch.optim.AdamW(vectors, fused=True)]
    elif config.name == "adamw":
        optimizers = [torch.optim.AdamW(matrices + vectors, fused=True)]
    else:
        optimizers = [torch.optim.SGD(matrices + vectors, momentum=0.9, nesterov=True, fused=True)]
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers


class Muon(Optimizer):
    """Nesterov momentum with each matrix's update orthogonalised by timm's Newton-Schulz iteration.

    timm's own optimiser always iterates in bf16, which is very slow on hardware that emulates it.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, momentum: float = 0.9) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": 0})
        native = has_fast_bf16(self.param_groups[0]["params"][0].device)
        self.dtype = torch.bfloat16 if native else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[parameter.shape].append(parameter)
                if not self.state[parameter]:
                    self.state[parameter]["velocity"] = torch.zeros_like(parameter)
            foreach.mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
            for parameters in by_shape.values():
                self._update(parameters, group["lr"], group["momentum"])

    def _update(self, parameters: list[torch.Tensor], rate: float, momentum: float) -> None:
        """Step parameters of one shape, as one batch of matrices."""
        gradients: list = [parameter.grad for parameter in parameters]
        velocities = [self.state[parameter]["velocity"] for parameter in parameters]
        foreach.lerp_(velocities, gradients, 1 - momentum)
        # Channels go last, as they lie in memory; the order of a matrix's columns does not matter.
        updates = torch.stack([u.movedim(1, -1) for u in foreach.lerp(gradients, velocities, momentum)])
        matrices = updates.flatten(2)
        matrices = zeropower_via_newtonschulz(matrices.squeeze(0), 3, [(3.4445, -4.775, 2.0315)], dtype=self.dtype)
        scale = max(1, matrices.shape[-2] / matrices.shape[-1]) ** 0.5
        steps = matrices.reshape(updates.shape).float().movedim(-1, 2).unbind()
        foreach.add_(parameters, steps, alpha=-rate * scale)
