"""Refusing images that are not float in [0, 1], which would otherwise be clamped or misjudged in silence."""

import torch
from torch import Tensor, nn

_SLACK = 0.5
"""Bicubic resizing and added noise overshoot a little. Normalised and 0 to 255 images do by much more."""


class UnitRangeCheck:
    """Checks every batch on a CPU. On a GPU it checks only the first, since reading values makes the host wait."""

    def __init__(self) -> None:
        self.done_on_gpu = False
        self.enabled = True

    def __call__(self, images: Tensor) -> None:
        if not self.enabled or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return
        if not images.is_floating_point():
            raise ValueError(f"images must be float in [0, 1], not {images.dtype}; divide them by 255")
        if images.numel() and not images.is_meta and (images.is_cpu or not self.done_on_gpu):
            least, most = images.detach().aminmax()
            if least < -_SLACK or most > 1 + _SLACK:
                advice = "divide them by 255" if least >= 0 and most > 8 else "leave out Normalize"
                raise ValueError(f"images must be in [0, 1], but lie from {least:.3g} to {most:.3g}; {advice}")
            self.done_on_gpu |= not images.is_cpu


def without_range_checks[M: nn.Module](module: M) -> M:
    """Turn off the checks inside `module`, for a caller that makes the images itself."""
    for part in module.modules():
        if isinstance(check := getattr(part, "check_range", None), UnitRangeCheck):
            check.enabled = False
    return module
