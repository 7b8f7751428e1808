"""The histogram of a small leaf, in buckets that end at the thresholds to be evaluated.

For few rows, a pass over them is faster than clearing, subtracting and scanning all the bins.
"""

from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.gradient.histograms import (
    COUNT,
    GRADIENT,
    HESSIAN,
    N_STATISTICS,
    BinnedTable,
    HistogramLayout,
    add_statistics,
    clear_histogram,
)
from marginkit.runtime.jit import inline_kernel
from marginkit.runtime.random import hash_to_uint32
from marginkit.runtime.simd import (
    WIDTH_F32,
    broadcast_scalar,
    load_bytes,
    load_vector,
    store_vector,
    vector_greater,
)
from marginkit.runtime.types import Array, Ints

FIRST, STRIDE = 0, 1  # the columns of `Buckets.thresholds`
_SHIFT = 24  # dividing by a stride is a multiplication and this shift, exactly below 2**16
_uint: Any = np.uintp


class Buckets(NamedTuple):
    layout: HistogramLayout  # its offsets count buckets
    thresholds: Ints  # (n_tree_features, 2): bucket k ends at bin ``first + k * stride``
    mappings: Ints  # (n_tree_features, 3): a column of `by_row`, a factor and an addend
    bin_ranges: Array  # (2, n_columns) uint8: the leaf's lowest and highest bins in `by_row`
    limits: Array  # (n_columns + 1,) float32: a single threshold, by column
    upper_sums: Array  # (N_STATISTICS, n_columns) float32: of the rows above it


def make_buckets(table: BinnedTable, layout: HistogramLayout) -> Buckets:
    n_columns = table.by_row.shape[1]
    return Buckets(
        layout._replace(offsets=layout.offsets.copy()),
        thresholds=np.empty((len(layout.features), 2), np.int64),
        mappings=np.empty((len(layout.features), 3), np.int64),
        bin_ranges=np.empty((2, n_columns), np.uint8),
        limits=np.zeros(n_columns + 1, np.float32),
        upper_sums=np.empty((N_STATISTICS, n_columns), np.float32),
    )


@inline_kernel
def draw_thresholds(low: int, high: int, n_thresholds: int, seed: int) -> tuple[int, int]:
    """Return the first and the stride of evenly spaced bins from `low` to below `high`."""
    stride = (high - low + n_thresholds - 1) // n_thresholds + (high == low)
    return low + (hash_to_uint32(seed) * stride >> 32), stride


@inline_kernel
def update_buckets(
    table: BinnedTable, buckets: Buckets, rows: Array, n_thresholds: int, seed: int
) -> None:
    """Draw each feature's thresholds within the range of `rows`, and lay out its buckets."""
    layout, thresholds, mappings, bin_ranges, _, _ = buckets
    by_row, lows, highs, n_dense = table.by_row, bin_ranges[0], bin_ranges[1], 0
    for column in range(len(lows)):
        lows[column], highs[column] = 255, 0
    for row in rows:
        for column in range(len(lows)):
            lows[column] = min(lows[column], by_row[row, column])
            highs[column] = max(highs[column], by_row[row, column])
    for j in range(len(layout.features)):
        column, offset = table.dense_columns[layout.features[j]], np.int64(layout.offsets[j])
        low, high = (int(lows[column]), int(highs[column])) if column >= 0 else (0, 1)
        first, stride = draw_thresholds(low, high, n_thresholds, seed + j)
        thresholds[j, FIRST], thresholds[j, STRIDE] = first, stride
        factor = (1 << _SHIFT) // stride + 1
        addend = (stride - 1 - first) * factor + (offset << _SHIFT)
        layout.offsets[j + 1] = ((high * factor + addend) >> _SHIFT) + 1
        mappings[n_dense, 0], mappings[n_dense, 1], mappings[n_dense, 2] = column, factor, addend
        n_dense += column >= 0


@inline_kernel
def fill_buckets(
    table: BinnedTable,
    buckets: Buckets,
    n_dense: int,
    statistics: Array,
    rows: Array,
    histogram: Array,
) -> None:
    """Sum the `statistics` of `rows` into `histogram`, for the dense features."""
    by_row, mappings = table.by_row, buckets.mappings
    clear_histogram(buckets.layout, histogram)
    for row in rows:
        for j in range(n_dense):
            bin_index = by_row[row, _uint(mappings[j, 0])]
            bucket = (bin_index * mappings[j, 1] + mappings[j, 2]) >> _SHIFT
            add_statistics(histogram, bucket, statistics, row)


@inline_kernel
def fill_bucket_pairs(
    table: BinnedTable, buckets: Buckets, statistics: Array, rows: Array, histogram: Array
) -> None:
    """Do as `fill_buckets` for a single threshold, with a SIMD lane for each feature."""
    (features, offsets, _, totals), thresholds, _, _, limits, sums = buckets
    for j in range(len(features)):  # a sparse feature writes to the spare last element
        limits[table.dense_columns[features[j]]] = thresholds[j, FIRST]
    for k in range(N_STATISTICS):
        totals[-1, k] = 0
    for row in rows:
        add_statistics(totals, len(totals) - 1, statistics, row)
    n_vectors = table.by_row.shape[1] // WIDTH_F32
    for index in range(n_vectors):
        limit = load_vector(limits, index)
        counts = hessians = firsts = seconds = broadcast_scalar(sums, 0)
        for row in rows:
            is_above = vector_greater(load_bytes(table.by_row, row * n_vectors + index), limit)
            counts = counts + is_above
            hessians = hessians + is_above * statistics[row, HESSIAN]
            firsts = firsts + is_above * statistics[row, GRADIENT]
            seconds = seconds + is_above * statistics[row, GRADIENT + 1]
        store_vector(sums, COUNT * n_vectors + index, counts)
        store_vector(sums, HESSIAN * n_vectors + index, hessians)
        store_vector(sums, GRADIENT * n_vectors + index, firsts)
        store_vector(sums, (GRADIENT + 1) * n_vectors + index, seconds)
    for j in range(len(features)):
        column = table.dense_columns[features[j]]
        for k in range(N_STATISTICS if column >= 0 else 0):  # a constant feature has one bucket
            histogram[offsets[j + 1] - 1, k] = sums[k, column]
            histogram[offsets[j], k] = totals[-1, k] - sums[k, column]
