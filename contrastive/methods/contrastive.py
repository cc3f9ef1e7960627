"""Contrastive learning: twin encoders must agree on two views of an image, by one of lightly's losses."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from lightly.loss import BarlowTwinsLoss, DCLLoss, NTXentLoss, VICRegLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.models.utils import update_momentum
from lightly.utils import dist
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from contrastive.config.augment import AugmentConfig
from contrastive.config.training import LossConfig, TwinConfig
from contrastive.methods.method import Method, TrainingBatch
from contrastive.models.encoder import NetworkEncoder


class ContrastiveMethod(Method):
    """The contrastive loss between the twins' embeddings of the two views. It uses no labels."""

    def __init__(self, encoder: NetworkEncoder, augment: AugmentConfig, twin: TwinConfig, loss: LossConfig) -> None:
        super().__init__(encoder, SimCLRProjectionHead(encoder.map_width, twin.hidden, twin.embedding), augment)
        self.twin = copy.deepcopy(self.branch).requires_grad_(False) if twin.weights == "momentum" else None
        self.momentum = twin.momentum
        self.criterion = GatheredLoss(loss)
        self.after_step()  # The twin is updated ahead of every step, the first included.

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        anchor = self.views.anchor(batch.images, self.view_sizes[0])
        first, maps = (self.twin or self.branch)(anchor.images)
        partner = self.views.partner(batch.images, anchor, maps, *self.augment.started(batch.progress))
        second, _ = self.branch(partner.images)
        return self.criterion(first, second), first.detach()

    @torch.no_grad()
    def after_step(self) -> None:
        if self.twin:
            update_momentum(self.branch, self.twin, self.momentum)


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
        self.positions: dict[tuple, Tensor] = {}

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        with torch.autocast(first.device.type, enabled=False):
            pairs = torch.stack([first, second], dim=1).float()
            if dist.world_size() > 1:
                pairs = torch.cat(dist.gather(pairs))
            with _CachedMaskIndexing(self.positions):
                return self.loss(*pairs.unbind(dim=1))


class _CachedMaskIndexing(TorchFunctionMode):
    """Replaces `tensor[mask]` by a look-up of the positions that the mask had in the first call.

    lightly's losses pick diagonals by boolean masks, and each such pick makes the host wait for a GPU to count.
    The masks depend on the batch's shape alone, so they need counting only once.
    """

    def __init__(self, positions: dict[tuple, Tensor]) -> None:
        super().__init__()
        self.positions = positions
        self.picks = 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is Tensor.__getitem__:
            tensor, index = args
            mask = index[1] if isinstance(index, tuple) and len(index) == 2 and index[0] is ... else index
            if isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.shape == tensor.shape:
                self.picks += 1
                key = (self.picks, mask.shape, tensor.device)
                if key not in self.positions:
                    self.positions[key] = mask.flatten().nonzero()[:, 0].to(tensor.device)
                return tensor.flatten().index_select(0, self.positions[key])
        return func(*args, **(kwargs or {}))
