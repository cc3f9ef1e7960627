"""Settings for the hardware and for W&B."""

from dataclasses import replace
from typing import Literal

from pydantic import PositiveInt

from contrastive.config.fields import settings


@settings
class HardwareConfig:
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Number format of the network; auto is the fastest that the hardware has natively."""
    threads: PositiveInt | None = None
    """CPU threads for each process. Default: this process's share of the cores."""

    def exact(self) -> HardwareConfig:
        """These settings with fp32, unless a precision was asked for."""
        return replace(self, precision="fp32") if self.precision == "auto" else self


@settings
class WandbConfig:
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """Auto follows W&B's own setting; without one it is online if you are logged in, else offline in the run folder."""
    project: str | None = None
    """The W&B project. Default: WANDB_PROJECT, else robust-contrastive."""
    group: str | None = None
    """The W&B group. Default: none; in a sweep, its folder's name."""
    images: bool = False
    """Also send the report page, which holds some of your images."""
