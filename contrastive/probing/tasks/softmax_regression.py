"""Multinomial logistic regression with temperature scaling. It is hand-written to run on the features' device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.matrices import principal_axes, products
from contrastive.models.classifier import padded_head
from contrastive.probing.fitting import PENALTIES, Fit, Rows, search_penalty

_WITHOUT_VALIDATION = 0.01
_ITERATIONS = 40
_SAMPLE = 8_000
_SEARCH_ROWS = 16_000
_CALIBRATION_ROWS = 400
_FACTORS = torch.logspace(-1.5, 1.5, 121)


class LogisticRegression:
    """L2-penalised regression on standardised features (N, D), solved by L-BFGS.

    The solver works in coordinates that whiten the features, where it needs tens of iterations, not hundreds.
    """

    def __init__(self, features: Tensor, classes: int) -> None:
        sample = features[_spread(len(features), _SAMPLE)].float()
        deviation, self.mean = torch.std_mean(sample, dim=0, correction=0)
        self.scale = deviation + 0.01 * deviation.mean() + 1e-8  # A nearly dead feature must not be blown up.
        sample = self.standardised(sample)
        if len(sample) < sample.shape[1]:  # The weights then lie in the span of the rows, which is quicker to find.
            self.variances, mixes = principal_axes(sample @ sample.T / len(sample))
            self.axes = torch.linalg.qr(sample.T @ mixes.flip(1)).Q.flip(1)
        else:
            self.variances, self.axes = principal_axes(sample.T @ sample / len(sample))
        self.weight = sample.new_zeros(classes, features.shape[1])
        self.bias = sample.new_zeros(classes)

    def standardised(self, features: Tensor) -> Tensor:
        return features.to(torch.float32, copy=True).sub_(self.mean).div_(self.scale)

    @torch.enable_grad()
    def fit(self, standard: Tensor, labels: Tensor, penalty: float) -> None:
        """Fit standardised features, starting from the last fit."""
        curvature = 0.5 / len(self.bias)
        whitening = (self.axes * (curvature * self.variances + penalty).rsqrt()).contiguous()
        change = standard.new_zeros(len(self.bias), whitening.shape[1]).requires_grad_()
        shift = torch.zeros_like(self.bias, requires_grad=True)
        solver = torch.optim.LBFGS(
            [change, shift], max_iter=_ITERATIONS, tolerance_change=1e-5, line_search_fn="strong_wolfe"
        )

        def solution() -> tuple[Tensor, Tensor]:
            return self.weight + products(whitening, change).T, self.bias + shift * curvature**-0.5

        def objective() -> Tensor:
            solver.zero_grad()
            weight, bias = solution()
            loss = F.cross_entropy(products(standard, weight) + bias, labels) + penalty / 2 * weight.square().sum()
            loss.backward()
            return loss.detach()

        solver.step(objective)
        self.weight, self.bias = (value.detach() for value in solution())

    def head(self, width: int) -> nn.Linear:
        """The fit as a layer on `width` raw features, which ignores any beyond those that were fitted."""
        weight = self.weight / self.scale
        return padded_head(weight, self.bias - weight @ self.mean, width)


def fit_softmax(rows: Rows, classes: int) -> Fit:
    """Fit the training rows, with the penalty and the width that give the lowest validation loss.

    While these are being chosen, validation rows are left out of the fit even if they are training rows. Augmented
    views count in the choice, but not in the validation accuracy.
    """
    features, labels, train = rows.features, rows.targets, rows.train
    models = {width: LogisticRegression(features[train, :width], classes) for width in rows.widths}
    searches = {width: _search(model, rows._replace(features=features[:, :width])) for width, model in models.items()}
    width = min(searches, key=lambda each: searches[each][0])
    model, penalty, scored = models[width], searches[width][1], rows.validation[: rows.clean].nonzero()[:, 0]
    logits, truth = model.head(width)(features[scored, :width].float()), labels[scored]
    validated = (logits.argmax(dim=1) == truth).sum().item() / len(truth) if len(truth) else None
    model.fit(model.standardised(features[train, :width]), rows.fitted_targets(final=True)[train], penalty)
    head = model.head(features.shape[1])
    if rows.folds is not None:
        if len(truth) < _CALIBRATION_ROWS and train.sum() <= _SEARCH_ROWS:
            fitted, clean = features[train, :width], int(train[: rows.clean].sum())
            logits, truth = _out_of_fold(fitted, labels[train], classes, rows.folds[train], penalty, clean)
        scale_temperature(head, logits, truth)
    held_out = (logits.argmax(dim=1) == truth).float().mean().item() if len(truth) else None
    return Fit(head.cpu(), penalty, width, validated, held_out_score=held_out)


def _out_of_fold(
    features: Tensor, labels: Tensor, classes: int, folds: Tensor, penalty: float, clean: int
) -> tuple[Tensor, Tensor]:
    """Logits of enough of the first `clean` rows, each from a fit without its fold, and their labels.

    Each fit standardises afresh. Rows that helped to set the scale get smaller logits than new images do.
    """
    logits, truth = [features.new_empty(0, classes, dtype=torch.float32)], [labels[:0]]
    for fold in folds.unique().tolist():
        rest = folds != fold
        held = (~rest & torch.isin(labels, labels[rest]))[:clean].nonzero()[:, 0]
        if len(held) and sum(map(len, truth)) < _CALIBRATION_ROWS:
            model = LogisticRegression(features[rest], classes)
            model.fit(model.standardised(features[rest]), labels[rest], penalty)
            logits.append(F.linear(model.standardised(features[held]), model.weight, model.bias))
            truth.append(labels[held])
    return torch.cat(logits), torch.cat(truth)


def _search(model: LogisticRegression, rows: Rows) -> tuple[float, float]:
    """The best validation loss and its penalty. The model keeps that fit.

    Many rows are thinned out for the search. The penalty is then scaled down to weigh as much against all of them.
    """
    if not rows.validation.any():
        return float("inf"), _WITHOUT_VALIDATION
    every, targets = (rows.train & ~rows.validation).nonzero()[:, 0], rows.fitted_targets(final=False)
    chosen = every[_spread(len(every), _SEARCH_ROWS)]
    fitted, held = model.standardised(rows.features[chosen]), model.standardised(rows.features[rows.validation])

    def trial(penalty: float) -> tuple[float, tuple[Tensor, Tensor]]:
        model.fit(fitted, targets[chosen], penalty)
        loss = F.cross_entropy(F.linear(held, model.weight, model.bias), targets[rows.validation])
        return loss.item(), (model.weight, model.bias)

    penalties = [each for each in PENALTIES if each <= max(0.01, 1000 / len(fitted))]
    loss, penalty, (model.weight, model.bias) = search_penalty(penalties, trial)
    return loss, penalty * (len(chosen) / len(every))


def _spread(count: int, most: int) -> Tensor:
    """At most `most` evenly spaced positions below `count`."""
    return torch.arange(min(count, most)) * count // min(count, most)


def scale_temperature(head: nn.Linear, logits: Tensor, labels: Tensor) -> None:
    """Scale `head` by what suits the `logits` (N, C) of images that it, or its like, was not fitted on."""
    if not len(labels):
        return
    logits, labels = logits.float().cpu(), labels.cpu()
    right = logits.argmax(dim=1) == labels
    # Platt's targets: a few answers that are all right do not prove certainty.
    targets = torch.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(factor: Tensor) -> Tensor:
        """The first term alone leaves weak heads under-confident, and the second alone is noisier on few labels."""
        confidence = (factor * logits).softmax(dim=1).amax(dim=1).clamp(max=1 - 1e-6)
        return F.cross_entropy(factor * logits, labels) + F.binary_cross_entropy(confidence, targets)

    factor = min(_FACTORS, key=lambda each: loss(each).item()).item()
    head.weight.mul_(factor)
    head.bias.mul_(factor)
