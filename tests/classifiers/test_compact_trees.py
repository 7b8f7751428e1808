"""The tree members of `AutoClassifier`, and their shared representation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from marginkit import ForestClassifier, load, save
from marginkit.classifiers.gradient import BaggedBoostClassifier
from marginkit.classifiers.gradient.booster import BoostingTask, FoldBooster
from marginkit.classifiers.gradient.growing import GrowthParams
from marginkit.classifiers.gradient.histograms import make_binned_table
from marginkit.classifiers.trees import bin_columns, sum_leaves
from marginkit.classifiers.trees.compact import make_compact_trees
from marginkit.classifiers.trees.compact_forest import (
    VOTE_UNITS,
    CompactForestClassifier,
    convert_forest,
)
from marginkit.classifiers.trees.differences import Differences, select_differences
from marginkit.core.splits import Fold

every_member = pytest.mark.parametrize("cls", [BaggedBoostClassifier, CompactForestClassifier])


def make_table(n_rows, n_classes=2, seed=0):
    """The label depends on the small difference of two strongly correlated columns."""
    rng = np.random.default_rng(seed)
    level, margin, noise = rng.normal(size=(3, n_rows))
    X = np.c_[level, 10 * level + margin / 2, noise, noise > 1]
    edges = np.linspace(-1, 1, n_classes + 1)[1:-1]
    return X, np.digitize(margin + 0.2 * rng.normal(size=n_rows), edges)


def assign_leaves_slowly(X, bin_thresholds, splits):
    leaves = np.zeros(len(X), int)
    for k, (leaf, feature, bin_index) in enumerate(splits.T):
        leaves[(leaves == leaf) & (X[:, feature] > bin_thresholds[feature, bin_index])] = k + 1
    return leaves


@pytest.mark.parametrize("n_rows", [1, 256, 4500])
def test_bit_masks_match_applying_each_split(n_rows):
    rng, n_splits = np.random.default_rng(0), np.array([0, 1, 2, 31, 0, 256, 700])
    X = rng.integers(-3, 40, (n_rows, 3)).astype(float)  # with values equal to thresholds
    differences = Differences(np.array([[2, 0]]), np.array([0.5]))
    thresholds = np.tile(np.arange(37.0), (4, 1))
    trees = [
        np.array(
            [rng.integers(np.arange(n) + 1), rng.choice([0, 2, 3], n), rng.integers(37, size=n)]
        )
        for n in n_splits
    ]
    values = [rng.integers(-30_000, 30_000, (2, n + 1)) for n in n_splits]
    compact = make_compact_trees(
        differences, thresholds, n_splits, np.hstack(trees), np.hstack(values)
    )
    expected = sum(
        leaves[:, assign_leaves_slowly(differences.append_to(X), thresholds, splits)]
        for splits, leaves in zip(trees, values, strict=True)
    )
    assert_array_equal(compact.sum_leaves(X, n_jobs=2), expected)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_converted_forest_gives_the_same_votes(n_classes):
    X, y = make_table(900, n_classes)
    differences = select_differences(X)
    features = differences.append_to(X)
    forest = ForestClassifier("extra", 10, min_samples_leaf=2).fit(features, y)
    votes = convert_forest(forest, features, differences).sum_leaves(X).T / VOTE_UNITS
    expected = sum_leaves(forest.trees_, features, n_classes)[:, int(n_classes == 2) :]
    assert_allclose(votes, expected, atol=10 * 0.5 / VOTE_UNITS)


@pytest.mark.parametrize("n_indicators", [0, 12])
def test_first_boosted_tree_matches_a_best_first_regression_tree(n_indicators):
    X, y = make_table(240)
    levels = np.random.default_rng(1).integers(12, size=240)
    X, y = np.c_[levels[:, None] == np.arange(n_indicators), X], y | (levels < 3)
    rows, weights = np.arange(240), np.random.default_rng(0).uniform(0.5, 2, 240)
    params = GrowthParams(8, 256, 1.0, 5, l2_penalty=1e-9, row_fraction=1.0, tree_fraction=1.0)
    table = make_binned_table(bin_columns(X), n_tree_features=X.shape[1])
    assert (table.dense_columns[:n_indicators] < 0).all()
    task = BoostingTask(table, y, weights, params)
    logits = FoldBooster(task, Fold(rows, rows), np.random.default_rng(0)).add_batch(1)
    prior = np.average(y, weights=weights)
    tree = DecisionTreeRegressor(max_leaf_nodes=8, min_samples_leaf=5).fit(X, y - prior, weights)
    expected = np.log(prior / (1 - prior)) + tree.predict(X) / (prior * (1 - prior))
    assert_allclose(logits[0], expected, atol=1e-3)


@pytest.mark.parametrize("n_thresholds", [1, 5, 300])
@pytest.mark.parametrize("seed", range(4))
def test_buckets_and_sparse_features_give_the_tree_of_full_histograms(n_thresholds, seed):
    rng, rows = np.random.default_rng(seed), np.arange(600)
    X, y = make_table(600, 2 + seed % 2, seed)
    indicators = rng.integers(30, size=(600, 1)) == np.arange(30)
    X = np.c_[indicators, X, np.ones(600), rng.integers(2 + np.arange(35), size=(600, 35))]
    y[indicators[:, :4].any(axis=1)] = 1
    bins, weights = bin_columns(X), rng.uniform(0.5, 2, 600)

    def fit_tree(n_tree_features, rows_per_bin):
        params = GrowthParams(8, n_thresholds, 0.5, 10, bucketed_rows_per_bin=rows_per_bin)
        task = BoostingTask(make_binned_table(bins, n_tree_features), y, weights, params)
        assert len(task.table.sparse_features) >= 600 * bool(n_tree_features)
        return FoldBooster(task, Fold(rows, rows), np.random.default_rng(seed)).add_batch(1)

    expected = fit_tree(0, 0)
    assert len(np.unique(expected[0])) > 4
    for arguments in (70, 0), (70, 8), (70, 1000), (0, 1000):
        assert_array_equal(fit_tree(*arguments), expected)


@every_member
@pytest.mark.parametrize("n_classes", [2, 4])
def test_oblique_boundary_is_learned_and_saved(cls, n_classes, tmp_path):
    (X, y), (X_new, y_new) = make_table(600, n_classes), make_table(600, n_classes, seed=1)
    model = cls(n_jobs=1).fit(X, y)
    proba = model.predict_proba(X_new)
    assert roc_auc_score(y_new == 0, proba[:, 0]) > 0.95
    assert roc_auc_score(y == 0, model.held_out_proba_[:, 0]) > 0.95
    assert_array_equal(cls(n_jobs=2).fit(X, y).predict_proba(X_new[7:9]), proba[7:9])
    save(model, tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(X_new), proba)


@every_member
def test_random_labels_of_groups_are_not_predicted(cls):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(400), 3)
    X = rng.normal(size=(400, 6))[groups] + 0.01 * rng.normal(size=(1200, 6))
    y = (rng.random(400) < 0.3)[groups]
    assert abs(roc_auc_score(y, cls().fit(X, y, groups=groups).held_out_proba_[:, 1]) - 0.5) < 0.08
    assert roc_auc_score(y, cls().fit(X, y, groups=range(1200)).held_out_proba_[:, 1]) > 0.8


@every_member
def test_trees_hold_no_training_value_and_no_leaf_of_one_row(cls):
    X, y = make_table(200)
    trees = cls().fit(X, y).trees_
    features = Differences(trees.pairs, trees.factors).append_to(X)
    assert not np.isin(trees.thresholds, features).any()
    columns = np.searchsorted(trees.offsets, trees.split_thresholds, side="right") - 1
    splits = np.array([trees.split_leaves, columns, trees.split_thresholds])
    thresholds = np.tile(trees.thresholds, (features.shape[1], 1))
    for tree in np.split(splits, np.cumsum(trees.n_splits[:20], dtype=int), axis=1)[:20]:
        assert np.bincount(assign_leaves_slowly(features, thresholds, tree)).min() >= 2


@every_member
def test_extreme_values_give_finite_scores(cls):
    X, y = make_table(100)
    X[:3, :2] = [[1.7e308, -1.7e308], [-1.7e308, 1.7e308], [5e-324, 0]]
    assert np.isfinite(cls().fit(X, y).decision_function(X)).all()


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("pairs", lambda pairs: pairs + 4),
        ("offsets", lambda offsets: offsets[::-1]),
        ("n_splits", lambda counts: counts + 1),
        ("split_leaves", lambda leaves: leaves + 1),
        ("split_thresholds", lambda indices: indices + 1),
        ("values", lambda values: values[:, 1:]),
    ],
)
def test_out_of_bounds_indices_are_rejected(field, change, tmp_path):
    model = CompactForestClassifier(n_estimators=3).fit(*make_table(50))
    model.trees_ = model.trees_._replace(**{field: change(getattr(model.trees_, field))})
    with pytest.raises(ValueError, match=field):
        save(model, tmp_path / "m")
