"""The learnt parts of a sparse-coding encoder. Each has `learn`, and gives maps (N, width, GRID, GRID) of codes."""

import torch
from kornia.feature import DenseSIFTDescriptor
from kornia.filters import gaussian_blur2d
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.matrices import principal_axes, products
from contrastive.sparse.coding import Codes, matching_pursuit, nearest_atoms
from contrastive.sparse.ksvd import learn_dictionary
from contrastive.sparse.pyramid import sparse_roots

GRID = 8
_PATCH, _POSITIONS = 6, 32
_SIGNALS_PER_ATOM = 150


class Coder(nn.Module):
    """Describes each position of a picture by a signal, codes it, and sums the codes over the cells of a grid."""

    dictionary: Tensor

    def __init__(self, length: int, atoms: int, sparsity: int) -> None:
        super().__init__()
        self.register_buffer("dictionary", torch.zeros(atoms, length))
        self.sparsity, self.width, self.wanted = sparsity, 2 * atoms, _SIGNALS_PER_ATOM * atoms

    def signals(self, pictures: Tensor) -> Tensor:
        """(N, C, H, W) to (N, rows, columns, length)."""
        raise NotImplementedError

    def code(self, signals: Tensor) -> Codes:
        """Non-negative codes, below `width`: an atom counts apart from its opposite."""
        atoms, weights = matching_pursuit(signals, self.dictionary, self.sparsity)
        return Codes(2 * atoms + (weights < 0), weights.abs())

    def sample(self, pictures: Tensor, share: float) -> Tensor:
        """Random signals to learn from, given the `share` of all learning images that these are."""
        signals = self.signals(pictures).flatten(0, 2)
        return signals[torch.randperm(len(signals))[: 1 + int(share * self.wanted)]]

    def learn(self, signals: Tensor, iterations: int) -> None:
        self.dictionary = learn_dictionary(signals, len(self.dictionary), self.sparsity, iterations)

    def forward(self, pictures: Tensor) -> Tensor:
        signals = self.signals(pictures)
        count, rows, columns, _ = signals.shape
        atoms, weights = self.code(signals.flatten(0, 2))
        down, across = (
            (torch.arange(side, device=atoms.device) * 2 + 1) * GRID // (2 * side) for side in (rows, columns)
        )
        cells = (down[:, None] * GRID + across).flatten()
        weights = weights.view(count, len(cells), -1) / torch.bincount(cells)[cells, None]
        places = cells[:, None] * self.width + atoms.view(weights.shape)
        sums = weights.new_zeros(count, GRID**2 * self.width).scatter_add_(1, places.flatten(1), weights.flatten(1))
        return sums.view(count, GRID, GRID, -1).permute(0, 3, 1, 2)


class PatchCoder(Coder):
    """Orthogonal matching pursuit of whitened patches, each without its mean and most of its contrast."""

    whitening: Tensor

    def __init__(self, planes: int, atoms: int, sparsity: int) -> None:
        super().__init__(planes * _PATCH**2, atoms, sparsity)
        self.register_buffer("whitening", torch.eye(planes * _PATCH**2))

    def signals(self, pictures: Tensor) -> Tensor:
        stride = max(1, round(min(pictures.shape[2:]) / _POSITIONS))
        patches = pictures.unfold(2, _PATCH, stride).unfold(3, _PATCH, stride).movedim(1, 3).flatten(3)
        standard = F.layer_norm(patches, patches.shape[-1:], eps=2e-4)
        return products(standard.flatten(0, 2), self.whitening.T).view(patches.shape)

    def learn(self, signals: Tensor, iterations: int) -> None:
        variances, axes = principal_axes(signals.T @ signals / len(signals))
        self.whitening = axes * (variances + 0.1).rsqrt() @ axes.T
        super().learn(signals @ self.whitening, iterations)


class BlockCoder(Coder):
    """Orthogonal matching pursuit of block features: a patch coder's sums over each cell's surroundings."""

    def signals(self, pictures: Tensor) -> Tensor:
        blocks = F.normalize(sparse_roots(F.avg_pool2d(pictures, 3, 1, 1)).movedim(1, 3), dim=3)
        return blocks - blocks.mean(dim=3, keepdim=True)


class SiftCoder(Coder):
    """Dense SIFT descriptors of the smoothed grey image, each coded by its nearest atoms."""

    def __init__(self, atoms: int, neighbours: int, image_size: int) -> None:
        super().__init__(128, atoms, 1)
        scale = max(1, round(image_size / _POSITIONS))
        self.sift = DenseSIFTDescriptor(spatial_bin_size=3 * scale, stride=3 * scale, padding=1)
        self.neighbours, self.width = neighbours, atoms

    def signals(self, pictures: Tensor) -> Tensor:
        return self.sift(gaussian_blur2d(pictures, 3, (0.5, 0.5))).movedim(1, 3)

    def code(self, signals: Tensor) -> Codes:
        atoms, weights = nearest_atoms(signals, self.dictionary, self.neighbours)
        return Codes(atoms, weights.abs())
