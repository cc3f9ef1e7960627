import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from augment.corruptions import corrupt
from augment.corruptions.digital import pixelate


def sample(image, x, y, border):
    _, height, width = image.shape
    margin = int(max(np.abs(x).max(), np.abs(y).max())) + 2
    rows, columns = (np.pad(np.arange(side), margin, border) for side in (height, width))
    (left, dx), (top, dy) = np.divmod(x + margin, 1), np.divmod(y + margin, 1)
    return sum(
        image[:, rows[top.astype(int) + i], columns[left.astype(int) + j]] * wy * wx
        for i, wy in enumerate((1 - dy, dy))
        for j, wx in enumerate((1 - dx, dx))
    )


@pytest.mark.parametrize("size", [(32, 32), (64, 64), (224, 224)], ids=str)
def test_elastic_transform(case, plain, size):
    c, side = case("elastic_transform"), size[0]
    amplitude, sigma, jitter = (fraction * side for fraction in c.constants)
    old = side // 2 + side // 3 * np.array([[1, 1], [1, -1], [-1, -1]])
    new = old + jitter * (2 * c.draws.uniform(3, 2)[0].numpy() - 1)
    forward = np.vstack([new.T, np.ones(3)]) @ np.linalg.inv(np.vstack([old.T, np.ones(3)]))
    y, x = np.mgrid[:side, :side]
    source = np.tensordot(np.linalg.inv(forward)[:2], [x, y, np.ones_like(x)], 1)
    expected = sample(c.image, *np.round(source * 32) / 32, "reflect")
    if amplitude:
        dx, dy = amplitude * plain.blur(2 * c.draws.uniform(2, *size)[0].double().numpy() - 1, sigma, 3, "symmetric")
        expected = sample(expected, x + dx, y + dy, "symmetric")
    c.check(expected, worst=8)  # A position on a tie may round the other way: 1/32 of the steepest edge.


def test_elastic_transform_moves_pixels_by_the_same_fraction_at_any_size():
    def typical_shift(height, width):
        ramp = torch.linspace(0, 255, width).byte().expand(1, 3, height, width)
        return np.mean([(corrupt(ramp, "elastic_transform", 5, s).float() - ramp).abs().mean() for s in range(20)])

    assert typical_shift(150, 500) == pytest.approx(typical_shift(224, 224), rel=0.25)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(height=st.integers(1, 230), width=st.integers(1, 230), severity=st.integers(1, 5))
def test_pixelate_equals_pillow(pictures, height, width, severity):
    images, (scale,) = pictures(1, height, width), pixelate.constants(height, width, severity)
    picture = Image.fromarray(images[0].permute(1, 2, 0).numpy())
    rows, columns = (max(int(side * scale), 1) for side in (height, width))
    small = picture.resize((columns, height), Image.Resampling.BOX).resize((columns, rows), Image.Resampling.BOX)
    expected = small.resize((width, height), Image.Resampling.BOX)
    np.testing.assert_array_equal(corrupt(images, "pixelate", severity)[0].permute(1, 2, 0), expected)


def test_jpeg_compression_equals_pillow(case):
    c, file = case("jpeg_compression"), io.BytesIO()
    c.picture.save(file, "JPEG", quality=c.constants[0])
    c.check(np.transpose(Image.open(file), (2, 0, 1)), worst=0)
