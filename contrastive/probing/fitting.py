"""What fitting a head takes and gives, whatever the task."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.config.probe import HeadKind

PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)


class Rows(NamedTuple):
    """Features (N, D) with their targets, and masks (N,) of the rows to fit and of those to make choices on.

    Attributes:
        widths: The numbers of leading features that a head may use.
        clean: The rows from this one on are augmented views.
        folds: Each row's fold, if the head is to be calibrated on out-of-fold predictions.
        soft_targets: Probabilities (2, N, classes) to fit in place of the targets: while choosing, and in the end.
    """

    features: Tensor
    targets: Tensor
    train: Tensor
    validation: Tensor
    widths: Sequence[int]
    clean: int
    folds: Tensor | None = None
    soft_targets: Tensor | None = None

    def fitted_targets(self, final: bool) -> Tensor:
        return self.targets if self.soft_targets is None else self.soft_targets[int(final)]


class PseudoLabels(NamedTuple):
    """Unlabelled images, with their features and predicted probabilities (2, n, classes).

    The first are from probes that were fitted on no validation image, so that validation stays honest.
    """

    indices: np.ndarray
    features: Tensor
    probabilities: Tensor


class Fit(NamedTuple):
    """A linear layer on raw features, with what was chosen for it. One that was fine-tuned has no penalty.

    Attributes:
        validation_score: That of a fit which left the validation rows out.
        network: The module that made the weights, if a `Head` built one.
        held_out_score: Out of fold, which is more precise, if that was computed; otherwise on the validation rows.
    """

    layer: nn.Linear
    penalty: float | None
    width: int
    validation_score: float | None
    thresholds: list[float] | None = None
    network: nn.Module | None = None
    held_out_score: float | None = None


class LinearWeights(nn.Module):
    """A head's weights (classes, width), as free parameters.

    Attributes:
        rate: Their learning rate.
        rooted: Whether they apply to the features' square roots.
    """

    rate, rooted = 0.3, False

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, width))

    def forward(self) -> Tensor:
        return self.weight


class Head:
    """How a probe's weights are parameterised. This is the linear head; the registry has the others."""

    kind: HeadKind = "linear"
    notes: Sequence[str] = ()

    def build(self, width: int, targets: Tensor) -> nn.Module:
        """A fresh module that is used as `LinearWeights` is, given the training images' targets."""
        return LinearWeights(width, targets.shape[1])

    def artifacts(self, network: Any) -> tuple[dict[str, Any], bytes] | None:
        """Arrays and a picture to store of the trained module, if there is anything to show."""
        return None


def search_penalty[T](penalties: Iterable[float], trial: Callable[[float], tuple[float, T]]) -> tuple[float, float, T]:
    """Try penalties until the validation loss rises. Return the least loss, its penalty and that trial's outcome."""
    trials: list[tuple[float, float, T]] = []
    for penalty in penalties:
        loss, outcome = trial(penalty)
        if trials and loss > trials[-1][0]:
            break
        trials.append((loss, penalty, outcome))
    return min(trials, key=lambda each: each[0])
