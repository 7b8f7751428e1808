import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_classification, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import marginkit
from marginkit import EmphasisBoostClassifier as Boost
from marginkit.classifiers.boosting import TanhNetworkRegressor
from marginkit.classifiers.boosting.booster import fill_weights, make_padded_zeros

GRID = np.arange(11) / 10
TREE = DecisionTreeRegressor(max_depth=2, random_state=0)
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
parametrize_published_rule = pytest.mark.parametrize(
    "learner",
    [{"learning_rate": 1, "max_depth": 2}, {"estimator": TREE}],
    ids=["trees", "regressor"],
)


def make_signed_moons(n_rows=250, seed=0):
    """Return labels of -1 and +1. At the default `n_rows`, binning is lossless."""
    X, y = make_moons(n_rows, noise=0.35, random_state=seed)
    return X, 2 * y - 1


def fit_candidate(X, y, f, emphasis):
    """Return a learner's outputs and edge by the published formulas."""
    weights = np.exp(emphasis * (f - y) ** 2 - (1 - emphasis) * f**2)
    outputs = clone(TREE).fit(X, y, sample_weight=weights).predict(X)
    return outputs, np.average(y * outputs, weights=np.exp(-y * f))


@parametrize_published_rule
def test_emphasis_one_half_is_real_adaboost(learner):
    X, y = make_signed_moons()
    model = Boost(emphasis=0.5, n_estimators=25, tol=None, **learner).fit(X, y)
    weights, f = np.full(len(y), 1 / len(y)), np.zeros(len(y))
    for stage, edge in zip(model.staged_decision_function(X), model.edges_, strict=True):
        outputs = clone(TREE).fit(X, y, sample_weight=weights).predict(X)
        expected = weights @ (y * outputs)
        alpha = np.log((1 + expected) / (1 - expected)) / 2
        f, weights = f + alpha * outputs, weights * np.exp(-alpha * y * outputs)
        weights /= weights.sum()
        assert edge == pytest.approx(expected)
        np.testing.assert_allclose(stage, 2 * f, atol=1e-8)
    assert len(model.edges_) == 25


@parametrize_published_rule
def test_selected_emphasis_has_the_largest_edge(learner):
    X, y = make_signed_moons()
    model, f = Boost(n_estimators=12, tol=None, **learner).fit(X, y), np.zeros(len(y))
    stages = model.staged_decision_function(X)
    for emphasis, edge, stage in zip(model.emphases_, model.edges_, stages, strict=True):
        edges = [fit_candidate(X, y, f, each)[1] for each in GRID]
        assert edge == pytest.approx(max(edges)) == edges[round(10 * emphasis)]
        f = stage / 2
    assert model.emphases_[0] == 0.5
    assert len(set(model.emphases_)) > 2


@parametrize_published_rule
@pytest.mark.parametrize("emphasis", [0, 0.5, 0.9, "dynamic"])
def test_the_training_error_bound_holds(learner, emphasis):
    X, y = make_signed_moons(600)  # binning now merges values
    model = Boost(emphasis=emphasis, n_estimators=15, tol=None, **learner).fit(X, y)
    bounds = np.cumprod(np.sqrt(1 - model.edges_**2))
    margins = y * np.array(list(model.staged_decision_function(X))) / 2
    assert ((margins <= 0).mean(axis=1) <= bounds).all()
    assert (np.exp(-margins).mean(axis=1) <= bounds + 1e-12).all()


@pytest.mark.parametrize("cuts", ["best", "random"])
def test_the_stored_trees_give_the_edges_recorded_under_shrinkage_and_subsampling(cuts):
    X, y = make_signed_moons(900)
    model = Boost(n_estimators=30, tol=None, cuts=cuts).fit(X, y)
    f = (
        np.array(
            [np.full(len(y), 2 * model.initial_scores_[0]), *model.staged_decision_function(X)]
        )
        / 2
    )
    outputs = np.diff(f, axis=0) / model.alphas_[:, None]
    assert np.abs(outputs).max() <= 1 + 1e-9
    edges = np.average(y * outputs, weights=np.exp(-y * f[:-1]), axis=1)
    np.testing.assert_allclose(edges, model.edges_)


