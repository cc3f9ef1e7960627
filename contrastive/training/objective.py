"""What the objectives share: the views, and an encoder with a head on it."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from augment.views import Anchor
from contrastive.models.encoder import Encoder
from contrastive.models.interface import activation_map
from contrastive.training.views import AugmentConfig


class Branch(nn.Module):
    """Views (N, 3, H, W) to the head's outputs (N, D) and attention maps (N, h, w).

    Args:
        chunk_size: Views that the encoder holds activations for at a time. The rest are recomputed in the
            backward pass, once the whole batch's loss is known, so every negative still counts.
    """

    def __init__(self, encoder: Encoder, head: nn.Module, chunk_size: int | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.chunk_size = chunk_size

    def forward(self, views: Tensor, *directions: Tensor) -> tuple[Tensor, Tensor]:
        """Given a direction (N, map_width) for each view, the maps show where its features point that way."""
        if self.chunk_size is None or len(views) <= self.chunk_size:
            features, maps = self._encode(views, *directions)
        else:
            count = -(-len(views) // self.chunk_size)
            chunks = zip(*(each.tensor_split(count) for each in (views, *directions)), strict=True)
            parts = [checkpoint(self._encode, *chunk, use_reentrant=False) for chunk in chunks]
            features, maps = (torch.cat(part) for part in zip(*parts, strict=True))
        return self.head(features), maps

    def _encode(self, views: Tensor, directions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        maps = self.encoder.feature_map(views)
        return self.encoder.pool(maps), activation_map(maps, directions)


class Objective(nn.Module):
    """A uint8 batch (N, 3, H, W), the run's progress from 0 to 1 and the labels (N,), to the loss.

    With the loss come the embeddings (N, D) to watch for collapse, if it can collapse.
    """

    def __init__(self, branch: Branch, augment: AugmentConfig) -> None:
        super().__init__()
        self.augment = augment.with_defaults(branch.encoder.image_size)
        self.views = augment.views(branch.encoder.image_size)
        self.branch = branch

    def anchor(self, images: Tensor) -> Anchor:
        return self.views.anchor(images, self.augment.view_size(images.shape[-1]))

    def partner(self, images: Tensor, anchor: Anchor, maps: Tensor, progress: float) -> Tensor:
        return self.views.partner(images, anchor, maps, *self.augment.started(progress)).images

    def phases(self) -> list[float]:
        """The progress at which each different kind of step is first taken."""
        return sorted({0, self.augment.erasure.after, self.augment.noise.after or 0} - {1})

    def compile_parts(self) -> None:
        """Compile the views and the encoders. lightly's losses index by masks, which would break the graph."""
        torch.compiler.reset()  # Earlier runs' versions would count towards the limit past which nothing is compiled.
        for name in ("anchor", "partner"):
            setattr(self.views, name, torch.compile(getattr(self.views, name), dynamic=False))
        for branch in self.children():
            if isinstance(branch, Branch):
                branch.compile(dynamic=False)
