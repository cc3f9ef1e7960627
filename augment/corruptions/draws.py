"""Random numbers that belong to an image, whichever batch, thread or process it is in."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

_WARM_UP = 16  # Outputs that SFC64 needs before nearby states are unrelated.


class Draws:
    """One random stream per image of an `(N, ...)` batch, keyed on the image's pixels and shape and on `key`.

    Every call gives fresh numbers, and the same sequence of calls gives the same numbers on any device.
    Identical images get identical streams. No global generator is read or advanced.
    """

    def __init__(self, images: Tensor, *key: str | int) -> None:
        self._device = images.device
        salt = xxhash.xxh3_64_intdigest(repr([str(part) for part in (*key, *images.shape[1:])]).encode())
        pixels = images.detach().contiguous().cpu().flatten().view(torch.uint8).numpy()
        rows = pixels.reshape(len(images), math.prod(images.shape[1:]) * images.element_size())
        self._seeds = [divmod(xxhash.xxh3_128_intdigest(row.data, salt), 1 << 64) for row in rows]
        self._generator = np.random.SFC64(0)
        self._calls = 0

    def uniform(self, *shape: int) -> Tensor:
        """Float32 `(N, *shape)`, uniform on [0, 1)."""
        return self.bits(24, *shape).float().mul_(2.0**-24)

    def normal(self, *shape: int) -> Tensor:
        """Float32 `(N, *shape)`, standard normal: one of 65,536 equally likely quantiles, which reach ±4.3."""
        return look_up(_normal_quantiles(self._device), self.bits(16, *shape))

    def bits(self, width: int, *shape: int) -> Tensor:
        """Int32 `(N, *shape)`, uniform on 0 .. 2**width - 1, for a `width` of at most 31."""
        word = np.dtype(np.int16 if width <= 16 else np.int32)
        count = math.prod(shape)
        outputs = _WARM_UP + math.ceil(count * word.itemsize / 8)
        self._calls += 1
        words = np.empty((len(self._seeds), count), np.int32)
        state: Any = self._generator.state
        for row, (high, low) in zip(words, self._seeds, strict=True):
            state["state"]["state"] = (high, low, self._calls, 1)
            self._generator.state = state
            row[:] = self._generator.random_raw(outputs)[_WARM_UP:].view(word)[:count]
        words &= (1 << width) - 1
        return torch.from_numpy(words).to(self._device).view(len(words), *shape)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a `(K,)` table and an int32 index of any shape, by torch's fastest route."""
    return table.index_select(0, index.flatten()).view(index.shape)


@cache
def _normal_quantiles(device: torch.device) -> Tensor:
    midpoints = torch.from_numpy((np.arange(1 << 16) + 0.5) / (1 << 16))
    return torch.special.ndtri(midpoints).float().to(device)
