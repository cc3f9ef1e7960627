"""What a corruption is: a function of a batch, and its constants for three image sizes and five severities."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from augment.corruptions.draws import Draws

Table = Mapping[int, Sequence[Any]]
"""Image side in pixels -> for each severity, one constant or a tuple of them."""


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
        """The constants of the listed side that is nearest, on a log scale, to the geometric mean of the sides."""
        side = min(self.table, key=lambda side: abs(math.log(height * width / side**2)))
        entry = self.table[side][severity - 1]
        return entry if isinstance(entry, tuple) else (entry,)

    def __call__(self, images: Tensor, severity: int, seed: int) -> Tensor:
        draws = [Draws(images, self.name, severity, seed)] if self.random else []
        return self.function(images, *draws, *self.constants(images.shape[2], images.shape[3], severity))


def corruption(table: Table, *, random: bool = False) -> Callable[[Callable[..., Tensor]], Corruption]:
    """Binds a table of constants to the function below it, whose last parameters name the table's columns."""
    return lambda function: Corruption(function, table, random)
