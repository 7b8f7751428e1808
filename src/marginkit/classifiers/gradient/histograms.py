"""Histograms: the sums of the rows' statistics in each bin of a tree's features.

The statistics of a row or a bin are four float32 values, which one instruction adds: the number of
rows, the Hessian and two gradients. Binary features that are mostly 0, such as one-hot indicators,
are sparse: only their ones are summed, and their other bin is the remainder.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from marginkit.classifiers.trees import Bins
from marginkit.runtime.jit import inline_kernel
from marginkit.runtime.simd import WIDTH_F32
from marginkit.runtime.types import Array, Ints

COUNT, HESSIAN, GRADIENT = 0, 1, 2  # the second gradient follows the first
N_STATISTICS = 4
_MAX_SPARSE_DENSITY = 0.3
_SPARSE_ROW_COST, _SPARSE_ENTRY_COST = 4, 1.5  # relative to adding one dense feature of a row
_uint: Any = np.uintp
_define_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class BinnedTable(NamedTuple):
    by_feature: Array  # (n_features, n_rows) uint8
    n_bins: Ints  # (n_features,)
    by_row: Array  # (n_rows, n_columns) uint8: the dense features, padded to the SIMD width
    dense_columns: Ints  # (n_features,): the column in `by_row`, or -1 for a sparse feature
    sparse_starts: Array  # (n_rows + 1,) uint64, into `sparse_features`
    sparse_features: Array  # uint32: each row's sparse features that are 1


class HistogramLayout(NamedTuple):
    """The features of one tree, and where their bins lie in a histogram."""

    features: Array  # (n_tree_features,) uint32
    offsets: Array  # (n_tree_features + 1,) uint32: each feature's first bin
    dense: Array  # (n_tree_features, 2) uint32: a column of `by_row` and its offset, packed first
    sparse_sums: Array  # (n_features + 1, N_STATISTICS): a buffer; the last row is the total


def make_binned_table(bins: Bins, n_tree_features: int) -> BinnedTable:
    """Store the sparse features apart, if that is faster for trees of `n_tree_features`."""
    n_bins, densities = np.isfinite(bins.maxima).sum(axis=1), bins.indices.mean(axis=1)
    is_sparse = (n_bins == 2) & (densities < _MAX_SPARSE_DENSITY)
    sparse_cost = _SPARSE_ROW_COST + _SPARSE_ENTRY_COST * densities[is_sparse].sum()
    is_sparse &= sparse_cost < n_tree_features * is_sparse.mean()
    dense, (rows, columns) = bins.indices[~is_sparse], np.nonzero(bins.indices[is_sparse].T)
    return BinnedTable(
        by_feature=bins.indices,
        n_bins=n_bins,
        by_row=np.pad(dense, ((0, -len(dense) % WIDTH_F32), (0, 0))).T.copy(),
        dense_columns=np.where(is_sparse, -1, np.cumsum(~is_sparse) - 1),
        sparse_starts=rows.searchsorted(np.arange(bins.indices.shape[1] + 1)).astype(np.uint64),
        sparse_features=np.flatnonzero(is_sparse).astype(np.uint32)[columns],
    )


def make_layout(table: BinnedTable, n_tree_features: int) -> HistogramLayout:
    return HistogramLayout(
        features=np.empty(n_tree_features, np.uint32),
        offsets=np.zeros(n_tree_features + 1, np.uint32),
        dense=np.empty((n_tree_features, 2), np.uint32),
        sparse_sums=np.zeros((len(table.n_bins) + 1, N_STATISTICS), np.float32),
    )


@inline_kernel
def update_layout(table: BinnedTable, layout: HistogramLayout) -> int:
    """Lay out the bins of `layout.features`, and return the number of dense features."""
    features, offsets, dense, _ = layout
    n_dense = 0
    for j in range(len(features)):
        offsets[j + 1] = offsets[j] + table.n_bins[features[j]]
        dense[n_dense, 0], dense[n_dense, 1] = table.dense_columns[features[j]], offsets[j]
        n_dense += table.dense_columns[features[j]] >= 0
    return n_dense


@inline_kernel
def clear_histogram(layout: HistogramLayout, histogram: Array) -> None:
    values = histogram.reshape(-1)
    for i in range(layout.offsets[-1] * N_STATISTICS):
        values[_uint(i)] = 0


@inline_kernel
def fill_histogram(
    table: BinnedTable,
    layout: HistogramLayout,
    n_dense: int,
    statistics: Array,
    rows: Array,
    histogram: Array,
) -> None:
    """Sum the `statistics` of `rows` into `histogram`."""
    by_row, dense = table.by_row, layout.dense
    clear_histogram(layout, histogram)
    n_unrolled = len(rows) // 4 * 4
    for i in range(0, n_unrolled, 4):  # four rows share the loads of `dense`
        quad = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(n_dense):
            column, offset = dense[j, 0], dense[j, 1]
            for row in quad:
                add_statistics(histogram, offset + by_row[row, column], statistics, row)
    for row in rows[n_unrolled:]:
        for j in range(n_dense):
            add_statistics(histogram, dense[j, 1] + by_row[row, dense[j, 0]], statistics, row)
    if n_dense < len(layout.features):
        fill_sparse_bins(table, layout, statistics, rows, histogram)


@inline_kernel
def fill_sparse_bins(
    table: BinnedTable, layout: HistogramLayout, statistics: Array, rows: Array, histogram: Array
) -> None:
    """Write the two bins of each sparse feature."""
    features, offsets, _, sums = layout
    starts, entries, total = table.sparse_starts, table.sparse_features, _uint(len(sums) - 1)
    for k in range(N_STATISTICS):  # the sums of other features are never read
        sums[total, k] = 0
        for feature in features:
            sums[feature, k] = 0
    for row in rows:
        add_statistics(sums, total, statistics, row)
        for entry in range(starts[row], starts[row + _uint(1)]):
            add_statistics(sums, entries[entry], statistics, row)
    for j in range(len(features)):
        if table.dense_columns[features[j]] < 0:
            for k in range(N_STATISTICS):
                histogram[offsets[j], k] = sums[total, k] - sums[features[j], k]
                histogram[offsets[j] + _uint(1), k] = sums[features[j], k]


@_define_intrinsic
def add_statistics(_: Any, target: Any, index: Any, source: Any, source_index: Any) -> Any:
    """Compute ``target[index] += source[source_index]`` for C-order rows of four float32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(position: int) -> Any:
            array = context.make_array(signature.args[position])
            data = array(context, builder, arguments[position]).data
            vectors = builder.bitcast(data, ir.VectorType(ir.FloatType(), 4).as_pointer())
            return builder.gep(vectors, [arguments[position + 1]])

        pointer = get_pointer(0)
        total = builder.fadd(builder.load(pointer, align=4), builder.load(get_pointer(2), align=4))
        builder.store(total, pointer, align=4)

    return types.void(target, types.uintp, source, types.uintp), generate_code
