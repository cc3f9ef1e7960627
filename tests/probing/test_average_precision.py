import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from contrastive.probing.statistics import interval
from contrastive.probing.tasks.average_precision import average_precision, best_thresholds


def sample(seed, count, labels=3):
    random = np.random.default_rng(seed)
    targets = random.choice([1, 0, -1], (count, labels), p=[0.25, 0.65, 0.1])
    targets[0], targets[1] = 1, 0
    return 2 * (targets == 1) + random.normal(size=targets.shape), targets


def reference(scores, targets, weights):
    columns = zip(scores.T, targets.T, strict=True)
    return np.mean([average_precision_score(t[t >= 0], s[t >= 0], sample_weight=weights[t >= 0]) for s, t in columns])


@given(st.integers(0, 999), st.integers(2, 40), st.integers(0, 2))
def test_the_map_and_each_images_influence_agree_with_scikit_learn(seed, count, decimals):
    scores, targets = sample(seed, count)
    scores = scores.round(decimals)
    ranking, nudged = average_precision(scores, targets), 1 + 1e-6 * (np.arange(count) == seed % count)
    assert (
        ranking.mean
        == pytest.approx(ranking.per_image_score.mean())
        == pytest.approx(reference(scores, targets, np.ones(count)))
    )
    slope = (reference(scores, targets, nudged) - ranking.mean) / 1e-6
    assert ranking.per_image_score[seed % count] == pytest.approx(ranking.mean + count * slope, abs=1e-3)


@pytest.mark.parametrize("count", [40, 300])
def test_intervals_cover_the_true_map(count):
    truth = average_precision(*sample(0, 200_000)).mean
    intervals = np.array([interval(average_precision(*sample(seed, count)).per_image_score) for seed in range(1, 2001)])
    assert 0.92 < ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean() < 0.995


def test_a_label_gets_a_threshold_of_its_own_only_with_enough_positives():
    targets = np.zeros((100, 3), int)
    targets[:50, 0] = targets[:12, 1] = targets[:2, 2] = 1
    thresholds = best_thresholds(np.where(targets, [0.9, 0.2, 0.2], [0.7, 0.1, 0.1]), targets)
    assert 0.7 <= thresholds[0] < 0.9 and 0.1 <= thresholds[1] < 0.2 and thresholds[2] >= 0.7
