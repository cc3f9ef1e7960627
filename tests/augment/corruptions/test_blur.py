import numpy as np

SLACK = 2e-4  # Values this close below a whole number are truncated to that number.


def test_gaussian_blur(case, plain):
    c = case("gaussian_blur")
    c.check(plain.blur(c.image, *c.constants))


def test_defocus_blur(case, plain):
    c = case("defocus_blur")
    (radius, sigma), (_, height, width) = c.constants, c.image.shape
    half = max(8, int(radius))
    disk = np.hypot(*np.mgrid[-half : half + 1, -half : half + 1]) <= radius
    kernel = plain.blur(disk / disk.sum(), sigma, cut=(1 if radius <= 8 else 2) / sigma, border="reflect")
    padded = np.pad(c.image, ((0, 0), (half, half), (half, half)), "reflect")
    total = sum(w * padded[:, y : y + height, x : x + width] for (y, x), w in np.ndenumerate(kernel) if w)
    c.check(total + SLACK)  # A five-pixel disk lands within a hair of a whole number on every fifth pixel.


def test_glass_blur_copies_in_place(case, plain):
    c = case("glass_blur")
    (sigma, reach, passes), (_, height, width) = c.constants, c.image.shape
    pixels = np.floor(plain.blur(c.image, sigma) + SLACK).transpose(1, 2, 0).tolist()
    for _ in range(passes):
        draws = c.draws.bits(16, 2, height - 2 * reach, width - 2 * reach)[0]
        down, right = (draws * 2 * reach // 2**16 - reach).tolist()
        for y in range(height - reach, reach, -1):
            for x in range(width - reach, reach, -1):
                row, column = y - reach - 1, x - reach - 1
                pixels[y][x] = pixels[y + down[row][column]][x + right[row][column]]
    c.check(plain.blur(np.transpose(pixels, (2, 0, 1)), sigma))


def test_motion_blur(case, plain):
    c = case("motion_blur")
    c.check(plain.streak(c.image, *c.constants, c.draws.uniform().item() * 90 - 45))


def test_zoom_blur(case, plain):
    c = case("zoom_blur")
    step, zooms = c.constants
    layers = [plain.zoom(c.image, factor) for factor in np.arange(1, 1 + step * (zooms - 0.5), step)]
    c.check(np.mean([c.image, *layers], axis=0))
