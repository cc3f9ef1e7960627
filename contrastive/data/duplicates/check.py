"""The strict test of whether two thumbnails show the same picture.

A pair must pass twice. No region may differ by more than compression and resampling explain, and the fine detail
must correlate, since two featureless tiles also differ nowhere. Limits are in grey levels, from 0 to 255. They were
set on the training splits of the data sets in `scripts/studies/near_copies.py`.
"""

from functools import cache

import numpy as np

from contrastive.data.duplicates.alignment import LUMA, SIDE, Grid, cosines, filtered, gaussian, grey

FAINT = 2.5
"""The standard deviation below which compression can leave little of an image but traces of its grain."""
_EVEN = 0.25
"""The standard deviation below which nothing is left: rounding alone gives more."""
_MAX_GAIN = 1.35
_MIN_ROUGH_CORRELATION = 0.9
_MIN_CORRELATION = 0.8

_POINTS = SIDE - 4
_COARSE, _FINE, _SHARP = Grid(_POINTS // 2, 1.3), Grid(_POINTS, 0.8), Grid(_POINTS, 0.5)
_INSIDE = np.pad(np.ones((_POINTS - 2, _POINTS - 2), np.float32), 1, constant_values=0.5)
"""Weights that halve the outermost samples, whose blur reaches past the edge of a cropped copy."""
_YCBCR = np.array([LUMA, [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)


def are_duplicates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair of uint8 images (n, 3, SIDE, SIDE), the same way round, shows one picture (n,)."""
    result = np.zeros(len(first), bool)
    pairs = np.stack([first, second], axis=1)
    means = pairs.sum(axis=(3, 4), dtype=np.uint32) / SIDE**2 @ _YCBCR.T
    chroma = means[..., 1:]
    room = 5 + 0.3 * np.linalg.norm(chroma, axis=2).max(axis=1)
    rows = np.flatnonzero(np.linalg.norm(chroma[:, 0] - chroma[:, 1], axis=1) < room)
    if not len(rows):
        return result
    brighter = means[rows, :, 0].argmax(axis=1)
    dark, bright = pairs[rows, 1 - brighter], pairs[rows, brighter]
    warp, alike, faint = _compare_roughly(grey(dark), grey(bright))
    if (kept := alike | faint).any():
        images = dark[kept].astype(np.float32), bright[kept].astype(np.float32)
        result[rows[kept]] = _compare_closely(*images, warp[kept], faint[kept])
    return result


def are_same_blank(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair of uint8 images (n, 3, SIDE, SIDE) has no detail to compare, and one colour (n,)."""
    distance = np.abs(first.mean(axis=(2, 3)) - second.mean(axis=(2, 3))).max(axis=1)
    blank = _is_blank(first) & _is_blank(second) & (distance <= 3)
    # JPEG reduces a calm sea to a few plateaus, whose outlines move with the slightest change of brightness.
    alike = _correlation(_centred(grey(first)), _centred(grey(second))) > 1 / 3
    return blank | (_is_plateaus(first) & _is_plateaus(second) & alike & (distance <= 1))


def _is_blank(images: np.ndarray) -> np.ndarray:
    """Even, with no grain. Noise on a flat colour, even black, cannot be told from the grain of a distinct tile."""
    return (grey(images).std(axis=(1, 2)) < _EVEN) & (np.ptp(images, axis=(2, 3)).max(axis=1) <= 4)


def _is_plateaus(images: np.ndarray) -> np.ndarray:
    steps = images[..., 1:] != images[..., :-1]
    return (steps.mean(axis=(1, 2, 3)) < 0.25) & (np.ptp(images, axis=(2, 3)).max(axis=1) <= 8)


def _compare_roughly(dark: np.ndarray, bright: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For lumas (n, SIDE, SIDE): the warp, whether they then correlate at half size, and whether they are faint."""
    warp = _COARSE.align(dark, bright, np.zeros((len(dark), 2, 2), np.float32), steps=2)
    samples = _COARSE.sample(dark), _COARSE.sample(bright[:, None], warp)[:, 0]
    alike = _correlation(*(image - _blurred(image, 1.5) for image in samples)) > _MIN_ROUGH_CORRELATION
    return warp, alike, samples[0].std(axis=(1, 2)) < FAINT


def _compare_closely(dark: np.ndarray, bright: np.ndarray, warp: np.ndarray, faint: np.ndarray) -> np.ndarray:
    """The full comparison of RGB images (n, 3, SIDE, SIDE) that `warp` roughly aligns."""
    gain = _gain(dark, bright, warp)
    lift = gain.clip(1, _MAX_GAIN)[:, None, None]
    dark = np.minimum(dark * lift[:, None], 255)
    greys = grey(dark), grey(bright)
    warp = _FINE.align(*greys, warp, steps=2)
    one, other = _ycbcr(_FINE.sample(dark)), _ycbcr(_FINE.sample(bright, warp))
    # Highlights finer than the thumbnail's pixels were clipped in a way that it cannot reproduce.
    clipping = (lift - 1) * _blurred(((other[:, 0] - 170) / 85).clip(0, 1), 1)

    tint, other_tint = one[:, 1:].mean(axis=(2, 3)), other[:, 1:].mean(axis=(2, 3))
    # Brightening by a factor scales the chroma; brightening by an offset does not.
    same_tint = np.linalg.norm([tint - other_tint, tint / lift[:, 0] - other_tint], axis=2).min(axis=0) < 2
    one, other = _centred(one), _centred(other)
    contrast = np.sqrt((other[:, 0].var(axis=(1, 2)) + 1) / (one[:, 0].var(axis=(1, 2)) + 1))
    one *= contrast[:, None, None, None]
    same_tone = same_tint & (gain < _MAX_GAIN) & (np.abs(np.log(contrast)) < np.log(_MAX_GAIN))

    detail, other_detail = (image[:, 0] - _blurred(image[:, 0], 2) for image in (one, other))
    texture = np.sqrt(_blurred((detail**2 + other_detail**2) / 2, 2))
    close = same_tone & _same_luma(one[:, 0] - other[:, 0], texture, clipping) & _same_chroma(one[:, 1:], other[:, 1:])
    # Weighting the regions equally keeps one strong outline from deciding.
    weights = 1 / np.sqrt(texture**2 + 1.5**2)
    related = _correlation(detail * weights, other_detail * weights) > _MIN_CORRELATION
    if (faint := faint & close).any():
        related[faint] = _share_grain(greys[0][faint], greys[1][faint], warp[faint])
    return close & related


def _gain(dark: np.ndarray, bright: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """The ratio of brightness (n,) where `bright` is not clipped."""
    unclipped = _COARSE.sample((bright >= 248).astype(np.float32), warp) < 0.05
    sums = [(image * unclipped).sum(axis=(1, 2, 3)) for image in (_COARSE.sample(bright, warp), _COARSE.sample(dark))]
    return (sums[0] + 100) / (sums[1] + 100)


def _same_luma(difference: np.ndarray, texture: np.ndarray, clipping: np.ndarray) -> np.ndarray:
    """Whether neither a spot nor the whole differs. Edges get more room, as resampling errs most there."""
    difference = difference * _INSIDE
    overall = np.sqrt((texture**2).mean(axis=(1, 2), keepdims=True))
    spots = np.abs(difference - _blurred(difference, 3)) / (4 + 0.35 * texture + 0.07 * overall + 55 * clipping)
    patches = np.abs(difference) / (5.5 + 0.4 * texture + 0.14 * overall + 80 * clipping)
    whole = _blurred(difference, 1) / (0.75 + 0.055 * texture + 20 * clipping)
    return (np.maximum(spots, patches).max(axis=(1, 2)) < 1) & ((whole**2).mean(axis=(1, 2)) < 1)


def _same_chroma(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether no region differs in chroma (n, 2, H, W), which compression keeps only coarsely."""
    difference = np.linalg.norm(_blurred(one - other, 1), axis=1)
    strength = np.sqrt(_blurred((one**2 + other**2).sum(axis=1) / 2, 2))
    return (difference < 7 + 0.45 * strength).all(axis=(1, 2))


def _share_grain(one: np.ndarray, other: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Whether faint images (n, SIDE, SIDE) agree beyond chance, as they are or aligned."""
    warp = _SHARP.align(one, other, warp, steps=3)
    aligned = _significance(_SHARP.sample(one), _SHARP.sample(other[:, None], warp)[:, 0])
    grainy = np.minimum(one.std(axis=(1, 2)), other.std(axis=(1, 2))) >= _EVEN
    # Aligning gives chance many tries, so it has the higher bar.
    return grainy & ((aligned > 6) | (_significance(one, other) > 5.5))


def _significance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The z-score (n,) of the agreement of two spectra, if unrelated coefficients have random signs.

    Large coefficients are capped, so that a shared gradient counts only as a few coincidences.
    """
    basis = cosines(one.shape[-1])
    spectra = [filtered(_centred(image), basis, basis) for image in (one, other)]
    agreement = np.prod([spectrum / np.sqrt(spectrum**2 + 1) for spectrum in spectra], axis=0)
    return agreement.sum(axis=(1, 2)) / np.sqrt((agreement**2).sum(axis=(1, 2)) + 1e-3)


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    one, other = one.reshape(len(one), -1), other.reshape(len(other), -1)
    return np.vecdot(one, other) / np.sqrt(np.vecdot(one, one) * np.vecdot(other, other) + 1e-6)


def _centred(images: np.ndarray) -> np.ndarray:
    return images - images.mean(axis=(-2, -1), keepdims=True)


def _blurred(images: np.ndarray, sigma: float) -> np.ndarray:
    weights = _blur_weights(images.shape[-1], sigma)
    return filtered(images, weights, weights)


@cache
def _blur_weights(side: int, sigma: float) -> np.ndarray:
    return gaussian(np.arange(side), side, sigma)


def _ycbcr(images: np.ndarray) -> np.ndarray:
    return (_YCBCR @ images.reshape(len(images), 3, -1)).reshape(images.shape)
