import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from contrastive import AttentionPCA, AttentionTSNE


def drowned(count, seed=0):
    """Three classes in two quiet features, among 38 loud ones."""
    random = np.random.default_rng(seed)
    labels, features = random.integers(3, size=count), random.normal(0, 3, (count, 40))
    features[:, :2] = np.array([[0, 2], [2, 0], [-1, -1]])[labels] + random.normal(0, 0.3, (count, 2))
    return features, labels


def test_it_is_a_scikit_learn_transformer():
    too_strict = {"check_methods_sample_order_invariance": "it allows less than float32's rounding"}
    assert len(check_estimator(AttentionPCA(1, steps=2), on_skip=None, expected_failed_checks=too_strict)) > 30
    features, labels = drowned(50)
    model = AttentionPCA(steps=2).fit(features, labels)
    np.testing.assert_allclose(model.transform(features[::-1].copy())[::-1], model.transform(features), atol=1e-4)


def test_with_no_steps_it_is_plain_pca():
    features, _ = drowned(100)
    assert AttentionPCA(3, steps=0).fit_transform(features) == pytest.approx(PCA(3).fit_transform(features), abs=0.01)


@pytest.mark.parametrize("kind", [AttentionPCA, AttentionTSNE])
def test_labels_keep_new_points_classes_apart(kind):
    plain, weighted = (
        make_pipeline(kind(steps=steps), KNeighborsClassifier()).fit(*drowned(150)) for steps in (0, 150)
    )
    assert weighted.score(*drowned(60, 1)) > max(0.9, plain.score(*drowned(60, 1)) + 0.2)
    weights = weighted[0].feature_weights(drowned(60, 1)[0])
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_views_teach_it_what_does_not_matter():
    features, labels = drowned(300)
    features, views = features[:, :5], np.c_[features[:, :2], drowned(300, 1)[0][:, 2:5]]
    model = AttentionPCA(steps=150).fit(features, np.full(len(labels), -1), views)
    assert model.feature_weights(features)[:, :2].sum(axis=1).mean() > 0.7
    assert np.array_equal(model.transform(features), AttentionPCA(steps=150).fit_transform(features, views=views))
