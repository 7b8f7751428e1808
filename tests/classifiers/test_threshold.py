import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from marginkit import LogisticClassifier, ThresholdClassifier
from marginkit.core.splits import FewerFoldsWarning
from marginkit.metrics.thresholds import (
    find_f1_threshold,
    find_precision_threshold,
    find_recall_threshold,
)


def make_table(n_rows, class_priors=(0.9, 0.1), seed=0):
    rng = np.random.default_rng(seed)
    y_encoded = rng.choice(len(class_priors), n_rows, p=class_priors)
    X = rng.normal(size=(n_rows, 3)) + 1.3 * np.eye(3)[y_encoded]
    return X, np.array(["usual", "rare", "other"])[y_encoded]


def predict_test_set(class_priors=(0.9, 0.1), **objective):
    model = ThresholdClassifier(RidgeClassifier(), **objective).fit(
        *make_table(12000, class_priors)
    )
    X, y = make_table(20000, class_priors, seed=1)
    return y, model.predict(X)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([ThresholdClassifier(RidgeClassifier())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_priors", [(0.9, 0.1), (0.8, 0.05, 0.15)])
def test_each_objective_maximizes_its_metric(class_priors):
    scorers = {
        "balanced_accuracy": metrics.balanced_accuracy_score,
        "accuracy": metrics.accuracy_score,
        "f1": lambda y, y_pred: metrics.f1_score(y == "rare", y_pred == "rare"),
    }
    results = {
        objective: predict_test_set(class_priors, optimize=objective) for objective in scorers
    }
    for objective, scorer in scorers.items():
        assert max(results, key=lambda name: scorer(*results[name])) == objective


def test_a_required_recall_or_precision_holds_on_new_rows():
    y, y_pred = predict_test_set(min_recall=0.95)
    assert np.mean(y_pred[y == "rare"] == "rare") == pytest.approx(0.97, abs=0.02)
    y, y_pred = predict_test_set(min_precision=0.6)
    assert np.mean(y[y_pred == "rare"] == "rare") == pytest.approx(0.68, abs=0.08)


def test_costs_give_bayes_threshold():
    X, y = make_table(300)
    model = ThresholdClassifier(LogisticRegression(), costs={"rare": 4}).fit(X, y)
    assert (model.positive_, model.threshold_) == ("rare", 0.2)
    np.testing.assert_array_equal(model.predict(X) == "rare", model.predict_proba(X)[:, 0] >= 0.2)


def test_thresholds_lie_between_scores():
    proba, is_positive = np.arange(1, 7) / 10, np.array([0, 1, 0, 0, 1, 1], bool)
    assert find_f1_threshold(proba, is_positive) == pytest.approx(0.45)
    point = find_precision_threshold(proba, is_positive, 0.45, 0.9, 3000)
    assert point == pytest.approx((0.15, 0.45))


@pytest.mark.parametrize("n_positives", [30, 100, 1000])
def test_the_recall_threshold_is_the_binomial_order_statistic(n_positives):
    proba, is_positive = np.arange(n_positives) / n_positives, np.ones(n_positives, bool)
    n_trials = round(0.8 * n_positives)
    n_misses = np.count_nonzero(stats.binom.cdf(np.arange(n_trials), n_trials, 0.1) <= 0.1) - 1
    point = find_recall_threshold(proba, is_positive, 0.9, 0.9, n_positives)
    assert n_misses <= point.threshold * n_trials < n_misses + 1
    assert point.lower_bound == 0.9


@pytest.mark.parametrize("slope", [0.0, 0.3])
def test_the_precision_bound_holds_despite_the_search(slope):
    """With a slope of 0, every threshold falls just short, which misleads a pointwise bound."""
    rng, n_held = np.random.default_rng(0), 0
    for _ in range(200):
        proba = rng.random(600)
        is_positive = rng.random(600) < 0.69 + slope * (2 * proba - 1)
        point = find_precision_threshold(proba, is_positive, 0.7, 0.9, is_positive.sum())
        n_held += 0.69 + slope * point.threshold >= point.lower_bound
    assert 180 <= n_held < 200


@pytest.mark.parametrize("n_copies", [1, 3])
def test_too_few_independent_positives_give_the_attainable_recall(n_copies):
    X = np.random.default_rng(0).normal(size=(100, 2)).repeat(n_copies, axis=0)
    y = (np.arange(100) < 10).repeat(n_copies)
    with pytest.warns(UserWarning, match="10 independent rows .* recall of 0.74"):
        model = ThresholdClassifier(LogisticRegression(), min_recall=0.9).fit(X, y)
    assert model.lower_bound_ == pytest.approx(0.1 ** (1 / 8))


class UntaggedSelector(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.selector_ = SelectKBest(k=30).fit(X, y)
        return self

    def transform(self, X):
        return self.selector_.transform(X)


@pytest.mark.parametrize(
    "selector", [SelectKBest(k=30), make_union(SelectKBest(k=30)), UntaggedSelector()]
)
def test_a_supervised_step_is_refitted_in_each_fold(selector):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1200, 1000)), np.arange(1200) % 2
    model = ThresholdClassifier(make_pipeline(selector, LogisticClassifier()), min_recall=0.9)
    assert model.fit(X[:200], y[:200]).predict(X[200:])[y[200:] == 1].mean() > 0.85


def test_a_frozen_estimator_is_calibrated_on_the_given_rows():
    classifier = LogisticClassifier().fit(*make_table(500))
    model = ThresholdClassifier(FrozenEstimator(classifier)).fit(*make_table(500, seed=1))
    X, y = make_table(3000, seed=2)
    losses = [metrics.log_loss(y, fitted.predict_proba(X)) for fitted in (model, classifier)]
    assert losses[0] == pytest.approx(losses[1], abs=0.01)


class GroupRecorder(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, groups=None):
        self.groups_ = groups
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_every_step_and_the_splitter_of_a_search(routing):
    pipeline = make_pipeline(GroupRecorder(), "passthrough", LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__tol": [1e-4]}, cv=GroupKFold(2))
    groups = np.arange(200) // 4
    with config_context(enable_metadata_routing=routing):
        model = ThresholdClassifier(search).fit(*make_table(200), groups=groups)
    np.testing.assert_array_equal(model.estimator_.best_estimator_[0].groups_, groups)


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weight_reaches_the_classifier_and_the_calibration(routing):
    X, y = make_table(1000)
    model = ThresholdClassifier(make_pipeline(StandardScaler(), LogisticRegression()))
    with config_context(enable_metadata_routing=routing):
        model.fit(X, y, sample_weight=np.where(y == "rare", 9, 1))
    assert model.threshold_ == pytest.approx(0.5, abs=0.05)
    assert model.estimator_.predict_proba(X)[:, 0].mean() > 0.25
    with pytest.raises(ValueError, match="does not accept it"):
        ThresholdClassifier(KNeighborsClassifier()).fit(X, y, sample_weight=np.ones(1000))


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_duplicates_and_groups_do_not_leak_into_the_calibration(jitter):
    rng = np.random.default_rng(0)
    groups = np.arange(1000) // 5
    X = rng.normal(size=(200, 4))[groups] + jitter * rng.normal(size=(1000, 4))
    y = (rng.random(200) < 0.3)[groups]
    model = ThresholdClassifier(KNeighborsClassifier(1)).fit(X, y, groups if jitter else None)
    assert np.abs(model.predict_proba(X)[:, 1] - y.mean()).max() < 0.12


class HeldOutProbaClassifier(LogisticRegression):
    n_fits = 0

    def fit(self, X, y, groups=None):
        HeldOutProbaClassifier.n_fits += 1
        self.groups_ = groups
        self.held_out_proba_ = super().fit(X, y).predict_proba(X)
        self.held_out_proba_[0] = np.nan
        return self


def test_held_out_proba_avoids_refitting():
    pipeline = make_pipeline(StandardScaler(), HeldOutProbaClassifier())
    model = ThresholdClassifier(pipeline).fit(*make_table(200), groups=np.arange(200))
    assert HeldOutProbaClassifier.n_fits == 1
    assert model.estimator_[-1].groups_.tolist() == list(range(200))
    assert model.calibration_.slope == pytest.approx(1, abs=0.25)


def test_a_single_positive_row_still_fits():
    with pytest.warns(FewerFoldsWarning, match="training rows"):
        model = ThresholdClassifier(LogisticRegression()).fit([[0], [1], [2], [9]], [0, 0, 0, 1])
    assert model.predict([[0], [9]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"optimize": "auc"}, "optimize must be"),
        ({"optimize": "f1", "min_recall": 0.5}, "only one of"),
        ({"min_recall": 90}, "at most 1"),
        ({"confidence": 1}, "must be below 1"),
        ({"positive": "Rare"}, "positive must be one of"),
        ({"costs": {"Rare": 2}}, "costs names"),
        ({"costs": {"rare": 0, "usual": 0}}, "All costs are zero"),
    ],
)
def test_an_invalid_objective_raises(objective, message):
    with pytest.raises(ValueError, match=message):
        ThresholdClassifier(RidgeClassifier(), **objective).fit(*make_table(100))


