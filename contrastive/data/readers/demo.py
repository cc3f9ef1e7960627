"""The built-in demo: scikit-learn's handwritten digits, in light colours, over darkened crops of its two photographs.

The digits are the UCI optical recognition set of E. Alpaydin and C. Kaynak.
"""

import numpy as np
from PIL import Image

from contrastive.data.readers.source import Entry, Source

NAME = "demo"
_SIZE = 32
_TEST_PER_CLASS = 50
_LABELLED_PER_CLASS = 20
_UNLABELLED = 8000


def read_demo() -> Source:
    """200 labelled, 8,000 unlabelled and 500 test images. No test digit is drawn in a training image."""
    from sklearn.datasets import load_digits, load_sample_images

    digits, labels = load_digits(return_X_y=True)
    photographs = [Image.fromarray(photograph) for photograph in load_sample_images().images]
    random = np.random.default_rng(0)
    by_class = [random.permutation(np.flatnonzero(labels == label)) for label in range(10)]
    test = np.concatenate([members[:_TEST_PER_CLASS] for members in by_class])
    labelled = np.concatenate([members[_TEST_PER_CLASS:][:_LABELLED_PER_CLASS] for members in by_class])
    unlabelled = random.choice(np.setdiff1d(np.arange(len(labels)), test), _UNLABELLED)
    drawn = np.concatenate([labelled, unlabelled, test])
    entries = [
        *(Entry(f"train/{labels[digit]}/{digit}", str(labels[digit]), "train") for digit in labelled),
        *(Entry(f"unlabelled/{index}", None, "train") for index in range(_UNLABELLED)),
        *(Entry(f"test/{labels[digit]}/{digit}", str(labels[digit]), "test") for digit in test),
    ]

    def fetch(index: int) -> Image.Image:
        return _draw(digits[drawn[index]].reshape(8, 8), photographs, np.random.default_rng(index))

    return Source(NAME, NAME, np.arange(len(entries), dtype=np.uint64), entries, fetch)


def _draw(digit: np.ndarray, photographs: list[Image.Image], random: np.random.Generator) -> Image.Image:
    photograph = photographs[random.integers(len(photographs))]
    side = int(random.integers(_SIZE, 5 * _SIZE))
    left, top = (int(random.integers(length - side)) for length in photograph.size)
    crop = photograph.resize((_SIZE, _SIZE), box=(left, top, left + side, top + side))
    image = Image.fromarray((np.asarray(crop) * random.uniform(0.2, 0.5)).astype(np.uint8))

    height = int(random.integers(18, 29))
    ink = Image.fromarray((digit * 255 / 16).astype(np.uint8)).resize((height, height))
    left, top = random.integers(_SIZE - height + 1, size=2).tolist()
    image.paste(tuple(random.integers(140, 256, size=3).tolist()), (left, top), ink)
    return image
