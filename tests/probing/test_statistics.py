import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from contrastive.probing.statistics import Bootstrap, calibration_error, interval
from contrastive.probing.tasks.single_label import SingleLabel
from contrastive.robustness_eval import metrics
from contrastive.robustness_eval.attacks import attack
from contrastive.robustness_eval.predictions import Predictions


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_wilson_agrees_with_scipy(correct):
    expected = binomtest(sum(correct), len(correct)).proportion_ci(method="wilson")
    assert interval(np.array(correct)) == pytest.approx(tuple(expected), abs=1e-6)


def test_repeating_an_image_does_not_narrow_the_interval():
    correct = np.random.default_rng(0).random(1000) < 0.7
    estimate = Bootstrap(1000).mean(np.tile(correct, (15, 5, 1)))
    assert (estimate.low, estimate.high) == pytest.approx(interval(correct), abs=0.004)


@pytest.mark.parametrize(("count", "accuracy"), [(8, 0.9), (30, 0.95), (200, 0.6)])
def test_intervals_cover_the_truth_even_on_few_images(count, accuracy):
    random, bootstrap = np.random.default_rng(0), Bootstrap(count)
    estimates = [bootstrap.mean(random.random(count) < accuracy) for _ in range(400)]
    assert np.mean([estimate.low <= accuracy <= estimate.high for estimate in estimates]) > 0.93


def test_macro_accuracy_and_calibration_by_hand():
    assert SingleLabel.score(np.array([0, 0, 0, 2]), np.zeros(4, int), np.ones(4)).macro == 0.5
    error = calibration_error(np.array([1, 0, 1, 1], bool), np.array([1.0, 1.0, 0.5, 0.5]))
    assert error == pytest.approx(0.5 * 0.5 + 0.5 * 0.5)


def with_errors(clean, **errors):
    """Predictions for 100 images of class 0, of which the first so many are wrong."""
    wrong = np.array([[np.arange(100) < count] * 5 for count in errors.values()], int)
    return Predictions(
        np.array(list(errors)),
        np.zeros(100, int),
        (np.arange(100) < clean) * 1,
        np.ones(100),
        wrong,
        np.ones(wrong.shape),
    )


def test_the_summary_figures_by_hand():
    ours, theirs, bootstrap = (
        with_errors(10, gaussian_noise=20, fog=40, rotation=99),
        with_errors(20, gaussian_noise=80, fog=50),
        Bootstrap(100),
    )
    scores = metrics.score_corrupted(ours, ["noise"], bootstrap)
    assert (scores.accuracy.value, scores.like_training.value, scores.unlike_training.value) == pytest.approx(
        (0.7, 0.8, 0.6)
    )
    assert (scores.ratio_to_clean.value, scores.flip_rate.value, scores.calibration_error) == pytest.approx(
        (0.7 / 0.9, 0.2, 0.3)
    )
    assert metrics.score_corrupted(ours, None, bootstrap).unlike_training is None

    against = metrics.score_baseline("theirs", ours, theirs, bootstrap)
    assert against.mce.value == pytest.approx((20 / 80 + 40 / 50) / 2)
    assert against.relative_mce.value == pytest.approx((10 / 60 + 30 / 30) / 2)
    assert against.mce.low < against.mce.value < against.mce.high
    assert metrics.score_baseline("", ours, with_errors(20, fog=20), bootstrap).relative_mce is None


def test_attacks_keep_their_budget_and_fool_the_model():
    torch.manual_seed(0)
    model, images = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3)), torch.rand(200, 3, 16, 16)
    labels = model(images).argmax(dim=1)
    for name in ("fgsm", "pgd"):
        accuracies = []
        for severity, budget in ((1, 0.25), (5, 4)):
            attacked = attack(model, SingleLabel(list("abc")), images, labels, name, severity)
            assert (attacked - images).abs().max() == pytest.approx(budget / 255, abs=1e-6)
            assert attacked.min() >= 0 and attacked.max() <= 1
            accuracies.append((model(attacked).argmax(dim=1) == labels).float().mean())
        assert accuracies[1] < accuracies[0] - 0.2 < 0.8
