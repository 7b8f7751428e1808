import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_iris, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)

from marginkit import ChipClassifier, ChipClassifierCV, GabrielFilter, load, save
from marginkit.core.splits import FewerFoldsWarning, make_folds
from marginkit.graph.grid import ThresholdGrid, fit_grid_model
from marginkit.graph.nodes import merge_duplicates
from marginkit.graph.quality import measure_quality
from marginkit.graph.vote import convert_to_logits
from tests.reference import labeled_tables

pytestmark = pytest.mark.filterwarnings("ignore:No support edge")


def compute_refit_scores(model, X, y, folds, scoring):
    first, second = model.classes_
    hs = [{first: a, second: b} for a in model.hs_[0] for b in model.hs_[1]]
    search = GridSearchCV(ChipClassifier(sigma=model.sigma), {"h": hs}, cv=folds, scoring=scoring)
    return search.fit(X, y).cv_results_["mean_test_score"].reshape(model.cv_scores_.shape)


@settings(max_examples=50)
@given(
    table=labeled_tables(max_rows=150),
    sigma=st.sampled_from([None, 1.0]),
    gating=st.sampled_from(["tanh", "tanh", "exp"]),
)
def test_grid_logits_match_refit(table, sigma, gating):
    X, y = table
    values, n_classes = np.array([0, 0.7, 1, 1.4]), y.max() + 1
    hs = [values, values] if n_classes == 2 else [values, np.array([0.9]), np.array([1.1])]
    nodes = merge_duplicates(X, y, np.ones(len(y)))[0]
    max_h = measure_quality(nodes, sigma, 1).max_h
    queries = np.vstack([X[:9], X[:9] + np.random.default_rng(0).normal(size=X.shape[1])])
    axes = np.minimum(np.arange(n_classes), 1)
    model = fit_grid_model(nodes, max_h, ThresholdGrid(hs, axes), None, 1)
    logits, margins = convert_to_logits(model.sum_votes(queries, gating, 1)), model.margins
    for row, column in np.ndindex(logits.shape[:2]):
        h = {label: axis[column if label else row] for label, axis in enumerate(hs)}
        refit = ChipClassifier(h, sigma, gating).fit(X, y)
        np.testing.assert_allclose(logits[row, column], refit._compute_logits(queries), atol=1e-6)
        assert margins[row, column] == pytest.approx(refit.margin_, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("scaled", [True, False])
def test_grid_auc_matches_refit(scaled):
    X, y = load_breast_cancer(return_X_y=True)
    X, y = (X / X.std(axis=0) if scaled else X)[::2], np.array(["malignant", "benign"])[y[::2]]
    model = ChipClassifierCV(hs=4, cv=3).fit(X, y)
    expected = compute_refit_scores(model, X, y, make_folds(X, y, 3), "roc_auc")
    np.testing.assert_allclose(model.cv_scores_, expected, atol=1e-12)
    assert np.ptp(expected) > 1e-3


@pytest.mark.parametrize("scoring", ["roc_auc", "balanced_accuracy", "average_precision"])
def test_scorers_with_duplicates_and_unsorted_hs(scoring):
    X, y = make_moons(150, noise=0.4, random_state=0)
    X = np.round(X * 4)
    model = ChipClassifierCV([1, 0, 1.2], cv=StratifiedKFold(3), scoring=scoring).fit(X, y)
    folds = make_folds(X, y, StratifiedKFold(3))
    np.testing.assert_allclose(model.cv_scores_, compute_refit_scores(model, X, y, folds, scoring))
    best = tuple([1, 0, 1.2].index(model.h_[label]) for label in (0, 1))
    assert model.cv_scores_[best] == model.cv_scores_.max()


def test_final_model_and_held_out_proba_use_best_thresholds():
    X, y = make_moons(200, noise=0.4, random_state=1)
    model = ChipClassifierCV(average=False).fit(X, y)
    refit = ChipClassifier(model.h_)
    np.testing.assert_array_equal(model.predict_proba(X), refit.fit(X, y).predict_proba(X))
    expected = cross_val_predict(refit, X, y, cv=make_folds(X, y), method="predict_proba")
    np.testing.assert_allclose(model.held_out_proba_, expected, atol=1e-9)


def average_refits(model, X, y, queries, train, validation_folds):
    """Weigh a refit at each grid point by its score's excess over the median."""
    first_axis = 0 if len(model.classes_) == 2 else np.bincount(y).argmax()
    scores, probas = [], []
    for row, column in np.ndindex(model.grid_weights_.shape):
        h = {c: hs[row if c == first_axis else column] for c, hs in enumerate(model.hs_)}
        refit = ChipClassifier(h, model.sigma, model.gating)
        scores.append(
            cross_val_score(refit, X, y, cv=validation_folds, scoring=model.scoring).mean()
        )
        probas.append(refit.fit(X[train], y[train]).predict_proba(queries))
    return np.average(probas, axis=0, weights=np.maximum(scores - np.median(scores) + 1e-9, 0))


@pytest.mark.parametrize(
    ("n_classes", "sigma", "gating", "scale"),
    [(2, None, "tanh", 1), (2, None, "tanh", 1000), (2, 1.0, "exp", 1), (4, 1.0, "tanh", 1)],
)
def test_average_matches_weighted_refits(n_classes, sigma, gating, scale):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(1, 122) % n_classes)
    X, queries = (rng.normal(size=(121, 3)) + y[:, None]) * scale, rng.normal(size=(20, 3)) * scale
    folds, scoring = make_folds(X, y, 3), "balanced_accuracy"
    model = ChipClassifierCV(3, sigma, folds, scoring, gating=gating).fit(X, y)
    assert (model.grid_weights_ > 0.01).sum() > 1
    expected = average_refits(model, X, y, queries, slice(None), folds)
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-6)
    train, test = folds[0]
    expected = average_refits(model, X, y, X[test], train, folds[1:])
    np.testing.assert_allclose(model.held_out_proba_[test], expected, atol=1e-6)
    assert model.h_ == model.set_params(average=False).fit(X, y).h_


