import colorsys

import numpy as np


def through_hsv(image, edit):
    pixels = (image.reshape(3, -1).T / 255).tolist()
    edited = [colorsys.hsv_to_rgb(*edit(*colorsys.rgb_to_hsv(*pixel))) for pixel in pixels]
    return np.transpose(edited).reshape(image.shape) * 255


def test_brightness(case):
    c = case("brightness")
    c.check(through_hsv(c.image, lambda h, s, v: (h, s, min(v + c.constants[0], 1))))


def test_saturate(case):
    c = case("saturate")
    factor, shift = c.constants
    c.check(through_hsv(c.image, lambda h, s, v: (h, min(s * factor + shift, 1), v)))


def test_contrast(case):
    c = case("contrast")
    mean = c.image.mean(axis=(1, 2), keepdims=True)
    c.check((c.image - mean) * c.constants[0] + mean)
