"""Pictures for a report: each perturbation on one image, and the worst failures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.robustness_eval.attacks import STEPS
from contrastive.robustness_eval.model import ModelUnderTest, as_float
from contrastive.robustness_eval.predictions import Predictions
from contrastive.robustness_eval.suites import Suite

SHOWN_SEVERITY = 3
_FAILURES, _DUPLICATES = 8, 8


@dataclass(frozen=True)
class Failure:
    """An image that is right when clean, and wrong once perturbed. `pictures` has both, each with its attention map."""

    image: str
    label: str
    predicted: str
    confidence: float
    perturbation: str
    severity: int
    pictures: list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Examples:
    samples: dict[str, Tensor]
    failures: list[Failure]
    duplicates: list[list[tuple[str, Tensor]]]
    """Pairs of duplicates: each image's name and picture."""
    severity: int = SHOWN_SEVERITY


def find_examples(model: ModelUnderTest, suite: Suite, predictions: Predictions, left_out: np.ndarray) -> Examples:
    """Make the pictures again from the predictions, so that none had to be kept."""
    with torch.no_grad(), model.accelerator.autocast():
        candidates = np.linspace(0, len(suite.indices) - 1, 32).astype(int)
        pixels = suite.images.read(suite.indices[candidates]).float()
        vividness = pixels.diff().abs().mean(dim=(1, 2, 3)) * (1 + pixels.std(dim=1).mean(dim=(1, 2)))
        batch = suite.batch(model, candidates[[int(vividness.argmax())]])  # Detail and colour show changes best.
        samples = {"clean": batch.pixels[0].cpu() / 255}
        samples |= {name: as_float(make(batch, SHOWN_SEVERITY))[0].cpu() for name, make in suite.perturbations.items()}
        failures = [_failure(model, suite, predictions, *place) for place in _worst(predictions)]
    images = suite.images
    duplicates = [
        [(images.names[index], picture) for index, picture in zip(pair, images.read(pair) / 255, strict=True)]
        for pair in images.pairs_by_interest(left_out)[:_DUPLICATES]
    ]
    return Examples(samples, failures, duplicates)


def _worst(predictions: Predictions) -> list[tuple[int, int, int]]:
    """The most confident new mistakes, each with an image and a perturbation of its own. Attacks are left out."""
    natural = ~np.isin(predictions.names, list(STEPS))[:, None, None]
    mistakes = np.array([[scores.mistakes for scores in levels] for levels in predictions.scores.values()])
    confidence = mistakes.reshape(predictions.perturbed.shape[:3]) * (predictions.clean_scores.mistakes == 0) * natural
    places: list[tuple[int, int, int]] = []
    while len(places) < _FAILURES and confidence.any():
        row, level, position = map(int, np.unravel_index(confidence.argmax(), confidence.shape))
        places.append((row, level, position))
        confidence[row] = confidence[:, :, position] = 0
    return places


def _failure(
    model: ModelUnderTest, suite: Suite, predictions: Predictions, row: int, level: int, position: int
) -> Failure:
    name, batch = str(predictions.names[row]), suite.batch(model, np.array([position]))
    perturbed = suite.perturbations[name](batch, level + 1)
    return Failure(
        image=suite.images.names[suite.indices[position]],
        label=model.task.format_label(predictions.labels[position]),
        predicted=model.task.format_label(predictions.perturbed[row, level, position]),
        confidence=float(predictions.scores[name][level].mistakes[position]),
        perturbation=name,
        severity=level + 1,
        pictures=[
            (as_float(each)[0].cpu(), batch.model.attention(each)[0].cpu()) for each in (batch.pixels, perturbed)
        ],
    )
