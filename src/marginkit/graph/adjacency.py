"""The Gabriel graph as a sparse matrix."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from marginkit.core.duplicates import get_duplicate_ids, get_first_indices
from marginkit.core.validation import check_choice
from marginkit.graph.edges import check_graph_memory, compute_edge_lengths, find_edges
from marginkit.graph.rule import BALL_FACTORS
from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.memory import require_memory
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Bools, Ints, Table

_BYTES_PER_EDGE = 48
_DENSE_ENTRIES_PER_EDGE = 24  # below this, a dense matrix is filled faster than adjacency lists


class _Lists(NamedTuple):
    """Lists of indices in CSR layout."""

    indptr: Ints
    indices: Ints


def gabriel_graph(
    X: Table, *, ball: str = "closed", mode: str = "connectivity", n_jobs: int | None = -1
) -> sparse.csr_array:
    """Build the exact Gabriel graph: rows are adjacent if their diametral ball is empty.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    ball : {"closed", "open"}, default="closed"
        Whether a row on the ball's surface blocks the pair. The tolerance for ties is 1e-9.
        Duplicate rows are adjacent to each other and share their neighbors.
    mode : {"connectivity", "distance"}, default="connectivity"
        Store ones, or Euclidean lengths (explicit zeros between duplicates).
    n_jobs : int, default=-1

    Returns
    -------
    scipy.sparse.csr_array of shape (n_rows, n_rows)
        Symmetric, with sorted indices and an empty diagonal.

    Examples
    --------
    >>> square = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> gabriel_graph(square).nnz // 2, gabriel_graph(square, ball="open").nnz // 2
    (4, 6)
    """
    check_choice("ball", ball, BALL_FACTORS)
    check_choice("mode", mode, ("connectivity", "distance"))
    X = as_c_contiguous(check_array(X, dtype=np.float64, input_name="X"))
    check_graph_memory(X, BALL_FACTORS[ball], _BYTES_PER_EDGE)
    duplicate_ids = get_duplicate_ids(X)
    distinct_rows = X.take(get_first_indices(duplicate_ids), axis=0)
    order, blocks = find_edges(distinct_rows, BALL_FACTORS[ball], n_jobs)
    edges, node_of_row = list(blocks), get_first_indices(order)[duplicate_ids]
    if len(X) ** 2 < _DENSE_ENTRIES_PER_EDGE * sum(map(len, edges)):
        indptr, indices = _build_csr_from_matrix(edges, node_of_row, n_jobs)
    else:
        indptr, indices = _build_csr_from_lists(edges, node_of_row)
    if mode == "distance":
        data = compute_edge_lengths(X, np.repeat(np.arange(len(X)), np.diff(indptr)), indices)
    else:
        data = np.ones(len(indices))
    graph = sparse.csr_array((data, indices, indptr), shape=(len(X), len(X)))
    graph.has_canonical_format = True
    return graph


def _allocate_lists(degrees: Ints) -> _Lists:
    total = int(degrees.sum())
    subject = f"The Gabriel graph's {total // 2:,} edges"
    require_memory(12 * total, subject, "Drop duplicate rows, or use fewer rows.")
    indptr = np.r_[0, np.cumsum(degrees)].astype(np.int32 if total < 2**31 else np.int64)
    return _Lists(indptr, np.empty(total, np.int32))


def _build_csr_from_matrix(blocks: list[Ints], node_of_row: Ints, n_jobs: int | None) -> _Lists:
    """Expand a dense graph of distinct rows (nodes) to sorted adjacency lists of all rows."""
    node_sizes = as_c_contiguous(np.bincount(node_of_row), np.int32)
    matrix = np.eye(len(node_sizes), dtype=bool)
    list(parallel_map(lambda edges: _set_edges(edges, matrix), blocks, n_jobs, threads_only=True))
    blocks.clear()
    csr = _allocate_lists(_count_adjacent_rows(matrix, node_sizes)[node_of_row] - 1)
    compress = partial(_compress_rows, matrix, as_c_contiguous(node_of_row, np.uint32), csr)
    tasks = make_row_blocks(len(node_of_row), 2**20 // len(node_of_row))
    list(
        parallel_map(lambda rows: compress(rows.start, rows.stop), tasks, n_jobs, threads_only=True)
    )
    return csr


@exact_kernel
def _set_edges(edges: Ints, matrix: Bools) -> None:
    for edge in range(len(edges)):
        first, second = np.uintp(edges[edge, 0]), np.uintp(edges[edge, 1])
        matrix[first, second] = matrix[second, first] = True


@exact_kernel
def _count_adjacent_rows(matrix: Bools, node_sizes: Ints) -> Ints:
    counts = np.empty(len(matrix), np.int64)
    for node in range(len(matrix)):
        total = np.int32(0)
        for other in range(len(matrix)):
            total = np.int32(total + matrix[node, other] * node_sizes[other])
        counts[node] = total
    return counts


@exact_kernel
def _compress_rows(matrix: Bools, node_of_row: Ints, csr: _Lists, start: int, stop: int) -> None:
    indptr, indices = csr
    for row in range(start, stop):
        is_adjacent, cursor, other = matrix[node_of_row[row]], indptr[row], 0
        while cursor < indptr[row + 1]:
            indices[np.uintp(cursor)] = other
            cursor += is_adjacent[node_of_row[np.uintp(other)]] & (other != row)
            other += 1


def _build_csr_from_lists(blocks: list[Ints], node_of_row: Ints) -> _Lists:
    """Expand a sparse graph of distinct rows (nodes) to sorted adjacency lists of all rows."""
    node_sizes = np.bincount(node_of_row)
    node_degrees, row_degrees = np.zeros_like(node_sizes), node_sizes - 1
    for edges in blocks:
        _add_degrees(edges, node_sizes, node_degrees, row_degrees)
    csr = _allocate_lists(row_degrees[node_of_row])
    neighbors = _Lists(np.r_[0, np.cumsum(node_degrees)], np.empty(node_degrees.sum(), np.uint32))
    cursors = neighbors.indptr.copy()
    while blocks:
        _append_neighbors(blocks.pop(), cursors, neighbors.indices)
    members = _Lists(np.r_[0, np.cumsum(node_sizes)], np.argsort(node_of_row))
    cursors = as_c_contiguous(csr.indptr[members.indices], np.intp)
    _fill_csr_indices(node_of_row, neighbors, members, cursors, csr.indices)
    return csr


@exact_kernel
def _add_degrees(edges: Ints, node_sizes: Ints, node_degrees: Ints, row_degrees: Ints) -> None:
    """Add to each node's count of adjacent nodes, and of the rows in them."""
    for edge in range(len(edges)):
        for end in range(2):
            node_degrees[edges[edge, end]] += 1
            row_degrees[edges[edge, end]] += node_sizes[edges[edge, 1 - end]]


@exact_kernel
def _append_neighbors(edges: Ints, cursors: Ints, neighbors: Ints) -> None:
    for edge in range(len(edges)):
        for end in range(2):
            neighbors[cursors[edges[edge, end]]] = edges[edge, 1 - end]
            cursors[edges[edge, end]] += 1


@exact_kernel
def _fill_csr_indices(
    node_of_row: Ints, neighbors: _Lists, members: _Lists, cursors: Ints, indices: Ints
) -> None:
    """Append each row, in order, to the lists of its neighbors and duplicates, which sorts them."""
    (node_starts, adjacent_nodes), (member_starts, member_rows) = neighbors, members
    for row in range(len(node_of_row)):
        node = node_of_row[row]
        for entry in range(node_starts[node] - 1, node_starts[node + 1]):
            other = node if entry < node_starts[node] else adjacent_nodes[entry]
            for member in range(np.uintp(member_starts[other]), np.uintp(member_starts[other + 1])):
                if member_rows[member] != row:
                    indices[np.uintp(cursors[member])] = row
                    cursors[member] += 1
