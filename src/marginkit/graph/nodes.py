"""Labeled rows as graph nodes: duplicate rows of one class are one node, with a count."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marginkit.core.duplicates import get_duplicate_ids, get_first_indices
from marginkit.graph.edges import find_edges
from marginkit.graph.rule import BALL_FACTORS
from marginkit.runtime.types import Array, Floats, Ints


class Nodes(NamedTuple):
    """Sorted by their feature values, so that no result depends on the order of the input."""

    X: Floats
    y_encoded: Ints
    counts: Floats
    points: Ints  # duplicate ids: nodes with equal features and different classes share one
    rows: Ints  # the index of each node's first input row

    @property
    def extent(self) -> float:
        """The widest range of any column."""
        return float(np.ptp(self.X, axis=0).max())

    def take(self, selection: Array) -> Nodes:
        """Select nodes by a mask or by ascending indices."""
        return Nodes._make(field[selection] for field in self)


def merge_duplicates(X: Floats, y_encoded: Ints, sample_weight: Floats) -> tuple[Nodes, Ints]:
    """Return the nodes, and the node of each row."""
    points = get_duplicate_ids(X)
    # Nodes with equal features are ordered by a checksum of their class's rows, not by its label.
    ranks = np.argsort(np.argsort(np.bincount(y_encoded, sample_weight * np.sqrt(points + 2))))
    _, node_of_row = np.unique(points * len(ranks) + ranks[y_encoded], return_inverse=True)
    rows = get_first_indices(node_of_row)
    counts = np.bincount(node_of_row, sample_weight).astype(np.float64)
    return Nodes(X[rows], y_encoded[rows], counts, points[rows], rows), node_of_row


def iter_node_edges(nodes: Nodes, n_jobs: int | None, method: str = "auto") -> Iterator[Ints]:
    """Yield the edges of the closed-ball graph in blocks, each edge once, as pairs of nodes."""
    starts = np.flatnonzero(np.diff(nodes.points, prepend=-1)).astype(np.int32)
    sizes = np.diff(starts, append=len(nodes.points))
    order, blocks = find_edges(nodes.X[starts], BALL_FACTORS["closed"], n_jobs, method)
    starts, sizes = starts[order], sizes[order]
    if len(starts) == len(nodes.points):
        yield from (starts[edges] for edges in blocks)
        return
    yield from (_expand_range_pairs(starts[edges], sizes[edges]) for edges in blocks)
    mixed_points = np.flatnonzero(sizes > 1).repeat(2).reshape(-1, 2)
    within = _expand_range_pairs(starts[mixed_points], sizes[mixed_points])
    yield within[within[:, 0] < within[:, 1]]


def _expand_range_pairs(starts: Ints, sizes: Ints) -> Ints:
    """Concatenate the Cartesian products of many pairs of index ranges."""
    n_pairs = sizes[:, 0] * sizes[:, 1]
    pair_ids = np.repeat(np.arange(len(sizes)), n_pairs)
    offsets = np.arange(len(pair_ids)) - (np.cumsum(n_pairs) - n_pairs)[pair_ids]
    within_ranges = np.column_stack(np.divmod(offsets, sizes[pair_ids, 1]))
    return np.asarray(starts[pair_ids] + within_ranges, np.int32)