@pytest.mark.parametrize("n_typos", [1, 4, 6, 9])
def test_mistyped_labels_are_not_predicted_for_uncertain_rows(n_typos):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = np.where(X[:, 0] + rng.normal(size=300) > 0.5, "yes", "no")
    clean = ThresholdClassifier(LogisticRegression()).fit(X, y).predict(X)
    y[:n_typos] = "yse"
    with warnings.catch_warnings(action="ignore", category=FewerFoldsWarning):
        model = ThresholdClassifier(LogisticRegression()).fit(X, y)
    labels = model.predict(X)
    assert model.positive_ == "yes"
    assert "yse" not in labels
    assert np.mean(labels == clean) > 0.95


def test_a_small_separable_class_is_still_predicted():
    X, y = make_table(1000, (0.5, 0.5))
    X[:8, 2], y[:8] = X[:8, 2] + 3, "other"
    model = ThresholdClassifier(LogisticRegression()).fit(X, y)
    assert model.class_weights_[0] > 20 * model.class_weights_[1]


def test_nullable_labels_keep_their_type():
    X = np.arange(20.0)[:, None]
    model = ThresholdClassifier(LogisticRegression()).fit(X, pd.array(X[:, 0] > 9, "boolean"))
    assert model.predict(X).dtype == bool
