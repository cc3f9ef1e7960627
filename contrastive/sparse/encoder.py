"""The sparse-coding encoder."""

from collections.abc import Callable, Iterable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.config.fields import settings
from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.errors import UserError
from contrastive.models.encoder import Architecture, Encoder
from contrastive.sparse.channels import PLANES, channels
from contrastive.sparse.coders import GRID, BlockCoder, Coder, PatchCoder, SiftCoder
from contrastive.sparse.foreground import find_foreground
from contrastive.sparse.pyramid import Pyramid

_LAYERS, _BACKGROUND = 2, 0.3


@settings
class CodingConfig:
    atoms: Annotated[int, Field(ge=32, le=2048)] = 256
    """Atoms in each dictionary. Those of colour and normals patches have twice as many."""
    sparsity: Annotated[int, Field(ge=1, le=32)] = 4
    """Atoms that code a patch or a block."""
    neighbours: Annotated[int, Field(ge=1, le=32)] = 10
    """Nearest atoms that code a SIFT descriptor."""
    width: Annotated[int, Field(ge=256)] = 5000
    """The most features for an image."""
    foreground: bool = False
    """Median-filter each image, and weight the pooling towards what stands out in it."""


class SparseEncoder(Encoder):
    """Codes of patches, of blocks of those, and of SIFT descriptors, each pooled over a spatial pyramid."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.config = config = CodingConfig(**architecture.coding or {})
        planes = {name: count for name, count in PLANES.items() if self.input.depth or name in ("grey", "colour")}
        patches = {
            name: PatchCoder(count, config.atoms * min(count, 2), config.sparsity) for name, count in planes.items()
        }
        blocks = {
            f"{name}_blocks": BlockCoder(coder.width, config.atoms, config.sparsity) for name, coder in patches.items()
        }
        sift = SiftCoder(config.atoms, config.neighbours, architecture.built_for)
        self.layers: list[dict[str, Coder]] = [{**patches, "grey_sift": sift}, {**blocks}]
        coders = self.layers[0] | self.layers[1]
        total = sum(coder.width for coder in coders.values())
        self.pyramids = {
            name: Pyramid(coder.width, config.width * coder.width // total) for name, coder in coders.items()
        }
        self.coding, self.pooling = nn.ModuleDict(coders), nn.ModuleDict(self.pyramids)
        self.width = self.map_width = sum(pyramid.width for pyramid in self.pyramids.values())

    def forward(self, images: Tensor) -> Tensor:
        """Mixed precision only rounds the result."""
        device = images.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        with torch.autocast(device, enabled=False):
            maps = self._maps(_LAYERS, images)
            return torch.cat([pyramid(maps[name]) for name, pyramid in self.pyramids.items()], dim=1).to(dtype)

    def feature_map(self, images: Tensor) -> Tensor:
        """All codes, summed over the cells of a grid."""
        with torch.autocast(images.device.type, enabled=False):
            return torch.cat(list(self._maps(_LAYERS, images).values()), dim=1)

    @torch.no_grad()
    def learn(self, batches: Callable[[int], Iterable[Tensor]], count: int, iterations: int, advance: Callable) -> None:
        """Learn each layer's dictionaries, then the pyramids. `batches(n)` gives the first n of `count` images.

        An image has many signals but only one top cell, so the dictionaries need fewer images than the pyramids.
        """
        few = min(count, max(count // 3, self.layers[1]["grey_blocks"].wanted // GRID**2))
        for level, layer in enumerate(self.layers):
            samples = [
                [coder.sample(inputs[_input_of(name)], len(batch) / few) for name, coder in layer.items()]
                for batch in batches(few)
                for inputs in [self._maps(level, batch)]
            ]
            for done, (coder, signals) in enumerate(zip(layer.values(), zip(*samples, strict=True), strict=True), 1):
                coder.learn(torch.cat(signals), iterations)
                advance(0.25 * (level + done / len(layer)))
        moments = dict.fromkeys(self.pyramids, torch.zeros(()))
        for batch in batches(count):
            for name, maps in self._maps(_LAYERS, batch).items():
                moments[name] = moments[name] + self.pyramids[name].moments(maps)
        for name, pyramid in self.pyramids.items():
            pyramid.learn(moments[name])

    @torch.no_grad()
    def _maps(self, layers: int, images: Tensor) -> dict[str, Tensor]:
        """What comes out of some layers: the channels, then the first layer's maps, then all maps."""
        if images.shape[1] != self.channels:
            learnt = "with" if self.input.depth else "without"
            raise UserError(f"this encoder was learnt {learnt} depth, so call it likewise")
        images, depth = images.tensor_split([COLOR_CHANNELS], dim=1)
        if self.config.foreground:
            images, mask = find_foreground(images)
        maps = channels(images, depth)
        for level, layer in enumerate(self.layers[:layers]):
            maps = (maps if level else {}) | {name: coder(maps[_input_of(name)]) for name, coder in layer.items()}
        if self.config.foreground and layers == _LAYERS:
            weights = _BACKGROUND + (1 - _BACKGROUND) * F.adaptive_avg_pool2d(mask, GRID)
            return {name: each * weights for name, each in maps.items()}
        return maps


def _input_of(coder: str) -> str:
    return coder.partition("_")[0]


def input_rows(encoder: SparseEncoder, inputs: Tensor) -> dict[str, Tensor]:
    """What the encoder is given, as titled rows of pictures."""
    images, depth = inputs.tensor_split([COLOR_CHANNELS], dim=1)
    (smooth, mask), unused = find_foreground(images), "" if encoder.config.foreground else "\n(not in use)"
    rows = {"Original": images, "Median filter" + unused: smooth, "Foreground" + unused: smooth * (0.2 + 0.8 * mask)}
    if "depth" in (planes := channels(images, depth)):
        relief = planes["depth"] / planes["depth"].abs().amax((2, 3), True).clamp(min=1e-6)
        rows |= {"Depth": (0.5 - relief / 2).expand_as(images), "Surface normals": (planes["normals"] + 1) / 2}
    return rows
