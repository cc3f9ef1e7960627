"""Optimisers and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from timm.optim.muon import zeropower_via_newtonschulz
from torch import foreach, nn
from torch.optim import Optimizer

from contrastive.hardware import has_fast_bf16
from contrastive.settings import Share, settings

_RATES = {"muon": 0.014, "adamw": 0.003, "sgd": 0.3}
_DECAYS = {"muon": 0.05, "adamw": 0.05, "sgd": 5e-4}
_HUB_RATE = 0.05
_SUPERVISED_MUON_RATE = 0.03


@settings
class OptimizerConfig:
    name: Literal["muon", "adamw", "sgd"] | None = None
    """muon, adamw or sgd. Default: muon, which leaves the vectors to AdamW; adamw when starting from hub weights."""
    rate: PositiveFloat | None = None
    """Peak learning rate. Default: the optimiser's usual one."""
    encoder_rate: Share | None = None
    """The encoder's learning rate, as a share of that. Default: 1, or much less when starting from hub weights."""
    frozen_norms: bool | None = None
    """Keep the statistics of the encoder's batch norms as they are. Default: only when starting from hub weights."""
    weight_decay: NonNegativeFloat | None = None
    """Weight decay of the matrices. Default: the optimiser's usual one."""
    warmup: Share = 0.03
    """Share of the run over which the rate rises."""
    decay: Share = 0.7
    """Share of the run, at its end, over which the rate falls linearly to zero."""

    def with_defaults(self, from_hub: bool = False, supervised: bool = False) -> OptimizerConfig:
        name = self.name or ("adamw" if from_hub else "muon")
        return replace(
            self,
            name=name,
            rate=self.rate or (_SUPERVISED_MUON_RATE if supervised and name == "muon" else _RATES[name]),
            encoder_rate=(_HUB_RATE if from_hub else 1) if self.encoder_rate is None else self.encoder_rate,
            frozen_norms=from_hub if self.frozen_norms is None else self.frozen_norms,
            weight_decay=_DECAYS[name] if self.weight_decay is None else self.weight_decay,
        )

    def rate_factor(self, progress: float) -> float:
        """The share of the peak rate to use when the share `progress` of the run has passed."""
        rising = 0.05 + progress / self.warmup if self.warmup else 1
        falling = (1 - progress) / self.decay if self.decay else 1
        return min(1, rising, falling)


def build_optimizers(model: nn.Module, config: OptimizerConfig) -> list[Optimizer]:
    """Optimisers for a model that is already on its device. Each group holds its peak rate as `peak_lr`."""
    config = config.with_defaults()
    assert config.rate and config.encoder_rate is not None
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_matrix = sum(side > 1 for side in parameter.shape[:2]) == 2
            members[is_matrix, config.encoder_rate if "encoder." in name else 1].append(parameter)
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