def test_sampled_edges_approximate_all_edges():
    rng = np.random.default_rng(0)
    y = (rng.random(900) < 0.3) * 1
    X = rng.normal(size=(900, 20)) + 0.3 * y[:, None]
    exact, sampled = (
        ChipClassifierCV(4, cv=2, max_edges=limit).fit(X[:600], y[:600]) for limit in (None, 8000)
    )
    exact_edges, sampled_edges = exact.grid_model_.support, sampled.grid_model_.support
    assert len(exact_edges.edges) > 30_000
    assert len(sampled_edges.edges) == pytest.approx(8000, rel=0.2)
    assert sampled_edges.weights.sum() == pytest.approx(exact_edges.weights.sum(), rel=0.05)
    np.testing.assert_allclose(sampled.cv_margins_, exact.cv_margins_, rtol=0.05)
    aucs = [roc_auc_score(y[600:], model.decision_function(X[600:])) for model in (exact, sampled)]
    assert aucs[1] == pytest.approx(aucs[0], abs=0.01)


def test_rectangle_outside_the_grid_is_not_saved(tmp_path):
    X, y = make_moons(60, noise=0.3, random_state=0)
    model = ChipClassifierCV(3).fit(X, y)
    with pytest.warns(UserWarning, match="training rows"):
        save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    model.grid_model_.support.runs[0, -1] = 4
    with pytest.raises((TypeError, ValueError), match="grid of size 3"):
        save(model, tmp_path / "model")


@pytest.mark.parametrize("options", [{"average": "no"}, {"gating": "linear"}, {"max_edges": 0}])
def test_invalid_option_raises(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        ChipClassifierCV(**options).fit(*make_moons(30, random_state=0))


def test_integer_hs_gives_distinct_thresholds_including_0_and_1():
    X, y = make_moons(300, noise=0.4, random_state=0)
    model = ChipClassifierCV(hs=8, sigma=0.5).fit(X, y)
    for label, hs in enumerate(model.hs_):
        assert {0, 1} < set(hs)
        filters = [GabrielFilter({label: h, 1 - label: 0}, sigma=0.5).fit(X, y) for h in hs]
        assert np.all(np.diff([len(fitted.sample_indices_) for fitted in filters]) < 0)


def test_more_classes_are_searched_one_at_a_time():
    X, y = load_iris(return_X_y=True)
    X, y = X[10:140, :2] * 3, y[10:140]  # the middle class is largest
    folds = make_folds(X, y, 3)
    model = ChipClassifierCV(hs=[0, 1, 1.1], cv=folds).fit(X, y)

    def compute_score(h):
        return cross_val_score(ChipClassifier(h), X, y, cv=folds, scoring="roc_auc_ovr").mean()

    np.testing.assert_allclose(model.cv_scores_[1], [compute_score({1: h}) for h in model.hs_[1]])
    assert model.cv_scores_.max() == pytest.approx(compute_score(model.h_))


def test_a_small_class_gets_fewer_folds():
    X, y = np.arange(13.0)[:, None], [0] * 10 + [1] * 3
    with pytest.warns(FewerFoldsWarning, match="3 folds instead of 5"):
        assert np.isfinite(ChipClassifierCV().fit(X, y).cv_scores_).all()


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_duplicates_with_random_labels_do_not_leak(jitter):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 5)
    X = rng.normal(size=(150, 3))[groups] + rng.normal(size=(750, 3)) * jitter
    y = rng.integers(0, 2, 150)[groups]
    model = ChipClassifierCV(hs=3).fit(X, y, groups=groups if jitter else None)
    assert model.cv_scores_.max() < 0.65


@pytest.mark.parametrize("hs", [1, 1000, [], [0, -1], 0.5, [[0, 1]]])
def test_invalid_hs_raises(hs):
    with pytest.raises(ValueError, match="hs must be"):
        ChipClassifierCV(hs).fit(*make_moons(30, random_state=0))


def test_scoring_none_uses_accuracy():
    X, y = make_moons(60, noise=0.3, random_state=0)
    default, explicit = (ChipClassifierCV(3, scoring=name).fit(X, y) for name in (None, "accuracy"))
    np.testing.assert_array_equal(default.cv_scores_, explicit.cv_scores_)
