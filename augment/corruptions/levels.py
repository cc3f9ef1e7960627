"""What a corruption is: a function of a batch, and its constants for three image sizes and five severities."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from augment.corruptions.draws import Draws

SIDES = (32, 64, 224)

Table = Mapping[int, Sequence[Any]]
"""Each of `SIDES` -> for each severity, one constant or a tuple of them."""


def nearest_side(height: int, width: int) -> int:
    """The one of `SIDES` that is nearest, on a log scale, to the geometric mean of `height` and `width`."""
    return min(SIDES, key=lambda side: abs(math.log(height * width / side**2)))


@dataclass(frozen=True)
class Corruption:
    """`function(images, *constants)`, or `function(images, draws, *constants)` if random, on uint8 `(N, 3, H, W)`."""

    function: Callable[..., Tensor]
    table: Table
    random: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    def constants(self, height: int, width: int, severity: int) -> tuple[Any, ...]:
        entry = self.table[nearest_side(height, width)][severity - 1]
        return entry if isinstance(entry, tuple) else (entry,)

    def __call__(self, images: Tensor, severity: int, seed: int) -> Tensor:
        draws = [Draws(images, self.name, severity, seed)] if self.random else []
        return self.function(images, *draws, *self.constants(images.shape[2], images.shape[3], severity))


def corruption(table: Table, *, random: bool = False) -> Callable[[Callable[..., Tensor]], Corruption]:
    """Binds a table of constants to the function below it, whose last parameters name the table's columns."""
    return lambda function: Corruption(function, table, random)
