"""The forests and the logistic model, and the held-out probabilities of these and of boosting."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import scale

from marginkit import EmphasisBoostClassifier, ForestClassifier, LogisticClassifier

parametrize_models = pytest.mark.parametrize(
    "model",
    [
        ForestClassifier(),
        ForestClassifier("extra"),
        LogisticClassifier(),
        EmphasisBoostClassifier(),
    ],
    ids=repr,
)


def make_table(n_rows, n_columns=8, n_classes=2):
    options = {"n_informative": 4, "n_redundant": 0, "n_clusters_per_class": 1, "flip_y": 0.1}
    X, y = make_classification(n_rows, n_columns, n_classes=n_classes, random_state=0, **options)
    return scale(X), y


@parametrize_models
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_duplicates_and_groups_are_held_out_together(model, jitter):
    rng, groups = np.random.default_rng(0), np.arange(200).repeat(5)
    X, y = rng.normal(size=(200, 30))[groups], (rng.random(200) < 0.3)[groups]
    X += jitter * rng.normal(size=X.shape)
    held_out = clone(model).fit(X, y, groups=groups if jitter else None).held_out_proba_[:, 1]
    assert roc_auc_score(y, held_out) == pytest.approx(0.5, abs=0.12)
    assert held_out.mean() == pytest.approx(y.mean(), abs=0.05)
    if jitter:
        ungrouped = clone(model).fit(X, y, groups=np.arange(len(y))).held_out_proba_[:, 1]
        assert roc_auc_score(y, ungrouped) > roc_auc_score(y, held_out) + 0.1


@parametrize_models
@pytest.mark.parametrize("n_classes", [2, 4])
def test_held_out_loss_estimates_the_test_loss(model, n_classes):
    X, y = make_table(6000, n_classes=n_classes)
    weights = np.arange(2400) % 10 > 0
    model = clone(model).fit(X[:2400], y[:2400], sample_weight=weights)
    np.testing.assert_array_equal(np.isnan(model.held_out_proba_).any(axis=1), ~weights)
    held_out = log_loss(y[:2400][weights], model.held_out_proba_[weights])
    assert held_out == pytest.approx(log_loss(y[2400:], model.predict_proba(X[2400:])), rel=0.2)


@parametrize_models
def test_importances_rank_the_informative_column_first_and_class_weight_shifts_proba(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)) * [1e6, 1, 1e-6, 1]
    y = 1e6 * X[:, 2] + rng.normal(size=600) > 1
    baseline = clone(model).fit(X, y)
    assert baseline.feature_importances_.argmax() == 2
    assert baseline.feature_importances_.sum() == pytest.approx(1)
    weighted = clone(model).set_params(class_weight={True: 9}).fit(X, y)
    assert weighted.held_out_proba_[:, 1].mean() > baseline.held_out_proba_[:, 1].mean() + 0.1


@pytest.mark.parametrize(
    ("kind", "peer"), [("random", RandomForestClassifier), ("extra", ExtraTreesClassifier)]
)
def test_forest_accuracy_matches_sklearn(kind, peer):
    X, y = make_table(3000, n_classes=3)
    accuracy, reference_accuracy = (
        model.fit(X[:500], y[:500]).score(X[500:], y[500:])
        for model in (ForestClassifier(kind), peer(random_state=0))
    )
    assert accuracy > reference_accuracy - 0.015


def test_forest_with_one_group_has_no_held_out_proba():
    X, y = make_table(60)
    forest = ForestClassifier().fit(X, y, groups=np.zeros(60))
    assert np.isnan(forest.held_out_proba_).all()
    assert forest.score(X, y) == 1


@pytest.mark.parametrize("shape", [(200, 8, 2), (200, 8, 4), (40, 90, 2), (40, 90, 3)])
@pytest.mark.parametrize("C", [0.01, 10])
def test_logistic_coefficients_match_sklearn(shape, C):
    X, y = make_table(*shape)
    model = LogisticClassifier(C).fit(X, y)
    reference = LogisticRegression(C=C, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-2)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=3e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n_columns", "size"), [(20, 1), (20, 3), (8, 10), (150, 1)])
def test_approximate_leave_one_out_is_close_to_refitting(n_classes, n_columns, size):
    X, y = make_table(100, n_columns, n_classes)
    groups, exact = np.arange(100) // size, np.empty((100, n_classes))
    for is_test in groups == np.unique(groups)[:, None]:
        exact[is_test] = (
            LogisticClassifier(0.1).fit(X[~is_test], y[~is_test]).predict_proba(X[is_test])
        )
    model = LogisticClassifier(0.1).fit(X, y, groups=groups)
    error, optimism = (
        np.abs(p - exact).mean() for p in (model.held_out_proba_, model.predict_proba(X))
    )
    assert error < min(0.03, 0.6 * optimism)


def test_penalty_depends_on_the_signal_and_not_on_column_scales():
    X = np.random.default_rng(0).normal(size=(300, 10))
    y_separable, y_noise = X[:, 0] > X[:, 1], np.arange(300) % 2
    assert LogisticClassifier().fit(X, y_separable).C_ > 10
    assert LogisticClassifier().fit(X, y_noise).C_ < 0.02
    rescaled = X * np.logspace(-6, 6, 10) + 100
    first, second = (
        LogisticClassifier().fit(each, y_separable).predict_proba(each) for each in (X, rescaled)
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_a_weak_logistic_model_does_not_rank_held_out_rows_backwards():
    y = np.arange(100) % 2
    tables = np.random.default_rng(0).normal(size=(20, 100, 3))
    aucs = [
        roc_auc_score(y, LogisticClassifier(1e-4).fit(X, y).held_out_proba_[:, 1]) for X in tables
    ]
    assert np.mean(aucs) > 0.4


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ForestClassifier("deep"), "kind"),
        (ForestClassifier(n_estimators=0), "n_estimators"),
        (ForestClassifier(max_depth=0), "max_depth"),
        (ForestClassifier(min_samples_leaf=0), "min_samples_leaf"),
        (ForestClassifier(max_features=1.5), "max_features"),
        (LogisticClassifier(0), "C must"),
    ],
)
def test_error_names_the_invalid_parameter(model, name):
    with pytest.raises(ValueError, match=name):
        model.fit(*make_table(40))


def test_forest_with_one_group_bags_individual_rows():
    X, y = make_classification(80, random_state=0)
    grouped, ungrouped = (
        ForestClassifier().fit(X, y, groups=np.zeros(80)),
        ForestClassifier().fit(X, y),
    )
    np.testing.assert_array_equal(grouped.predict_proba(X), ungrouped.predict_proba(X))
    assert np.isnan(grouped.held_out_proba_).all()


@pytest.mark.parametrize("weight", [1e-40, 1e40])
def test_the_logistic_search_ignores_the_scale_of_the_weights(weight):
    X, y = make_classification(80, random_state=0)
    baseline, scaled = (LogisticClassifier().fit(X, y, np.full(80, w)) for w in (1, weight))
    np.testing.assert_allclose(scaled.coef_, baseline.coef_)
    assert scaled.C_ * weight == pytest.approx(baseline.C_)