@given(st.integers(0, 999), st.integers(1, 70), st.sampled_from(GRID), st.sampled_from([1, 1e4]))
def test_weights_follow_the_formula_at_any_scale(seed, size, emphasis, scale):
    rng = np.random.default_rng(seed)
    f, y, sample_weight = (
        rng.normal(0, scale, size),
        rng.choice([-1, 1], size),
        rng.integers(0, 3, size),
    )
    sample_weight[0] = 1
    exponents = np.where(sample_weight, emphasis * (f - y) ** 2 - (1 - emphasis) * f**2, -np.inf)
    expected, weights = sample_weight * np.exp(exponents - exponents.max()), make_padded_zeros(size)
    fill_weights(f * y, sample_weight * 1.0, float(emphasis), out=weights)
    np.testing.assert_allclose(weights[:size], expected / expected.sum(), atol=1e-7)


@parametrize_published_rule
def test_boosting_stops_at_the_first_round_that_meets_tol(learner):
    model = Boost(emphasis=0.5, **learner).fit(*make_signed_moons())
    alphas = model.alphas_
    meets_rule = [
        alphas[t - 10 : t].mean() < 0.01 * alphas[:t].sum() for t in range(10, len(alphas) + 1)
    ]
    assert meets_rule == [False] * (len(meets_rule) - 1) + [True]
    assert model.stop_reason_ == "tol"


@parametrize_published_rule
def test_perfect_learner_stops_boosting(learner):
    model = Boost(**learner).fit([[0], [1], [2], [3]], list("aabb"))
    assert (model.stop_reason_, len(model.edges_)) == ("perfect", 1)
    assert model.predict([[1.4], [1.6]]).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "options", [{}, {"learning_rate": 1}, {"estimator": DecisionTreeRegressor(max_depth=1)}]
)
def test_stumps_on_xor_stop_with_no_edge(options):
    model = Boost(max_depth=1, **options).fit(*XOR)
    assert (model.stop_reason_, len(model.edges_)) == ("no edge", 0)
    np.testing.assert_allclose(model.predict_proba(XOR[0]), 0.5, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"learning_rate": 1}, {"estimator": TREE}])
@pytest.mark.parametrize("noise", [0.0, 0.35])
def test_500_rounds_at_emphasis_one_stay_finite(options, noise):
    X, y = make_moons(100, noise=noise, random_state=0)
    model = Boost(emphasis=1, n_estimators=500, tol=None, **options).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.stop_reason_ in ("n_estimators", "no edge")
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("options", [{}, {"estimator": TREE, "n_estimators": 5}])
def test_last_stage_equals_the_multiclass_prediction(options):
    X, y = make_classification(300, 6, n_informative=4, n_classes=4, random_state=0)
    model = Boost(**options).fit(X, np.array(list("dcba"))[y])
    assert [len(each) for each in model.emphases_] == model.n_rounds_.tolist()
    for name in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(model, f"staged_{name}")(X))
        assert len(stages) == model.n_rounds_.max()
        np.testing.assert_array_equal(stages[-1], getattr(model, name)(X))


@pytest.mark.parametrize("options", [{}, {"estimator": TREE}])
def test_emphasis_is_constant_between_searches(options):
    model = Boost(n_estimators=28, tol=None, emphasis_every=4, **options).fit(*make_signed_moons())
    blocks = model.emphases_.reshape(-1, 4)
    assert len(set(blocks[:, 0])) > 1
    is_constant = (blocks == blocks[:, :1]).all(axis=1)
    assert is_constant.mean() > 0.7  # a round without an edge forces a search


def test_defaults_are_robust_to_label_noise_and_rank_informative_columns_first():
    (X, y), (X_test, y_test) = make_signed_moons(600), make_signed_moons(2000, 1)
    rng = np.random.default_rng(0)
    y[:180] = rng.permutation(y[:180])
    X, X_test = (np.c_[each, rng.normal(size=(len(each), 3))] for each in (X, X_test))
    model = Boost().fit(X, y)
    assert model.stop_reason_ == "held-out loss"
    assert roc_auc_score(y_test, model.decision_function(X_test)) > 0.92
    assert model.feature_importances_[:2].min() > model.feature_importances_[2:].max()


