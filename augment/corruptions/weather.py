"""Snow, frost, fog and spatter. All corruptions map uint8 `(N, 3, H, W)` to the same; lengths are in pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from augment.corruptions.draws import Draws
from augment.corruptions.filters import gaussian, streak, truncate, zoom_sum
from augment.corruptions.ice import frost_patches
from augment.corruptions.levels import corruption
from augment.corruptions.water import water_shading

_WATER_RGB = (175, 238, 238)
_MUD_RGB = (63, 42, 20)

_SMALL_FLAKES = [
    (0.1, 0.2, 1, 0.6, 8, 3),
    (0.1, 0.2, 1, 0.5, 10, 4),
    (0.15, 0.3, 1.75, 0.55, 10, 4),
    (0.25, 0.3, 2.25, 0.6, 12, 6),
    (0.3, 0.3, 1.25, 0.65, 14, 12),
]


@corruption(
    {
        32: [(*row, kept) for row, kept in zip(_SMALL_FLAKES, [0.95, 0.9, 0.9, 0.85, 0.8], strict=True)],
        64: [(*row, kept) for row, kept in zip(_SMALL_FLAKES, [0.8, 0.8, 0.7, 0.65, 0.6], strict=True)],
        224: [
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ],
    },
    random=True,
)
def snow(
    images: Tensor,
    draws: Draws,
    mean: float,
    deviation: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> Tensor:
    """Whitens the image and adds two layers of flakes: the peaks of zoomed noise, streaked by their fall."""
    field = zoom_sum(draws.normal(1, *images.shape[2:]), [zoom]).mul_(deviation).add_(mean)
    flakes = truncate(F.threshold(field, threshold, 0).mul_(255))
    flakes = streak(flakes, radius, sigma, draws.uniform() * 90 - 135).float()
    pixels = images.float()
    red, green, blue = pixels.split(1, dim=1)
    whitened = pixels.maximum((red * 0.299 + green * 0.587 + blue * 0.114) * 1.5 + 127.5)
    return truncate(pixels.mul_(kept).add_(whitened.mul_(1 - kept)).add_(flakes + flakes.flip(2, 3)))


@corruption(
    {
        32: [(1, 0.2, 0.2), (1, 0.3, 0.2), (0.9, 0.4, 0.2), (0.85, 0.4, 0.2), (0.75, 0.45, 0.2)],
        64: [(1, 0.3, 0.3), (0.9, 0.4, 0.3), (0.8, 0.45, 0.3), (0.75, 0.5, 0.3), (0.7, 0.55, 0.3)],
        224: [(1, 0.4, 1), (0.8, 0.6, 1), (0.7, 0.7, 1), (0.65, 0.7, 1), (0.6, 0.75, 1)],
    },
    random=True,
)
def frost(images: Tensor, draws: Draws, kept: float, added: float, scale: float) -> Tensor:
    """Mixes in a patch of a frost texture shrunk by `scale`."""
    patches = frost_patches(draws.uniform(3), images.shape[2], images.shape[3], scale)
    return truncate(images.float().mul_(kept).add_(patches.float().mul_(added)))


@corruption(
    {
        32: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        64: [(0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
        224: [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    },
    random=True,
)
def fog(images: Tensor, draws: Draws, strength: float, decay: float) -> Tensor:
    """Adds a fractal cloud and scales the sum back under the image's brightest value."""
    height, width = images.shape[2:]
    rows, columns = (max(2, 1 << (size - 1).bit_length()) for size in (height, width))
    cloud = _diamond_square(draws, rows, columns, decay)
    low, high = cloud.amin((2, 3), keepdim=True), cloud.amax((2, 3), keepdim=True)
    cloud = (cloud[..., :height, :width] - low).mul_(255 * strength / (high - low))
    pixels = images.float()
    brightest = pixels.amax((1, 2, 3), keepdim=True)
    return truncate(pixels.add_(cloud).mul_(brightest / (brightest + 255 * strength)))


def _diamond_square(draws: Draws, height: int, width: int, decay: float) -> Tensor:
    """Wrap-around height maps `(N, 1, height, width)` for sides that are powers of two."""
    noise = draws.uniform(1, height * width).sub_(0.5)
    step = min(height, width)
    corners = noise.new_zeros(len(noise), 1, height // step, width // step)
    amplitude = 1.0
    while corners.shape[2] < height:
        rows, columns = corners.shape[2:]
        jolts = (noise[..., rows * columns : 4 * rows * columns] * amplitude).unflatten(2, (3, rows, columns))
        across, down = corners + corners.roll(-1, 3), corners + corners.roll(-1, 2)
        centres = (across + across.roll(-1, 2)) / 4 + jolts[:, :, 0]
        tops = (across + centres + centres.roll(1, 2)) / 4 + jolts[:, :, 1]
        lefts = (down + centres + centres.roll(1, 3)) / 4 + jolts[:, :, 2]
        corners = F.pixel_shuffle(torch.cat([corners, tops, lefts, centres], dim=1), 2)
        amplitude /= decay**2
    return corners


@corruption(
    {
        32: [
            (0.62, 0.1, 0.7, 0.7, "water", 0.5),
            (0.65, 0.1, 0.8, 0.7, "water", 0.5),
            (0.65, 0.3, 1, 0.69, "water", 0.5),
            (0.65, 0.1, 0.7, 0.69, "mud", 0.6),
            (0.65, 0.1, 0.5, 0.68, "mud", 0.6),
        ],
        64: [
            (0.62, 0.1, 0.7, 0.7, "water", 0.6),
            (0.65, 0.1, 0.8, 0.7, "water", 0.6),
            (0.65, 0.3, 1, 0.69, "water", 0.6),
            (0.65, 0.1, 0.7, 0.68, "mud", 0.6),
            (0.65, 0.1, 0.5, 0.67, "mud", 0.6),
        ],
        224: [
            (0.65, 0.3, 4, 0.69, "water", 0.6),
            (0.65, 0.3, 3, 0.68, "water", 0.6),
            (0.65, 0.3, 2, 0.68, "water", 0.5),
            (0.65, 0.3, 1, 0.65, "mud", 1.5),
            (0.67, 0.4, 1, 0.65, "mud", 1.5),
        ],
    },
    random=True,
)
def spatter(
    images: Tensor,
    draws: Draws,
    mean: float,
    deviation: float,
    sigma: float,
    threshold: float,
    liquid: str,
    amount: float,
) -> Tensor:
    """Drops where smoothed noise peaks. `amount` is the brightness of water, or the sigma that softens mud's edge."""
    field = gaussian(draws.normal(1, *images.shape[2:]), sigma).mul_(deviation).add_(mean)
    field = F.threshold(field, threshold, 0)
    pixels = images.float()
    if liquid == "water":
        depth = field[:, 0].mul_(255).to(torch.int16) & 255  # The originals wrap around, not clip.
        colour = pixels.new_tensor(_WATER_RGB).view(3, 1, 1) * amount
        return truncate(pixels.add_(water_shading(depth)[:, None] * colour))
    opacity = F.threshold(gaussian(field.sign_(), amount), 0.8, 0)
    return truncate(pixels.add_((pixels.new_tensor(_MUD_RGB).view(3, 1, 1) - pixels).mul_(opacity)))
