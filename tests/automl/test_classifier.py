import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss, roc_auc_score

from marginkit import AutoClassifier, KnowledgeBase, LogisticClassifier, load, save
from marginkit.automl import classifier, fitting
from marginkit.automl.blending import fit_blend
from marginkit.automl.members import make_candidates, reweight_members
from marginkit.runtime.memory import TooLargeError


def make_patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    age, town = rng.normal(50, 10, n_rows), rng.choice(["Oslo", "Rome", "Bern"], n_rows)
    risk = (age - 50) / 5 + 3 * (town == "Rome") - 2 + rng.logistic(size=n_rows)
    X = pd.DataFrame({"id": np.arange(n_rows), "age": age, "town": town})
    X = X.assign(noise=rng.normal(size=n_rows), age=X.age.mask(rng.random(n_rows) < 0.05))
    return X, np.where(risk > 0, "ill", "well")


X, y = make_patients(300, 0)
X_NEW, Y_NEW = make_patients(1000, 1)


@pytest.fixture(scope="module")
def model():
    return AutoClassifier().fit(X, y)


def get_fitted_names(model):
    return set(model.leaderboard_.query("status == 'fitted'").model)


def test_a_raw_frame_gets_accurate_calibrated_probabilities(model):
    proba = model.predict_proba(X_NEW)[:, 0]
    assert roc_auc_score(Y_NEW == "ill", proba) > 0.85
    assert abs(proba.mean() - np.mean(Y_NEW == "ill")) < 0.05
    held_out = log_loss(y, model.held_out_proba_)
    assert abs(held_out - log_loss(Y_NEW, model.predict_proba(X_NEW))) < 0.08
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert list(importances.nlargest(2).index) == ["age", "town"]


def test_leaderboard_lists_every_candidate(model):
    leaderboard = model.leaderboard_
    assert leaderboard.weight.is_monotonic_decreasing
    assert_allclose(leaderboard[["weight", "prior_weight"]].sum(), 1)
    scored_names = set(leaderboard.dropna(subset="held_out_auc").model)
    assert get_fitted_names(model) == scored_names
    assert set(model.members_) == {"gabriel", *leaderboard.query("weight > 0").model}
    assert leaderboard.expected_regret.isna().all()
    assert leaderboard.set_index("model").status["boost"] == "not recommended"


def test_columns_are_matched_by_name(model):
    expected = model.predict_proba(X_NEW)
    assert_array_equal(model.predict_proba(X_NEW.iloc[:, ::-1].assign(extra=1)), expected)
    assert np.isfinite(model.predict_proba(X_NEW.assign(town="Lima"))).all()
    with pytest.raises(ValueError, match="age"):
        model.predict(X_NEW.drop(columns="age"))
    with pytest.raises(ValueError, match="age"):
        model.predict(X_NEW.assign(age="old"))


def test_results_are_independent_of_n_jobs_and_global_config(model):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    with config_context(transform_output="pandas"):
        refit = AutoClassifier(n_jobs=2).fit(X, y)
    assert_array_equal(refit.predict_proba(X_NEW), model.predict_proba(X_NEW))
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_custom_knowledge_base_is_saved_with_the_model(tmp_path):
    model = AutoClassifier(KnowledgeBase.default().without("iris")).fit(X, y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X_NEW), model.predict_proba(X_NEW))
    pd.testing.assert_frame_equal(loaded.leaderboard_, model.leaderboard_)
    assert loaded.leaderboard_.expected_regret.notna().all()
    assert len(loaded.knowledge) == len(model.knowledge)


def test_zero_weight_rows_are_ignored_and_explanations_use_input_indices(model):
    extra = X[:7].assign(age=np.inf, town="Lima")
    weights = np.r_[np.zeros(7), np.ones(len(X))]
    padded = AutoClassifier().fit(pd.concat([extra, X]), np.r_[["lost"] * 7, y], weights)
    assert_array_equal(padded.predict_proba(X_NEW), model.predict_proba(X_NEW))
    assert np.isnan(padded.held_out_proba_[:7]).all()
    expected, actual = model.explain(X_NEW[:20]), padded.explain(X_NEW[:20])
    assert_array_equal(expected.prediction, model.predict(X_NEW[:20]))
    assert_array_equal(actual.rows_for, expected.rows_for + 7)
    assert (y[expected.rows_for] == expected.prediction[:, None]).all()


def test_explaining_the_other_label_negates_the_contributions(model):
    ill, well = (model.explain(X_NEW[:5], labels=[label] * 5) for label in ("ill", "well"))
    assert_allclose(ill.contributions, -well.contributions, atol=1e-9)
    with pytest.raises(ValueError, match="'ill', 'well'"):
        model.explain(X_NEW[:1], labels=["dead"])


def test_class_and_sample_weights_shift_the_log_odds(model):
    weighted = AutoClassifier(class_weight={"well": 3}).fit(X, y)
    assert_allclose(weighted.decision_function(X_NEW), model.decision_function(X_NEW) + np.log(3))
    repeated = AutoClassifier().fit(X, y, sample_weight=np.where(y == "well", 3, 1))
    shift = np.mean(repeated.decision_function(X_NEW) - model.decision_function(X_NEW))
    assert 0.7 < shift < 1.6


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_random_labels_on_duplicate_rows_predict_the_class_priors(jitter):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 5)
    rows = rng.normal(size=(150, 4))[groups] + jitter * rng.normal(size=(750, 4))
    labels = (rng.random(150) < 0.3)[groups]
    model = AutoClassifier().fit(rows, labels, groups=groups if jitter else None)
    assert model.leaderboard_.held_out_auc.max() < 0.62
    assert (
        np.abs(model.predict_proba(rng.normal(size=(200, 4)))[:, 1] - labels.mean()).mean() < 0.07
    )


