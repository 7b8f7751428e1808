import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

from marginkit.classifiers.trees import bin_columns, sum_leaves
from marginkit.classifiers.trees.growing import Sample, grow_trees
from marginkit.classifiers.trees.params import TreeParams
from marginkit.classifiers.trees.prediction import CHILD, COLUMN

seeds = st.integers(0, 9999)


def make_training_data(seed, n_classes, n_trees):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(120, 2)), rng.integers(0, [2, 5], (120, 2))]
    return X, np.arange(120) * n_classes // 120, rng.random((n_trees, 120)) + 0.1


def fit_trees(X, y_encoded, weights, params):
    rows = np.arange(len(X), dtype=np.uint32)
    training_sample = Sample(rows, y_encoded.astype(np.uint32), np.ascontiguousarray(weights))
    trees, _ = grow_trees(bin_columns(X), training_sample, params, seed=0)
    return trees


@given(seeds, st.integers(1, 900), st.sampled_from([1e-300, 1.0, 1e300]), st.integers(0, 3))
def test_bins_are_ordered_and_contain_their_values(seed, n_rows, scale, digits):
    column = np.round(np.random.default_rng(seed).standard_cauchy(n_rows), digits) * scale
    indices, minima, maxima = (part[0] for part in bin_columns(column[:, None]))
    assert ((minima[indices] <= column) & (column <= maxima[indices])).all()
    assert (maxima[: indices.max()] < minima[1 : indices.max() + 1]).all()
    if len(np.unique(column)) <= 256:
        np.testing.assert_array_equal(indices, np.unique(column, return_inverse=True)[1])


@given(seeds, st.integers(2, 5), st.integers(1, 3), st.sampled_from([1, 8]))
def test_tree_matches_sklearn(seed, n_classes, depth, min_leaf):
    X, y_encoded, weights = make_training_data(seed, n_classes, 1)
    params = TreeParams(depth, min_leaf, max_features=4, random_splits=False)
    actual = sum_leaves(fit_trees(X, y_encoded, weights, params), X, n_classes)
    reference = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=min_leaf, random_state=0)
    expected = reference.fit(X, y_encoded, weights[0]).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@given(seeds, st.booleans(), st.integers(1, 4))
def test_trees_grown_together_equal_those_grown_alone(seed, random_splits, max_features):
    X, y_encoded, weights = make_training_data(seed, 2, 2)
    weights = np.linspace(*weights, 11)  # adjacent trees share only some splits
    params = TreeParams(4, 2, max_features, random_splits, signed=True, l2_penalty=0.5)
    together = fit_trees(X, y_encoded, weights, params)
    for index in range(11):
        alone = fit_trees(X, y_encoded, weights[[index]], params)
        expected = sum_leaves(alone, X + 0.01, 1)
        np.testing.assert_array_equal(
            sum_leaves(together.get_slice(index, index + 1), X + 0.01, 1), expected
        )


@pytest.mark.parametrize("depth", [0, 3, 50])
def test_sum_leaves_matches_a_reference_traversal(depth):
    X, y_encoded, weights = make_training_data(0, 3, 4)
    trees, rng = (
        fit_trees(X, y_encoded, weights, TreeParams(depth, 1, max_features=2, random_splits=True)),
        np.random.default_rng(1),
    )
    X_test, mask = rng.normal(size=(2500, 4)), rng.random((4, 2500)) < 0.5
    expected = np.zeros((2500, 3))
    for tree, row in zip(*np.nonzero(mask), strict=True):
        _, links, values = trees.get_slice(tree, tree + 1)
        record = 0
        while links[record, CHILD] > 0:
            record = links[record, CHILD] + (X_test[row, links[record, COLUMN]] > values[record])
        expected[row, links[record, COLUMN]] += values[record]
        while record := -links[record, CHILD]:
            expected[row, links[record, COLUMN]] += values[record]
    np.testing.assert_array_equal(sum_leaves(trees, X_test, 3, mask=mask), expected)


@pytest.mark.parametrize("random_splits", [False, True])
@pytest.mark.parametrize("pair", [(1.0, np.nextafter(1.0, 2)), (-1.7e308, 1.7e308)])
def test_threshold_separates_adjacent_and_extreme_floats(pair, random_splits):
    X = np.array(pair)[:, None]
    trees = fit_trees(X, np.arange(2), np.ones((1, 2)), TreeParams(1, 1, 1, random_splits))
    np.testing.assert_array_equal(sum_leaves(trees, X, 2), np.eye(2))
