"""Fitting a head with one logistic output for each label. Every kind of head gets the same loss, search and steps."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.evaluation.ranking import average_precision, best_thresholds, scorable
from contrastive.hardware import seeded
from contrastive.models.classifier import RootedLinear, roots

_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
_WITHOUT_VALIDATION = 0.1
_BATCH, _STEPS, _EPOCHS = 2560, 150, 10


class MultiLabelFit(NamedTuple):
    """A head on raw features, each label's threshold of probability, and the trained module that made its weights."""

    head: nn.Linear
    thresholds: list[float]
    penalty: float
    validation_score: float | None
    maker: nn.Module


def fit_multi_label(
    make: Callable[[], nn.Module],
    features: Tensor,
    targets: Tensor,
    in_train: Tensor,
    validation: Tensor,
    in_search: Tensor,
    seed: int,
) -> MultiLabelFit:
    """Fit the rows `in_train`. The penalty, the logits' scale and the thresholds are chosen on the rows `validation`.

    Args:
        make: Builds a module that gives the weights (C, width), with a learning `rate`, and `rooted` if it takes roots.
        in_search: The rows to fit while choosing.
    """

    def fitted(rows: Tensor, penalty: float) -> tuple[nn.Linear, nn.Module]:
        with seeded(seed):
            maker = make().to(features.device)
            return _train(maker, features[rows], targets[rows], penalty), maker

    held = targets[validation].cpu()
    if not scorable(held.numpy()).any():
        head, maker = fitted(in_train, _WITHOUT_VALIDATION)
        return MultiLabelFit(head.cpu(), [0.5] * targets.shape[1], _WITHOUT_VALIDATION, None, maker.cpu())
    trials: list[tuple[float, float, Tensor]] = []
    for penalty in _PENALTIES:
        logits = fitted(in_search, penalty)[0](features[validation].float()).cpu()
        trials.append((average_precision(logits.numpy(), held.numpy()).mean, penalty, logits))
        if len(trials) > 1 and trials[-1][0] < trials[-2][0]:
            break
    score, penalty, logits = max(trials, key=lambda trial: trial[0])
    scale, shift = _calibration(logits, held)
    head, maker = fitted(in_train, penalty)
    head.weight.mul_(scale)
    head.bias.mul_(scale).add_(shift)
    thresholds = best_thresholds((logits * scale + shift).sigmoid().numpy(), held.numpy())
    return MultiLabelFit(head.cpu(), thresholds.round(3).tolist(), penalty, score, maker.cpu())


@torch.enable_grad()
def _train(maker: nn.Module, features: Tensor, targets: Tensor, penalty: float) -> nn.Linear:
    """Minimise the cross-entropy of the known targets, plus an L2 penalty on the classifier's weights."""
    values = roots(features.float()) if maker.rooted else features.float()
    deviation, mean = torch.std_mean(values, dim=0, correction=0)
    # Halfway to standardising, since a rarely active feature is not as trustworthy as a busy one.
    scale = ((deviation + 0.01 * deviation.mean()) * deviation.mean()).sqrt() + 1e-8
    values, present, known = values.sub_(mean).div_(scale), (targets == 1).float(), (targets >= 0).float()
    bias, unit = nn.Parameter(present.mean(dim=0).logit(1e-3)), len(mean) ** -0.5
    groups: list[dict] = [{"params": maker.parameters(), "lr": maker.rate}, {"params": [bias], "lr": 0.1}]
    optimizer, steps = (
        torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True),
        max(_STEPS, _EPOCHS * len(values) // _BATCH),
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, steps)
    for _ in range(steps):
        rows = torch.randint(len(values), (_BATCH,)) if len(values) > 2 * _BATCH else slice(None)
        weight = maker() * unit
        losses = F.binary_cross_entropy_with_logits(
            (weight @ values[rows].T).T + bias, present[rows], known[rows], reduction="none"
        )
        optimizer.zero_grad()
        (losses.sum(dim=1).mean() + penalty / 2 * weight.square().sum()).backward()
        optimizer.step()
        schedule.step()
    weight = (maker() * unit / scale).detach()
    head = (RootedLinear if maker.rooted else nn.Linear)(len(mean), len(bias), device=weight.device)
    head.load_state_dict({"weight": weight, "bias": bias - weight @ mean})
    return head.requires_grad_(False)


def _calibration(logits: Tensor, targets: Tensor) -> tuple[float, float]:
    """Platt's scale and shift, shared by all labels: the penalty that ranks best leaves the logits too timid."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(logits[targets >= 0][:, None].numpy(), targets[targets >= 0].numpy())
    scale, shift = model.coef_.item(), model.intercept_.item()
    return (
        (scale, shift) if scale > 0.1 else (1, 0)
    )  # A head that learnt nothing must not have its ranking turned round.
