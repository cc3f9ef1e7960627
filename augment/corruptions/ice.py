"""Procedural frost: stand-ins for the originals' four photographs, with their sizes, mean colours and contrast."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from augment.corruptions.filters import gaussian


class Texture(NamedTuple):
    size: tuple[int, int]  # Width and height.
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    frond: float  # The typical length of a crystal, in pixels.
    haze: float  # The share of the variance in slow changes of light, as opposed to crystals.


TEXTURES = (
    Texture((900, 600), (77.7, 149.1, 165.7), (26.9, 16.5, 15.3), frond=30, haze=0.7),
    Texture((560, 315), (200.8, 205.4, 214.5), (21.4, 22.1, 22.6), frond=60, haze=0.2),
    Texture((527, 350), (137.6, 152.8, 165.2), (28.5, 28.5, 29.9), frond=20, haze=0.4),
    Texture((660, 495), (112.4, 123.4, 134.8), (44.4, 43.3, 41.7), frond=45, haze=0.5),
)
_PICKS = (0, 1, 1, 2, 3)


def frost_patches(choices: Tensor, height: int, width: int, scale: float) -> Tensor:
    """Uint8 `(N, 3, height, width)` patches, chosen by `(N, 3)` numbers in [0, 1): texture, top edge, left edge."""
    pictures = []
    for picture in _shrunk_textures(scale):
        lacking = (0, max(height + 1 - picture.shape[1], 0), max(width + 1 - picture.shape[2], 0))
        pictures.append(np.pad(picture, [(0, more) for more in lacking], "reflect") if any(lacking) else picture)
    patches = []
    for pick, down, right in choices.tolist():
        picture = pictures[_PICKS[int(pick * len(_PICKS))]]
        top, left = int(down * (picture.shape[1] - height)), int(right * (picture.shape[2] - width))
        patches.append(picture[:, top : top + height, left : left + width])
    return torch.from_numpy(np.stack(patches)).to(choices.device)


@cache
def _shrunk_textures(scale: float) -> list[np.ndarray]:
    """Uint8 `(3, h, w)` pictures, sampled bilinearly with no anti-aliasing."""
    pictures = (torch.from_numpy(paint(texture))[None].float() for texture in TEXTURES)
    return [F.interpolate(p, scale_factor=float(scale), mode="bilinear")[0].round().byte().numpy() for p in pictures]


@cache
def paint(texture: Texture) -> np.ndarray:
    """The same uint8 `(3, height, width)` picture on every call: feathery crystals under uneven light."""
    random = np.random.RandomState(texture.size)  # Unlike `default_rng`, its streams are frozen.
    crystals = gaussian(torch.from_numpy(_fronds(texture, random)), 0.5).numpy()
    light = np.sum([_smooth_noise(texture.size, cells, random) / math.sqrt(cells) for cells in (4, 8, 16)], axis=0)
    pattern = math.sqrt(1 - texture.haze) * _standardise(crystals) + math.sqrt(texture.haze) * _standardise(light)
    mean, deviation = (np.array(rgb, np.float32)[:, None, None] for rgb in (texture.mean, texture.deviation))
    picture = pattern
    for _ in range(3):  # Clipping lowers the deviation, so restore it and clip again.
        picture = (_standardise(picture) * deviation + mean).clip(0, 255)
    return picture.round().astype(np.uint8)


def _fronds(texture: Texture, random: np.random.RandomState) -> np.ndarray:
    """Uint8 `(height, width)`: overlapping curved stems with needles that branch off at about 35 degrees."""
    canvas = Image.new("L", texture.size, 90)
    pen = ImageDraw.Draw(canvas)
    count, joints = int(14 * math.prod(texture.size) / texture.frond**2), int(texture.frond / 3)
    # Points are complex numbers, with a row per frond and a column per joint.
    root = (random.uniform(-0.1, 1.1, (count, 2)) * texture.size).view(np.complex128)
    length = texture.frond * random.uniform(0.5, 1.8, (count, 1))
    along = np.linspace(0, 1, joints)
    heading = np.exp(1j * (random.uniform(0, 2 * np.pi, (count, 1)) + random.normal(0, 0.5, (count, 1)) * along))
    stem = root + (heading * length / joints).cumsum(axis=1)
    turns = np.exp(1j * random.normal([[[0.6]], [[-0.6]]], 0.15, (2, count, joints)))
    left, right = stem + heading * turns * length * (1.1 - along) * random.uniform(0.05, 0.5, turns.shape)
    strokes = np.stack([stem, left, stem, right, stem], axis=-1)
    for stroke, shade in zip(strokes.reshape(count, -1), random.randint(0, 256, count).tolist(), strict=True):
        pen.line(stroke.view(np.float64).tolist(), fill=shade)
    return np.array(canvas)


def _smooth_noise(size: tuple[int, int], cells: int, random: np.random.RandomState) -> np.ndarray:
    coarse = Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def _standardise(planes: np.ndarray) -> np.ndarray:
    return (planes - planes.mean((-2, -1), keepdims=True)) / planes.std((-2, -1), keepdims=True)
