"""The edges between distinct rows, in blocks, by whichever method is faster for the table."""

from collections.abc import Iterator

import numpy as np

from marginkit.graph.kdtree import build_tree, compute_spatial_order
from marginkit.graph.matrix_search import find_edges_by_matrix
from marginkit.graph.pairwise import find_edges_pairwise
from marginkit.graph.rule import estimate_edge_fraction, get_scale_factor
from marginkit.graph.tree_search import estimate_search_cost, find_edges_by_tree
from marginkit.runtime.jit import as_c_contiguous, fast_kernel
from marginkit.runtime.memory import get_available_memory, require_memory
from marginkit.runtime.parallel import is_threading_backend
from marginkit.runtime.types import Floats, Ints

_MIN_TREE_ROWS, _MAX_TREE_COLUMNS = 3000, 12
_PAIRS_PER_TREE_TEST = 4  # pairs that the pairwise method decides in the time of one tree test
_MAX_MATRIX_ROWS = 8000  # 256 MB of distances
_MATRIX_ROWS_PER_COLUMN = 150  # with fewer columns, recomputing distances is faster
_MAX_CACHE_ROWS = 1000  # the matrix of so many rows fits in the CPU cache
_MIN_THREADED_WORK = 5e7  # pairs times columns; below this, threads cost more than they save


def find_edges(
    X: Floats, ball_factor: float, n_jobs: int | None = -1, method: str = "auto"
) -> tuple[Ints, Iterator[Ints]]:
    """Return a permutation of the distinct rows X, and blocks of edges as indices into it."""
    is_varying = (X[0] != X).any(axis=0)
    if not is_varying.any():
        return np.arange(len(X)), iter([np.empty((0, 2), np.int32)])
    X = X if is_varying.all() else X[:, is_varying]
    X = as_c_contiguous(X / get_scale_factor(X))
    order = compute_spatial_order(X)
    X = X.take(order, axis=0)
    suits_tree = len(X) > _MIN_TREE_ROWS and X.shape[1] <= _MAX_TREE_COLUMNS
    if method == "tree" or (method == "auto" and suits_tree):
        tree, max_cost = build_tree(X), len(X) / _PAIRS_PER_TREE_TEST
        if method == "tree" or estimate_search_cost(tree, ball_factor, max_cost) <= max_cost:
            return order, find_edges_by_tree(tree, ball_factor, n_jobs)
    if n_jobs and len(X) ** 2 * (X.shape[1] + 20) < _MIN_THREADED_WORK:
        n_jobs = 1
    max_rows = np.clip(_MATRIX_ROWS_PER_COLUMN * X.shape[1], _MAX_CACHE_ROWS, _MAX_MATRIX_ROWS)
    if method == "matrix" or (method == "auto" and len(X) <= max_rows and is_threading_backend()):
        return order, find_edges_by_matrix(X, ball_factor, n_jobs)
    return order, find_edges_pairwise(X, ball_factor, n_jobs)


def check_graph_memory(
    X: Floats, ball_factor: float, bytes_per_edge: float, y_encoded: Ints | None = None
) -> None:
    """Raise if a sample of pairs shows that the edges exceed the available memory.

    With `y_encoded`, only the edges between classes are counted.
    """
    n_pairs = len(X) ** 2 / 2
    if n_pairs * bytes_per_edge < 2**27 or n_pairs * bytes_per_edge < get_available_memory():
        return
    rng = np.random.default_rng(0)
    pairs = rng.integers(len(X), size=(4000, 2))
    is_eligible = np.ptp(pairs if y_encoded is None else y_encoded[pairs], axis=1) > 0
    if not is_eligible.any():
        return
    order = rng.permutation(len(X))  # a scan of shuffled rows reaches a blocker sooner
    shuffled = as_c_contiguous(X[order] / get_scale_factor(X))
    sample = np.argsort(order)[pairs[is_eligible]]
    fraction = estimate_edge_fraction(shuffled, sample, ball_factor, 30)
    if fraction * len(sample) >= 5:  # fewer sampled edges give no reliable estimate
        n_edges = fraction * is_eligible.mean() * n_pairs
        require_memory(
            n_edges * bytes_per_edge,
            f"The Gabriel graph of {len(X):,} rows, with about {n_edges:,.0f} edges to store,",
            "Use fewer rows or columns, or GabrielClassifier, which samples large tables.",
        )


def compute_edge_lengths(X: Floats, sources: Ints, targets: Ints) -> Floats:
    """Return the Euclidean distance between each pair of rows."""
    lengths, scale = np.empty(len(sources)), get_scale_factor(X)
    sources, targets = as_c_contiguous(sources, np.int32), as_c_contiguous(targets, np.int32)
    _fill_edge_lengths(as_c_contiguous(X / scale), sources, targets, lengths)
    return np.multiply(lengths, scale, out=lengths)


@fast_kernel
def _fill_edge_lengths(X: Floats, sources: Ints, targets: Ints, lengths: Floats) -> None:
    for edge in range(len(lengths)):
        total = 0.0
        for column in range(X.shape[1]):
            difference = X[sources[edge], column] - X[targets[edge], column]
            total += difference * difference
        lengths[edge] = np.sqrt(total)
