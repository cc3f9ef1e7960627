"""Finding keypoints in a picture, and describing the patch around each."""

from importlib.util import find_spec

import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from kornia.feature import SIFTDescriptor, extract_patches_from_pyramid, laf_from_center_scale_ori
from torch import Tensor
from torch.nn import functional as F

from contrastive.errors import UserError
from contrastive.models.encoder import Encoder
from contrastive.sparse.coding import nearest_atoms
from contrastive.sparse.ksvd import learn_dictionary

_RADIUS = 6
"""A patch's half side, in OpenCV's keypoint sizes."""
_SIFT_PATCH = 24
_ATOMS, _NEIGHBOURS = 128, 32


def detect(image: Tensor, most: int) -> Tensor:
    """The frames (K, 2, 3) of the strongest difference-of-Gaussian keypoints in float RGB (3, H, W).

    The detector is OpenCV's, as Kornia's takes many times as long on a CPU.
    """
    if not find_spec("cv2"):
        raise UserError("matching needs the extra robust-contrastive[match]")
    import cv2

    grey = (rgb_to_grayscale(image)[0] * 255).round().byte().cpu().numpy()
    found = cv2.SIFT.create(most, contrastThreshold=0.02).detect(grey, None)
    table = torch.tensor(np.array([(*each.pt, each.size, each.angle) for each in found], np.float32).reshape(1, -1, 4))
    frames = laf_from_center_scale_ori(table[..., :2], _RADIUS * table[..., 2, None, None], -table[..., 3:])
    return frames[0].to(image.device)


def patches(image: Tensor, frames: Tensor, side: int) -> Tensor:
    """Each frame's patch (K, C, side, side) of an image (C, H, W), turned and scaled to the frame."""
    return extract_patches_from_pyramid(image[None], frames[None], side)[0]


def sift(image: Tensor, frames: Tensor) -> Tensor:
    """RootSIFT descriptors (K, 128) of unit length."""
    describe = SIFTDescriptor(_SIFT_PATCH).to(image.device)
    return torch.cat([describe(part) for part in patches(rgb_to_grayscale(image), frames, _SIFT_PATCH).split(128)])


def encoded(encoder: Encoder, image: Tensor, frames: Tensor) -> Tensor:
    """Descriptors from an encoder's feature map of each patch, averaged over its quarters."""
    side = min(encoder.image_size, 64)
    maps = (encoder.feature_map(patches(image, part, side)) for part in frames.split(512))
    return torch.cat([F.adaptive_avg_pool2d(each, 2).flatten(1) for each in maps])


def centred(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two pictures' descriptors without what all share, of unit length."""
    mean = torch.cat([first, second]).mean(dim=0)
    return F.normalize(first - mean, dim=1), F.normalize(second - mean, dim=1)


def sparse_coded(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two pictures' descriptors as codes of unit length, by their nearest atoms in a dictionary learnt from both."""
    both = torch.cat(centred(first, second))
    dictionary = learn_dictionary(both, _ATOMS, 1, 3)
    dictionary = torch.cat([dictionary, -dictionary])
    codes = F.normalize(nearest_atoms(both, dictionary, _NEIGHBOURS, 1).dense(len(dictionary)), dim=1)
    return codes[: len(first)], codes[len(first) :]