@pytest.mark.parametrize("n_duplicates", [15, 500])
def test_a_few_rows_repeated_many_times_are_learned(n_duplicates):
    rows = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], n_duplicates, axis=0)
    labels = (rows[:, 0] != rows[:, 1]) ^ (np.arange(len(rows)) % 5 == 0)
    proba = AutoClassifier().fit(rows, labels).predict_proba(rows[::n_duplicates])[:, 1]
    assert_allclose(proba, [0.2, 0.8, 0.8, 0.2], atol=0.08)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([[0], [1]], [0, 1]),
        ([[0], [1], [2], [3], [10]], [0, 0, 0, 0, 1]),
        ([[0], [1], [1], [2]], [0, 1, 0, 0]),
        (np.ones((12, 2)), np.arange(12) % 3),
        (np.c_[np.random.default_rng(0).normal(size=(12, 300)), [np.nan] * 12], [0, 1] * 6),
    ],
)
def test_degenerate_tables_give_finite_scores(rows, labels):
    model = AutoClassifier().fit(rows, labels)
    assert np.isfinite(model.decision_function(rows)).all()
    assert_array_equal(model.predict(rows), model.predict_proba(rows).argmax(axis=1))


def test_budget_limits_the_estimated_cost(model):
    assert get_fitted_names(AutoClassifier(budget=0).fit(X, y)) == {"gabriel"}
    budget = 0.9 * model.leaderboard_.query("status == 'fitted'").work.sum()
    leaderboard = AutoClassifier(budget=budget).fit(X, y).leaderboard_
    assert budget / 2 < leaderboard.query("status == 'fitted'").work.sum() <= budget
    assert "over the budget" in set(leaderboard.status)


def test_a_time_limit_stops_further_members(monkeypatch):
    clock = itertools.count(step=10)
    monkeypatch.setattr(classifier, "perf_counter", clock.__next__)
    monkeypatch.setattr(fitting, "perf_counter", clock.__next__)
    model = AutoClassifier(time_limit=25).fit(X, y)
    assert get_fitted_names(model) == {"gabriel"}
    assert "out of time" in set(model.leaderboard_.status)
    assert len(get_fitted_names(AutoClassifier(time_limit=1e4).fit(X, y))) > 3


def test_member_too_large_for_memory_is_skipped(monkeypatch):
    def raise_too_large(*_, **__):
        raise TooLargeError

    monkeypatch.setattr(LogisticClassifier, "fit", raise_too_large)
    leaderboard = AutoClassifier().fit(X, y).leaderboard_.set_index("model")
    assert leaderboard.status["logistic"] == "too large for memory"


def test_prior_weights_depend_on_regret_and_table_size():
    def get_prior_weights(n_rows, regrets):
        members = reweight_members(make_candidates(n_rows, 10, 2), regrets)
        return {m.name: m.prior_weight for m in members if not m.get_skip_reason(200)}

    assert (
        get_prior_weights(500, {"logistic": 0, "gabriel": 2})["logistic"]
        > get_prior_weights(500, {})["logistic"]
    )
    assert "boost" not in get_prior_weights(500, {})
    assert "boost" in get_prior_weights(1_000_000, {"boost": 10, "gabriel": 0})


def test_boosting_is_fitted_on_a_larger_table():
    rows, labels = make_classification(3000, 4, random_state=0)
    model = AutoClassifier().fit(rows, labels)
    assert {"boost", "random boost"} <= get_fitted_names(model)
    assert roc_auc_score(labels, model.held_out_proba_[:, 1]) > 0.9


@pytest.mark.parametrize(("n_rows", "low", "high"), [(6, 0.35, 0.65), (5000, 0.95, 1)])
def test_blend_weights_depart_from_the_prior_with_more_rows(n_rows, low, high):
    rng = np.random.default_rng(0)
    true_proba, uninformative = softmax(rng.normal(size=(2, n_rows, 3)), axis=2)
    y_encoded = (true_proba.cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1)
    blend = fit_blend(np.array([true_proba, uninformative]), y_encoded, np.ones(n_rows), np.ones(2))
    assert low < blend.weights[0] <= high


def test_light_members_are_dropped_from_the_model(tmp_path):
    rows = np.random.default_rng(0).uniform(-1, 1, (900, 3))
    model = AutoClassifier().fit(rows, rows[:, 0] * rows[:, 1] > 0)
    weights = model.leaderboard_.set_index("model").weight
    assert "logistic" in get_fitted_names(model) - set(model.members_)
    assert weights[weights > 0].min() >= 0.05
    assert_array_equal(weights[list(model.members_)], model.blend_.weights)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("params", [{"budget": -1}, {"time_limit": 0}, {"knowledge": 3}])
def test_invalid_parameters_are_named_in_the_error(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        AutoClassifier(**params).fit(X, y)


def test_single_row_classes_are_predicted():
    rows = [[0.0], [1], [2]]
    assert AutoClassifier().fit(rows, [0, 1, 2]).predict(rows).tolist() == [0, 1, 2]


def test_labels_keep_their_dtype_and_missing_labels_raise():
    assert AutoClassifier().fit(X, pd.Series(y == "ill", dtype="boolean")).classes_.dtype == bool
    with pytest.raises(ValueError, match="no label"):
        AutoClassifier().fit(X, [np.nan, *y[1:].tolist()])
