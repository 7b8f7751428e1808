"""Preallocated buffers for growing trees. Kernels that allocate nothing compile faster."""

from typing import NamedTuple

import numpy as np

from marginkit.classifiers.trees.binning import N_BINS, Bins
from marginkit.classifiers.trees.params import TreeParams
from marginkit.runtime.types import Array, Floats, Ints

#: A node that trees `first_tree` up to `end_tree` share. It holds `size` rows from `start`.
_PENDING_NODE = np.dtype(
    [(name, np.int64) for name in ("first_tree", "end_tree", "start", "size", "depth", "seed")]
)
#: One tree's best split of a node: `left_bin` is the last on the left, `right_bin` the next.
_SPLIT = np.dtype(
    [(name, np.float64) for name in ("total_weight", "unsplit_score", "score")]
    + [(name, np.int64) for name in ("column", "left_bin", "right_bin")]
)


class NodeBuffers(NamedTuple):
    """The current node. Its classes are renumbered to exclude absent ones."""

    rows: Array  # (n_rows,), sorted by class
    row_bins: Array  # (n_rows,): the rows' bins in the column being evaluated
    weights: Floats  # (n_trees, n_rows)
    class_offsets: Ints  # (n_classes + 1,), into `rows`
    class_totals: Floats  # (n_trees, n_classes): sums of weights
    left_totals: Floats  # (n_classes,)
    histogram: Floats  # (n_classes, N_BINS); zero between uses
    bin_counts: Ints  # (N_BINS,); zero between uses
    nonempty_bins: Ints  # (N_BINS + 1,)
    columns: Ints  # (n_columns,): a permutation
    swaps: Ints  # (n_columns,): the swaps that made it
    splits: Array  # (n_trees,) of _SPLIT


class TreeWorkspace(NamedTuple):
    node: NodeBuffers
    order: Array  # (n_trees, n_rows): a node's rows are a slice of its first tree's order
    stack: Array  # of _PENDING_NODE
    stack_records: Ints  # (len(stack), n_trees): each pending node's record in each tree
    links: Ints  # (n_trees, max_records, 2), as in `Trees`
    values: Floats  # (n_trees, max_records)
    gains: Floats  # (n_trees, max_records): the squared error that each split removed
    n_records: Ints  # (n_trees,)


def make_workspace(bins: Bins, n_trees: int, n_classes: int, params: TreeParams) -> TreeWorkspace:
    """Allocate the buffers for `n_trees` trees on any subset of the rows."""
    n_columns, n_rows = bins.indices.shape
    max_records = min(2 * n_rows, 2 ** (params.max_depth + 1) * (1 if params.signed else n_classes))
    stack_size = n_trees * (params.max_depth + 2)
    node = NodeBuffers(
        rows=np.empty(n_rows, np.uint32),
        row_bins=np.empty(n_rows, np.uint8),
        weights=np.empty((n_trees if params.signed else 1, n_rows)),
        class_offsets=np.zeros(n_classes + 1, np.int64),
        class_totals=np.empty((n_trees, n_classes)),
        left_totals=np.empty(n_classes),
        histogram=np.zeros((n_classes, N_BINS)),
        bin_counts=np.zeros(N_BINS, np.int64),
        nonempty_bins=np.empty(N_BINS + 1, np.int64),
        columns=np.arange(n_columns),
        swaps=np.empty(n_columns, np.int64),
        splits=np.empty(n_trees, _SPLIT),
    )
    return TreeWorkspace(
        node=node,
        order=np.empty((n_trees, n_rows), np.uint32),
        stack=np.empty(stack_size, _PENDING_NODE),
        stack_records=np.empty((stack_size, n_trees), np.int64),
        links=np.empty((n_trees, max_records, 2), np.int32),
        values=np.empty((n_trees, max_records)),
        gains=np.empty((n_trees, max_records)),
        n_records=np.empty(n_trees, np.int64),
    )
