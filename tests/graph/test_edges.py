from unittest.mock import patch

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from marginkit import gabriel_graph
from marginkit.graph import adjacency, neighbor_lists, pairwise
from marginkit.graph import edges as edge_finding
from marginkit.graph.rule import BALL_FACTORS
from marginkit.runtime import memory
from tests.reference import GENERATORS, compute_reference_graph, tables

METHODS = ["tree", "pairwise", "matrix"]


def build_adjacency(method, X, ball):
    order, blocks = edge_finding.find_edges(X, BALL_FACTORS[ball], 1, method)
    edges, matrix = order[np.concatenate(list(blocks))], np.zeros((len(X), len(X)), dtype=int)
    np.add.at(matrix, tuple(edges.T), 1)
    return matrix + matrix.T


def count_edges(X, **options):
    return gabriel_graph(X, **options).nnz // 2


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=120)
@given(X=tables(), ball=st.sampled_from(list(BALL_FACTORS)))
def test_each_method_finds_each_reference_edge_once(method, X, ball):
    X = np.unique(X, axis=0)
    np.testing.assert_array_equal(
        build_adjacency(method, X, ball), compute_reference_graph(X, ball)
    )


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize("n_columns", [2, 3, 6])
def test_methods_agree_on_tables_of_many_blocks(distribution, n_columns):
    X = np.unique(GENERATORS[distribution](np.random.default_rng(1), 1500, n_columns), axis=0)
    first, *others = (build_adjacency(method, X, "closed") for method in METHODS)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("distribution", ["one-hot", "far clusters", "heavy tails", "scaled bits"])
def test_wide_tables_with_short_lists(monkeypatch, distribution):
    monkeypatch.setattr(neighbor_lists, "_MAX_LIST_LENGTH", 20)
    X = np.unique(GENERATORS[distribution](np.random.default_rng(1), 300, 45), axis=0)
    X = np.column_stack([X, np.arange(len(X)) % 7 * 5.0])
    expected = compute_reference_graph(X)
    for method, shared_rows in ("pairwise", 0), ("pairwise", 1000), ("matrix", 0):
        monkeypatch.setattr(pairwise, "_MAX_SHARED_ROWS", shared_rows)
        np.testing.assert_array_equal(build_adjacency(method, X, "closed"), expected)


@pytest.mark.parametrize("dense", [0, 10**9], ids=["adjacency lists", "dense matrix"])
@given(X=tables(), ball=st.sampled_from(list(BALL_FACTORS)))
def test_sparse_matrix_matches_reference_with_duplicates(dense, X, ball):
    with patch.object(adjacency, "_DENSE_ENTRIES_PER_EDGE", dense):
        graph = gabriel_graph(X, ball=ball, mode="distance")
    rows, columns = np.nonzero(compute_reference_graph(X, ball))
    np.testing.assert_array_equal(graph.indices, columns)
    np.testing.assert_array_equal(np.diff(graph.indptr), np.bincount(rows, minlength=len(X)))
    np.testing.assert_allclose(graph.data, cdist(X, X)[rows, columns], rtol=1e-12)
    assert connected_components(gabriel_graph(X, ball=ball))[0] == 1


def test_ties_on_squares_lattices_and_lines():
    square, lattice = np.indices((2, 2)).reshape(2, -1).T, np.indices((4, 4)).reshape(2, -1).T
    assert (count_edges(square), count_edges(square, ball="open")) == (4, 6)
    assert (count_edges(lattice * 0.1), count_edges(lattice * 0.1, ball="open")) == (24, 42)
    assert count_edges([[0, 0], [1, 1], [2, 2], [3, 3]]) == 3
    nearly_equal = np.array([[0.3], [0.1 + 0.2], [1]])
    assert count_edges(nearly_equal) == count_edges(nearly_equal * 3) == 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ball", list(BALL_FACTORS))
def test_blocker_at_tolerance_limit(method, ball):
    limit = np.sqrt(BALL_FACTORS[ball] / 2 - 0.25)
    for height in limit + np.arange(-4, 5) * np.spacing(limit):
        X = np.array([[0, 0], [1, 0], [0.5, height]])
        np.testing.assert_array_equal(
            build_adjacency(method, X, ball), compute_reference_graph(X, ball)
        )


def test_duplicates_are_adjacent_and_share_neighbors():
    X = [[0, 0], [1, 0], [0, 0], [2, 0], [0, 0], [0, 3]]
    matrix = gabriel_graph(X).toarray() + np.eye(6)
    np.testing.assert_array_equal(matrix[[0, 2, 4]], [[1, 1, 1, 0, 1, 1]] * 3)


@pytest.mark.parametrize(("scale", "shift"), [(1, [1e9, 0, 0]), (1e-200, 0), (1e200, 0)])
def test_graph_is_invariant_to_scale_and_shift(scale, shift):
    X = np.random.default_rng(0).integers(0, 6, (150, 3))
    assert (gabriel_graph(X * scale + shift) != gabriel_graph(X)).nnz == 0


@pytest.mark.parametrize("shape", [(9000, 2), (1400, 12), (700, 100)])
def test_graph_is_independent_of_backend_and_n_jobs(shape):
    X = np.random.default_rng(0).normal(size=shape)
    serial = gabriel_graph(X, n_jobs=1)
    assert (gabriel_graph(X, n_jobs=2) != serial).nnz == 0
    with joblib.parallel_config("loky"):
        assert (gabriel_graph(X, n_jobs=2) != serial).nnz == 0


def test_one_row_has_no_edges():
    assert gabriel_graph([[1.0, 2.0]]).toarray().tolist() == [[0]]


def test_oversized_graph_raises_with_memory_estimate(monkeypatch):
    for module in (memory, edge_finding):
        monkeypatch.setattr(module, "get_available_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match=r"edges.*GB of memory.*Use fewer rows"):
        gabriel_graph(np.random.default_rng(0).normal(size=(30_000, 64)))
    with pytest.raises(MemoryError, match="Drop duplicate rows"):
        gabriel_graph(np.arange(10**6)[:, None] // 200)
    assert count_edges(np.arange(30_000)[:, None]) == 29_999


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0], [np.nan]], {}, "NaN"),
        ([[0], [1]], {"ball": "half"}, "ball must be one of"),
        ([[0], [1]], {"mode": "length"}, "mode must be one of"),
    ],
)
def test_invalid_input_raises(X, options, message):
    with pytest.raises(ValueError, match=message):
        gabriel_graph(X, **options)
