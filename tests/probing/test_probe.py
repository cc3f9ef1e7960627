import copy

import numpy as np
import pytest
import torch
from sklearn import linear_model, metrics, neighbors

import contrastive
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images
from contrastive.data.splits import SeenImages, split
from contrastive.models.classifier import Classifier
from contrastive.probing.features import frozen_copy
from contrastive.probing.fitting import Rows
from contrastive.probing.knn import knn_accuracy
from contrastive.probing.probe import Probe
from contrastive.probing.tasks import task_for
from contrastive.probing.tasks.softmax_regression import LogisticRegression, fit_softmax


def probe_on(encoder, images, accelerator):
    splits = split(images, SeenImages())
    return Probe(encoder, images, splits, task_for(images, splits), accelerator)


def fit_with_validation(features, labels, first_held_out, widths):
    rows = torch.arange(len(labels))
    return fit_softmax(Rows(features, labels, rows >= 0, rows >= first_held_out, widths, len(rows)), 4)


def blobs(count, width=20, classes=4, noise=2.0):
    torch.manual_seed(0)
    labels = torch.arange(count) % classes
    return (torch.randn(classes, width)[labels] + noise * torch.randn(count, width)) @ torch.randn(width, width), labels


def test_the_probe_leaves_every_weight_and_statistic_unchanged(labelled, accelerator):
    encoder, images = contrastive.load_encoder("small").train(), load_images(find_images(labelled), 32)
    before = copy.deepcopy(encoder.state_dict())
    probe = probe_on(encoder, images, accelerator)
    probe.result(probe.fit())
    assert any("running_mean" in name for name in before) and encoder.training
    torch.testing.assert_close(encoder.state_dict(), before, atol=0, rtol=0)


def test_scores_agree_with_scikit_learn(tmp_path, write_images, accelerator):
    for name, count in {"a": 40, "b": 25, "c": 15}.items():
        write_images(tmp_path / name, count)
    images = load_images(find_images(tmp_path), 32)
    splits = split(images, SeenImages())
    probe = probe_on(contrastive.load_encoder("small"), images, accelerator)
    fit = probe.fit()
    classifier, result = Classifier(probe.encoder, fit.layer, probe.task.classes), probe.result(fit)
    truth, predicted = images.labels[splits.test], classifier(images.read(splits.test) / 255).argmax(dim=1)
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted)) and result.accuracy < 1
    assert result.macro_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert result.confusion == metrics.confusion_matrix(truth, predicted).tolist()
    assert [scores.f1 for scores in result.per_class.values()] == pytest.approx(
        metrics.f1_score(truth, predicted, average=None)
    )


def test_few_labels_are_a_budget_that_covers_validation_too(tmp_path, write_classes, accelerator, monkeypatch):
    images = load_images(find_images(write_classes(tmp_path, 125)), 16)
    probe = probe_on(contrastive.load_encoder("small"), images, accelerator)
    fit, used = probe.fit(), []

    def watched(rows, classes):
        used.append(int((rows.train | rows.validation).sum()))
        return fit_softmax(rows, classes)

    monkeypatch.setattr("contrastive.probing.tasks.single_label.fit_softmax", watched)
    fewest, few = probe.result(fit, label_shares=(0.01, 0.1)).few_labels
    assert (fewest.share, few.share) == (0.01, 0.1) and used == [fewest.images, few.images] == [3, 30]
    assert few.accuracy > 0.7


def test_a_head_fitted_on_noisy_views_stands_more_noise(labelled, tmp_path):
    scores = {}
    for views in (0, 6):
        out, noise = tmp_path / str(views), {"noise": {"p": 1, "std": (0.1, 0.3)}, "erasure": {"p": 0}}
        contrastive.probe(contrastive.ProbeConfig(encoder="small", data=labelled, out=out, views=views, augment=noise))
        report = contrastive.robustness(contrastive.RobustnessConfig(model=out, perturbations=["impulse_noise"]))
        scores[views] = report.perturbations["impulse_noise"]
    assert scores[6].mean.value > scores[0].mean.value
    assert scores[6].resembles_training and not scores[0].resembles_training


def test_the_solver_agrees_with_scikit_learn():
    features, labels = blobs(400)
    model = LogisticRegression(features, 4)
    standard = model.standardised(features)
    model.fit(standard, labels, 0.01)
    reference = linear_model.LogisticRegression(alpha=0.01 * 400, tol=1e-8, max_iter=1000).fit(
        standard.double(), labels
    )
    assert np.abs(model.head(20)(features).softmax(dim=1).numpy() - reference.predict_proba(standard)).max() < 0.01


def test_noisier_data_gets_a_stronger_penalty():
    penalties = [fit_with_validation(*blobs(300, 100, noise=noise), 200, [100]).penalty for noise in (0.5, 20)]
    assert penalties[0] < 0.01 < penalties[1]


@pytest.mark.parametrize(("useful_first", "expected"), [(True, 10), (False, 210)])
def test_trailing_features_are_used_only_if_they_help(useful_first, expected):
    useful, labels = blobs(200, 10, noise=1)
    features = torch.cat([useful, torch.randn(200, 200)][:: 1 if useful_first else -1], dim=1)
    head, _, width, *_ = fit_with_validation(features, labels, 150, [10, 210])
    assert width == expected and head.weight[:, :width].all() and not head.weight[:, width:].any()


def test_knn_agrees_with_scikit_learn_and_copes_with_few_images():
    features, labels = blobs(600, classes=2, noise=3)
    reference = neighbors.KNeighborsClassifier(
        10, metric="cosine", weights=lambda d: 1 + 0.01 * 0.5 ** np.argsort(np.argsort(d))
    )
    expected = reference.fit(features[:400], labels[:400]).score(features[400:], labels[400:])
    assert knn_accuracy(features[:400], labels[:400], features[400:], labels[400:]) == pytest.approx(expected)
    assert knn_accuracy(features[:2], labels[:2], features[:2], labels[:2]) == 1


def test_folding_batch_norms_changes_no_feature(finished):
    encoder, images = contrastive.load_encoder(finished.folder), torch.rand(4, 3, 32, 32)
    frozen = frozen_copy(encoder, torch.device("cpu"))
    assert len(frozen.state_dict()) < len(encoder.state_dict())
    torch.testing.assert_close(frozen(images), encoder(images), atol=1e-3, rtol=1e-3)
