"""Fitting a head with one logistic output for each label. Every kind of head gets the same loss, search and steps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from contrastive.hardware import seeded
from contrastive.models.classifier import RootedLinear, roots
from contrastive.probing.fitting import PENALTIES, Fit, Head, Rows, search_penalty
from contrastive.probing.tasks.average_precision import average_precision, best_thresholds, scorable

_WITHOUT_VALIDATION, _LEAST_PENALTY = 0.1, 1e-4
_BATCH, _STEPS, _EPOCHS = 2560, 150, 10


def fit_sigmoid(rows: Rows, head: Head, seed: int) -> Fit:
    """Fit the training rows. The penalty, the logits' scale and the thresholds are chosen on clean validation rows."""
    width, clean = max(rows.widths), torch.arange(len(rows.train), device=rows.train.device) < rows.clean
    features, targets = rows.features[:, :width], rows.targets
    held, truth = features[rows.validation & clean].float(), targets[rows.validation & clean].cpu()

    def fitted(chosen: Tensor, penalty: float, final: bool = False) -> tuple[nn.Linear, nn.Module]:
        with seeded(seed):
            network = head.build(width, targets[rows.train & clean].cpu()).to(features.device)
            return _train(network, features[chosen], rows.fitted_targets(final)[chosen], penalty), network

    def trial(penalty: float) -> tuple[float, Tensor]:
        logits = fitted(rows.train & ~rows.validation, penalty)[0](held).cpu()
        return -average_precision(logits.numpy(), truth.numpy()).mean, logits

    penalty, logits = _WITHOUT_VALIDATION, torch.zeros(truth.shape)
    if scorable(truth.numpy()).any():
        _, penalty, logits = search_penalty([each for each in PENALTIES if each >= _LEAST_PENALTY], trial)
    layer, network = fitted(rows.train, penalty, final=True)
    fit = platt_scaled(layer.cpu(), logits, truth)
    return fit._replace(penalty=penalty, network=network.cpu(), held_out_score=fit.validation_score)


def platt_scaled(layer: nn.Linear, logits: Tensor, targets: Tensor) -> Fit:
    """The layer with one scale and shift for all labels, and with thresholds, that suit the validation `logits`."""
    from sklearn.linear_model import LogisticRegression

    if not scorable(truth := targets.numpy()).any():
        return Fit(layer, None, layer.in_features, None, [0.5] * layer.out_features)
    model = LogisticRegression().fit(logits[targets >= 0][:, None].numpy(), truth[truth >= 0])
    scale, shift = model.coef_.item(), model.intercept_.item()
    if scale <= 0.1:  # A head that learnt nothing must not have its ranking reversed.
        scale, shift = 1, 0
    layer.weight.mul_(scale)
    layer.bias.mul_(scale).add_(shift)
    thresholds = best_thresholds((logits * scale + shift).sigmoid().numpy(), truth).round(3).tolist()
    return Fit(layer, None, layer.in_features, average_precision(logits.numpy(), truth).mean, thresholds)


@torch.enable_grad()
def _train(network: nn.Module, features: Tensor, targets: Tensor, penalty: float) -> nn.Linear:
    """Minimise the cross-entropy of the known targets, plus an L2 penalty on the classifier's weights."""
    values = roots(features.float()) if network.rooted else features.float()
    deviation, mean = torch.std_mean(values, dim=0, correction=0)
    # Halfway to standardising, since a rarely active feature is not as trustworthy as a busy one.
    scale = ((deviation + 0.01 * deviation.mean()) * deviation.mean()).sqrt() + 1e-8
    values, present, known = values.sub_(mean).div_(scale), targets.clamp(min=0).float(), (targets >= 0).float()
    bias, unit = nn.Parameter(present.mean(dim=0).logit(1e-3)), len(mean) ** -0.5
    groups: list[dict] = [{"params": network.parameters(), "lr": network.rate}, {"params": [bias], "lr": 0.1}]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.95), fused=True)
    steps = max(_STEPS, _EPOCHS * len(values) // _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, steps)
    for _ in range(steps):
        rows = torch.randint(len(values), (_BATCH,)) if len(values) > 2 * _BATCH else slice(None)
        weight = network() * unit
        losses = F.binary_cross_entropy_with_logits(
            (weight @ values[rows].T).T + bias, present[rows], known[rows], reduction="none"
        )
        optimizer.zero_grad()
        (losses.sum(dim=1).mean() + penalty / 2 * weight.square().sum()).backward()
        optimizer.step()
        schedule.step()
    weight = (network() * unit / scale).detach()
    head = (RootedLinear if network.rooted else nn.Linear)(len(mean), len(bias), device=weight.device)
    head.load_state_dict({"weight": weight, "bias": bias - weight @ mean})
    return head.requires_grad_(False)
