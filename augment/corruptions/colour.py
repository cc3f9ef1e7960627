"""Changes of tone and colour. All functions map uint8 `(N, 3, H, W)` to the same.

At a fixed hue each channel lies a fixed fraction of the way from the largest channel to the smallest, so edits of HSV
value and saturation need no round trip through HSV.
"""

from torch import Tensor

from augment.corruptions.filters import truncate
from augment.corruptions.levels import corruption


@corruption({32: [0.05, 0.1, 0.15, 0.2, 0.3], 64: [0.1, 0.2, 0.3, 0.4, 0.5], 224: [0.1, 0.2, 0.3, 0.4, 0.5]})
def brightness(images: Tensor, shift: float) -> Tensor:
    """Adds `shift` to the HSV value."""
    pixels = images.float()
    value = pixels.amax(1, keepdim=True)
    raised = (value + 255 * shift).clamp_(max=255)
    return truncate(pixels.sub_(value).mul_(raised / value.clamp(min=1)).add_(raised))


@corruption({32: [0.75, 0.5, 0.4, 0.3, 0.15], 64: [0.4, 0.3, 0.2, 0.1, 0.05], 224: [0.4, 0.3, 0.2, 0.1, 0.05]})
def contrast(images: Tensor, factor: float) -> Tensor:
    """Pulls each channel towards its mean."""
    mean = images.sum((2, 3), keepdim=True).float() / images[0, 0].numel()
    return truncate(images.float().mul_(factor).add_(mean * (1 - factor)))


@corruption(
    {
        32: [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
        64: [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (30, 0.2)],
        224: [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)],
    }
)
def saturate(images: Tensor, factor: float, shift: float) -> Tensor:
    """Scales and shifts the HSV saturation."""
    pixels = images.float()
    value = pixels.amax(1, keepdim=True)
    chroma = value - pixels.amin(1, keepdim=True)
    new_chroma = (chroma * factor + value * shift).minimum(value)
    divisor = chroma.clamp(min=1)
    pixels[:, 1:] -= divisor - chroma  # Grey has the hue of red.
    return truncate(pixels.sub_(value).mul_(new_chroma / divisor).add_(value))
