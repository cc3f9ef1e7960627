"""lightly's losses, over the embeddings of all processes."""

from typing import Literal

import torch
from lightly.loss import BarlowTwinsLoss, DCLLoss, NTXentLoss, VICRegLoss
from lightly.utils import dist
from pydantic import PositiveFloat
from torch import Tensor, nn

from contrastive.settings import settings


@settings
class LossConfig:
    name: Literal["ntxent", "dcl", "vicreg", "barlow"] = "ntxent"
    """The contrastive loss."""
    temperature: PositiveFloat = 0.15
    """Temperature of ntxent and dcl."""


class GatheredLoss(nn.Module):
    """The loss of two views' embeddings (N, D), in fp32, over the whole batch of all processes.

    Gathering here, and not by the losses' own option, also makes Barlow Twins standardise over the whole batch.
    """

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.loss = {
            "ntxent": NTXentLoss(config.temperature),
            "dcl": DCLLoss(config.temperature),
            "vicreg": VICRegLoss(),
            "barlow": BarlowTwinsLoss(),
        }[config.name]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        with torch.autocast(first.device.type, enabled=False):
            pairs = torch.stack([first, second], dim=1).float()
            if dist.world_size() > 1:
                pairs = torch.cat(dist.gather(pairs))
            return self.loss(*pairs.unbind(dim=1))
