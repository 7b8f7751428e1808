import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group
from sklearn.datasets import load_wine, make_classification, make_moons
from sklearn.preprocessing import scale

from marginkit import geometry_distance, geometry_feature


def make_lattice(levels, n_columns, get_labels):
    X = np.array(list(itertools.product(range(levels), repeat=n_columns)), dtype=float)
    return X, get_labels(X)


TABLES = {
    "moons": make_moons(300, noise=0.15, random_state=0),
    "wine": (scale(load_wine().data), load_wine().target),
    "wide": make_classification(40, 100, random_state=0),
    "sampled": make_classification(2500, 6, n_informative=4, n_classes=3, random_state=0),
    "balance": make_lattice(5, 4, lambda X: np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3])),
    "parity": make_lattice(2, 7, lambda X: X[:, :3].sum(axis=1) % 2),
    "duplicates": (np.arange(60.0)[:, None] % [2, 3], np.arange(60) % 4 == 0),
}


def compute_distance(a, b):
    return geometry_distance(geometry_feature(*a), geometry_feature(*b))


@given(st.integers(0, 2**31), st.integers(4, 40), st.integers(1, 60), st.integers(1, 60))
def test_coordinates_preserve_pairwise_distances(seed, n_rows, n_columns, rank):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
    X = X * 10 ** rng.uniform(-6, 2, n_columns) + 1e6
    feature = geometry_feature(X, np.arange(n_rows) % 2)
    assert_allclose(pdist(feature.coordinates), pdist(X), rtol=0, atol=1e-8)


def test_the_factor_is_pivoted_cholesky_of_the_gram_matrix():
    X, y = TABLES["wine"]
    feature, residual = geometry_feature(np.c_[X, X[:, :2]], y), np.c_[X, X[:, :2]]
    residual = residual @ residual.T
    assert len(feature.pivots) == 13
    for column, pivot in zip(feature.coordinates.T, feature.pivots, strict=True):
        assert pivot == residual.diagonal().argmax()
        assert_allclose(column, residual[pivot] / np.sqrt(residual[pivot, pivot]), atol=1e-9)
        residual -= np.outer(column, column)


@pytest.mark.parametrize("name", TABLES)
def test_distance_is_invariant_to_similarity_transform_shuffle_and_relabeling(name):
    X, y = TABLES[name]
    rng, y_encoded = np.random.default_rng(0), np.unique(y, return_inverse=True)[1]
    original = geometry_feature(X, y)
    for _ in range(3):
        order, names = rng.permutation(len(X)), rng.permutation(list("abc"))
        transformed = 3 * X @ ortho_group.rvs(X.shape[1], random_state=rng) + 50
        copy = geometry_feature(transformed[order], names[y_encoded[order]])
        assert geometry_distance(original, copy) < 1e-8


@pytest.mark.parametrize("name", ["moons", "wine", "balance"])
def test_distance_grows_with_noise_and_is_large_for_shuffled_labels(name):
    X, y = TABLES[name]
    rng = np.random.default_rng(0)
    noise = X.std() * rng.normal(size=X.shape)
    distances = [
        compute_distance((X, y), (X + level * noise, y)) for level in (0.01, 0.05, 0.2, 0.5, 2)
    ]
    assert distances == sorted(distances)
    assert distances[0] < 0.15
    assert compute_distance((X, y), (X, rng.permutation(y))) > distances[2]


def test_distance_is_symmetric_and_smaller_for_similar_tables():
    forward, backward = (
        compute_distance(TABLES["moons"], TABLES["wine"]),
        compute_distance(TABLES["wine"], TABLES["moons"]),
    )
    assert forward == pytest.approx(backward)
    assert (
        compute_distance(TABLES["moons"], make_moons(700, noise=0.15, random_state=1)) < forward / 3
    )


def test_raw_frames_constant_tables_and_single_row_classes():
    frame = pd.DataFrame({"a": [1, None, 3, 4], "b": ["x", "y", "x", "y"]})
    assert np.isfinite(compute_distance((frame, [0, 0, 0, 1]), (np.ones((3, 2)), [0, 1, 2])))


def test_memory_is_linear_in_the_rows():
    X, y = make_classification(60_000, 20, random_state=0)
    tracemalloc.start()
    geometry_feature(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="two classes"):
        geometry_feature(np.eye(3), [1, 1, 1])
    with pytest.raises(ValueError, match="geometry_feature"):
        geometry_distance(np.eye(3), np.eye(3))
