"""Grow one tree leaf by leaf, from histograms of gradients and Hessians.

Indices in hot loops are unsigned, which removes Numba's check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.gradient.buckets import (
    FIRST,
    STRIDE,
    Buckets,
    draw_thresholds,
    fill_bucket_pairs,
    fill_buckets,
    make_buckets,
    update_buckets,
)
from marginkit.classifiers.gradient.histograms import (
    COUNT,
    GRADIENT,
    HESSIAN,
    N_STATISTICS,
    BinnedTable,
    HistogramLayout,
    fill_histogram,
    fill_sparse_bins,
    make_layout,
    update_layout,
)
from marginkit.classifiers.trees.compact import BIN, FEATURE, LEAF
from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.random import hash_to_uint32
from marginkit.runtime.simd import empty_aligned
from marginkit.runtime.types import Array

_MIN_TREE_FEATURES, _MAX_TREE_FEATURES = 3, 96  # the maximum bounds a tree's time and memory
#: A leaf holds `size` rows from `start`. `feature` and `bin` are its best split, of gain `gain`.
_LEAF_STATE = np.dtype(
    [(name, np.int64) for name in ("start", "size", "histogram", "feature", "bin")]
    + [("gain", np.float64)]
)
_uint: Any = np.uintp
_int64: Any = np.int64


class GrowthParams(NamedTuple):
    max_leaves: int
    n_thresholds: int  # evaluated per feature and leaf: evenly spaced, from a random offset
    learning_rate: float
    min_samples_leaf: int = 3
    l2_penalty: float = 1.0
    row_fraction: float = 0.7  # drawn per tree, to choose its splits
    tree_fraction: float = 0.6  # of the features, drawn per tree
    bucketed_rows_per_bin: int = 2  # of a mean feature: the children of a smaller leaf use buckets


class Workspace(NamedTuple):
    statistics: Array  # (n_rows, N_STATISTICS)
    rows: Array  # (2, n_rows) uint32: the tree's rows, sorted by leaf, and a buffer
    layout: HistogramLayout
    buckets: Buckets
    histograms: Array  # (max_leaves + 1, max total bins, N_STATISTICS); the last is for buckets
    leaves: Array  # (max_leaves,) of _LEAF_STATE


def count_tree_features(n_features: int, params: GrowthParams) -> int:
    n_drawn = max(round(params.tree_fraction * n_features), _MIN_TREE_FEATURES)
    return min(n_drawn, n_features, _MAX_TREE_FEATURES)


def make_workspace(table: BinnedTable, params: GrowthParams) -> Workspace:
    n_features, n_rows = table.by_feature.shape
    n_tree_features = count_tree_features(n_features, params)
    max_bins = int(np.sort(table.n_bins)[-n_tree_features:].sum())
    layout = make_layout(table, n_tree_features)
    return Workspace(
        statistics=empty_aligned(n_rows, N_STATISTICS),
        rows=np.empty((2, n_rows), np.uint32),
        layout=layout,
        buckets=make_buckets(table, layout),
        histograms=empty_aligned(params.max_leaves + 1, max_bins, N_STATISTICS),
        leaves=np.empty(params.max_leaves, _LEAF_STATE),
    )


@exact_kernel
def grow_tree(
    table: BinnedTable,
    workspace: Workspace,
    n_rows: int,
    params: GrowthParams,
    seed: int,
    splits: Array,
) -> int:
    """Split the first `n_rows` of `workspace.rows`, best leaf first. Return the number of splits.

    The splits are written to `splits`.
    """
    statistics, rows, layout, _, histograms, leaves = workspace
    n_dense = update_layout(table, layout)
    # Buckets read all columns of a row, so on a wide table they suit only smaller leaves.
    row_cost = max(len(layout.features), table.by_row.shape[1] // 3)
    max_bucketed_rows = params.bucketed_rows_per_bin * layout.offsets[-1] // row_cost
    leaves[0].start, leaves[0].size, leaves[0].histogram = 0, n_rows, 0
    is_bucketed = n_rows <= max_bucketed_rows
    if not is_bucketed:
        fill_histogram(table, layout, n_dense, statistics, rows[0, :n_rows], histograms[0])
    _evaluate_leaf(table, workspace, n_dense, leaves[0], is_bucketed, params, hash_to_uint32(seed))
    for k in range(params.max_leaves - 1):
        best = 0
        for index in range(1, k + 1):
            best = index if leaves[index].gain > leaves[best].gain else best
        left, right = leaves[best], leaves[k + 1]
        if left.feature < 0:
            return k
        splits[LEAF, k], splits[FEATURE, k], splits[BIN, k] = best, left.feature, left.bin

        members, bins = rows[0, left.start :], table.by_feature[left.feature]
        n_left, size, threshold = 0, left.size, left.bin
        for i in range(size):  # a stable partition
            members[_uint(n_left)] = rows[1, _uint(i - n_left)] = row = members[i]
            n_left += bins[row] <= threshold
        for i in range(size - n_left):
            members[_uint(n_left + i)] = rows[1, i]
        right.start, right.size, left.size = left.start + n_left, size - n_left, n_left

        is_bucketed = size <= max_bucketed_rows
        if not is_bucketed:  # the larger side's histogram is the parent's minus the smaller side's
            small, large = (left, right) if left.size < right.size else (right, left)
            large.histogram, small.histogram = left.histogram, k + 1
            small_rows = rows[0, small.start : small.start + small.size]
            fill_histogram(table, layout, n_dense, statistics, small_rows, histograms[k + 1])
            parent, child = histograms[large.histogram].reshape(-1), histograms[k + 1].reshape(-1)
            for i in range(layout.offsets[-1] * N_STATISTICS):
                parent[_uint(i)] -= child[_uint(i)]
        for side in range(2):
            leaf, leaf_seed = right if side else left, hash_to_uint32(seed + 2 * k + side + 1)
            _evaluate_leaf(table, workspace, n_dense, leaf, is_bucketed, params, leaf_seed)
    return params.max_leaves - 1


@exact_kernel
def _evaluate_leaf(
    table: BinnedTable,
    workspace: Workspace,
    n_dense: int,
    leaf: Any,
    is_bucketed: bool,
    params: GrowthParams,
    seed: int,
) -> None:
    """Store the best split in `leaf`. Its feature is -1 if no split lowers the loss."""
    statistics, rows, layout, buckets, histograms, _ = workspace
    leaf.feature, leaf.gain, min_size = -1, 0.0, params.min_samples_leaf
    if leaf.size < 2 * min_size:
        return
    histogram = histograms[-1 if is_bucketed else leaf.histogram]
    features, offsets = layout.features, buckets.layout.offsets if is_bucketed else layout.offsets
    if is_bucketed:
        members = rows[0, leaf.start : leaf.start + leaf.size]
        update_buckets(table, buckets, members, params.n_thresholds, seed)
        if params.n_thresholds == 1:
            fill_bucket_pairs(table, buckets, statistics, members, histogram)
        else:
            fill_buckets(table, buckets, n_dense, statistics, members, histogram)
        if n_dense < len(features):
            fill_sparse_bins(table, buckets.layout, statistics, members, histogram)
    zero, penalty = np.float32(0), np.float32(params.l2_penalty)
    total_hessian = total_first = total_second = zero
    for b in range(_uint(offsets[1])):
        total_hessian += histogram[b, HESSIAN]
        total_first += histogram[b, GRADIENT]
        total_second += histogram[b, GRADIENT + 1]
    unsplit_score = (total_first**2 + total_second**2) / (max(total_hessian, zero) + penalty)
    best_score = unsplit_score
    min_count, max_count = np.float32(min_size), np.float32(leaf.size - min_size)
    for j in range(len(features)):
        low, high = _int64(offsets[j]), _int64(offsets[j + 1]) - 1
        if is_bucketed:
            candidate, stride = low, 1
            first_bin, bin_step = buckets.thresholds[j, FIRST], buckets.thresholds[j, STRIDE]
        else:
            while histogram[_uint(low), COUNT] == 0:
                low += 1
            while histogram[_uint(high), COUNT] == 0:
                high -= 1
            candidate, stride = draw_thresholds(low, high, params.n_thresholds, seed + j)
            first_bin, bin_step = 0, 1
        count = hessian = first = second = zero
        while candidate < high:
            for b in range(_uint(low), _uint(candidate + 1)):
                count += histogram[b, COUNT]
                hessian += histogram[b, HESSIAN]
                first += histogram[b, GRADIENT]
                second += histogram[b, GRADIENT + 1]
            right_squares = (total_first - first) ** 2 + (total_second - second) ** 2
            score = (first**2 + second**2) / (max(hessian, zero) + penalty)
            score += right_squares / (max(total_hessian - hessian, zero) + penalty)
            if (score > best_score) & (min_count <= count) & (count <= max_count):
                best_score, leaf.gain = score, score - unsplit_score
                leaf.feature = features[j]
                leaf.bin = first_bin + (candidate - offsets[j]) * bin_step
            low, candidate = candidate + 1, candidate + stride