def test_a_large_table_holds_out_one_fifth():
    (X, y), (X_test, y_test) = make_signed_moons(10_000), make_signed_moons(5000, 1)
    model = Boost().fit(X, y)
    is_held_out = ~np.isnan(model.held_out_proba_[:, 0])
    assert is_held_out.sum() == 2000
    expected = log_loss(y_test, model.predict_proba(X_test))
    actual = log_loss(y[is_held_out], model.held_out_proba_[is_held_out])
    assert actual == pytest.approx(expected, abs=0.03)
    assert expected < 0.29


def test_cv_may_be_a_splitter_or_none():
    X, y = make_signed_moons(200)
    model = Boost(cv=TimeSeriesSplit(3)).fit(X, y)
    assert np.isnan(model.held_out_proba_[:, 0]).tolist() == [True] * 50 + [False] * 150
    assert not hasattr(model.set_params(cv=None, n_estimators=20).fit(X, y), "held_out_proba_")


@parametrize_published_rule
def test_sample_weight_equals_repeated_rows_without_subsampling(learner):
    X, y = make_signed_moons()
    sample_weight = np.random.default_rng(0).integers(1, 4, len(y))
    model = Boost(n_estimators=8, **learner)
    weighted = clone(model).fit(X, y, sample_weight=sample_weight)
    repeated = clone(model).fit(X.repeat(sample_weight, axis=0), y.repeat(sample_weight))
    np.testing.assert_allclose(weighted.edges_, repeated.edges_)


def test_process_backend_gives_the_same_edges():
    X, y = make_signed_moons()
    with joblib.parallel_config("loky"):
        with_processes = Boost(n_jobs=2).fit(X, y)
    np.testing.assert_array_equal(with_processes.edges_, Boost(n_jobs=1).fit(X, y).edges_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "learner",
    [
        TanhNetworkRegressor(),
        MLPRegressor(hidden_layer_sizes=4, activation="tanh", solver="lbfgs", max_iter=15),
        Ridge(),
    ],
    ids=repr,
)
def test_regressor_learners_are_accurate_and_deterministic(learner):
    X, y = make_signed_moons()
    first, second = (Boost(learner, n_estimators=3).fit(X, y) for _ in range(2))
    assert first.score(*make_signed_moons(1000, 1)) > 0.8
    np.testing.assert_array_equal(first.edges_, second.edges_)


def test_save_accepts_networks_and_rejects_third_party_learners(tmp_path):
    X, y = make_signed_moons()
    model = Boost(TanhNetworkRegressor(), n_estimators=3).fit(X, y)
    marginkit.save(model, tmp_path / "model")
    loaded = marginkit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="Ridge"):
        marginkit.save(Boost(Ridge(), n_estimators=2).fit(X, y), tmp_path / "model")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model", [TanhNetworkRegressor(), Boost(Ridge(), 0.5, n_estimators=3)], ids=repr
)
def test_sklearn_estimator_checks(model):
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": "randomized"}
    results = check_estimator(model, expected_failed_checks=expected_failures, on_fail=None)
    assert [each["check_name"] for each in results if each["status"] == "failed"] == []


@pytest.mark.parametrize(
    "options",
    [
        {"emphasis": 1.5},
        {"emphasis": "fixed"},
        {"n_estimators": 0},
        {"tol": -1},
        {"learning_rate": 0},
        {"subsample": 2},
        {"emphasis_every": 0},
        {"max_depth": 15},
        {"max_depth": None},
        {"min_samples_leaf": 0.5},
        {"max_features": "log2"},
        {"cuts": "any"},
        {"estimator": KNeighborsRegressor()},
    ],
    ids=str,
)
def test_error_names_the_invalid_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Boost(**options).fit(*make_signed_moons())
