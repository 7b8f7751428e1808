"""Trees as lists of splits, evaluated on bit masks of 256 rows at a time.

Every row starts in leaf 0, and split k of a tree moves the rows of one leaf that exceed a threshold
to leaf k + 1. With a mask of rows for each threshold and each leaf, that is two SIMD instructions.
Bit j of a mask's element m stands for row ``16 * j + m``. Indices in hot loops are unsigned, which
removes Numba's check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.trees.differences import Differences
from marginkit.runtime.jit import as_c_contiguous, exact_kernel, inline_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import broadcast_scalar, empty_aligned, load_vector, store_vector
from marginkit.runtime.types import Array, Floats, Ints

LEAF, FEATURE, BIN = 0, 1, 2  # the rows of the `splits` of `make_compact_trees`
_MASK_SIZE = 16  # elements, each of as many bits
_TILE_ROWS = _MASK_SIZE**2
_ROWS_PER_TASK = 16 * _TILE_ROWS
_uint: Any = np.uintp


class CompactTrees(NamedTuple):
    """Concatenated trees. The leaves are integers, so their sum does not depend on its order."""

    pairs: Ints  # as in `Differences`. The features are the columns, then these differences
    factors: Floats
    thresholds: Floats  # (n_thresholds,), ascending within each feature
    offsets: Ints  # (n_features + 1,): each feature's first threshold
    n_splits: Array  # (n_trees,) uint16
    split_leaves: Array  # (total splits,) uint16: the leaf that each split divides
    split_thresholds: Array  # (total splits,) uint32: indices into `thresholds`
    values: Array  # (n_outputs, total splits + n_trees) int16, by leaf

    def sum_leaves(self, X: Floats, n_jobs: int | None = 1) -> Ints:
        """Sum the leaves that each row of `X` reaches, into shape (n_outputs, n_rows)."""
        trees = CompactTrees(*(as_c_contiguous(array, array.dtype) for array in self))
        sizes = len(self.thresholds) + 1, int(self.n_splits.max()) + 2, _MASK_SIZE

        def sum_block(block: slice) -> Ints:
            arrays = [empty_aligned(size, _MASK_SIZE, dtype=np.uint16) for size in sizes]
            arrays.append(empty_aligned(_TILE_ROWS, dtype=np.uint16))
            arrays += np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uintp)
            sums = np.zeros((len(self.values), block.stop - block.start), np.int64)
            _add_leaves(trees, X[block], _Buffers(*arrays), sums)
            return sums

        blocks = make_row_blocks(len(X), _ROWS_PER_TASK)
        return np.concatenate(list(parallel_map(sum_block, blocks, n_jobs)), axis=1)


def make_compact_trees(
    differences: Differences, bin_thresholds: Floats, n_splits: Array, splits: Array, values: Array
) -> CompactTrees:
    """Keep the `bin_thresholds`, of shape (n_features, n_bins), that `splits` refers to."""
    n_features, n_bins = bin_thresholds.shape
    flat_indices = splits[FEATURE].astype(np.int64) * n_bins + splits[BIN]
    used, split_thresholds = np.unique(flat_indices, return_inverse=True)
    return CompactTrees(
        pairs=differences.pairs,
        factors=differences.factors,
        thresholds=bin_thresholds.ravel()[used],
        offsets=np.searchsorted(used, np.arange(n_features + 1) * n_bins).astype(np.int64),
        n_splits=n_splits.astype(np.uint16),
        split_leaves=splits[LEAF].astype(np.uint16),
        split_thresholds=split_thresholds.astype(np.uint32),
        values=as_c_contiguous(values, np.int16),
    )


class _Buffers(NamedTuple):
    threshold_masks: Array  # the rows at or below each threshold
    leaf_masks: Array
    bit_masks: Array  # the rows whose leaf index has each bit set
    leaf_of_row: Array
    column: Floats
    positions: Array


@exact_kernel
def _add_leaves(trees: CompactTrees, X: Floats, buffers: _Buffers, out: Ints) -> None:
    threshold_masks, leaf_masks = buffers.threshold_masks, buffers.leaf_masks
    leaf_of_row = buffers.leaf_of_row
    for first_row in range(0, len(X), _TILE_ROWS):
        tile, start = X[first_row : first_row + _TILE_ROWS], 0
        _fill_threshold_masks(trees, tile, buffers)
        for tree in range(len(trees.n_splits)):
            n_splits: Any = np.int64(trees.n_splits[tree])
            store_vector(leaf_masks, 0, broadcast_scalar(leaf_masks, 0xFFFF))
            for k in range(n_splits):
                leaf = trees.split_leaves[_uint(start + k)]
                rows = load_vector(leaf_masks, leaf)
                left = rows & load_vector(threshold_masks, trees.split_thresholds[_uint(start + k)])
                store_vector(leaf_masks, leaf, left)
                store_vector(leaf_masks, k + 1, rows ^ left)
            _fill_leaf_indices(n_splits + 1, buffers)
            for output in range(len(out)):
                values, sums = trees.values[output, start + tree :], out[output, first_row:]
                for i in range(len(tile)):
                    sums[i] += values[leaf_of_row[i]]
            start += n_splits


@inline_kernel
def _fill_threshold_masks(trees: CompactTrees, tile: Floats, buffers: _Buffers) -> None:
    masks, column, positions = buffers.threshold_masks, buffers.column, buffers.positions
    for feature in range(len(trees.offsets) - 1):
        start, stop = trees.offsets[feature], trees.offsets[feature + 1]
        if start == stop:
            continue
        first, second, factor, pair = feature, feature, 0.0, feature - tile.shape[1]
        if pair >= 0:
            first, second, factor = trees.pairs[pair, 0], trees.pairs[pair, 1], trees.factors[pair]
        for i in range(len(tile)):
            column[i], positions[i] = tile[i, _uint(first)] - factor * tile[i, _uint(second)], start
        n_candidates = stop - start + 1
        while n_candidates > 1:  # a branchless binary search, a step for all rows at a time
            half = _uint(n_candidates >> 1)
            thresholds = trees.thresholds[half - _uint(1) :]
            for i in range(len(tile)):
                positions[i] += half * _uint(thresholds[positions[i]] < column[i])
            n_candidates -= n_candidates >> 1
        rows = broadcast_scalar(masks, 0)
        for index in range(start, stop):
            store_vector(masks, index, rows)
        for i in range(len(tile)):  # `stop` is the next feature's mask, which is cleared later
            masks[positions[i], _uint(i % _MASK_SIZE)] |= 1 << i // _MASK_SIZE
        for index in range(start, stop):
            rows = rows | load_vector(masks, index)
            store_vector(masks, index, rows)


@inline_kernel
def _fill_leaf_indices(n_leaves: int, buffers: _Buffers) -> None:
    """Convert the leaves' masks, which this overwrites, into each row's leaf index."""
    masks, n_bits = buffers.leaf_masks, 0
    zero = broadcast_scalar(masks, 0)
    while n_leaves > 1:  # the odd leaves give one bit; merging each pair exposes the next
        store_vector(masks, n_leaves, zero)
        n_leaves, odd_rows = (n_leaves + 1) >> 1, zero
        for pair in range(n_leaves):
            odd = load_vector(masks, 2 * pair + 1)
            store_vector(masks, pair, load_vector(masks, 2 * pair) | odd)
            odd_rows = odd_rows | odd
        store_vector(buffers.bit_masks, n_bits, odd_rows)
        n_bits += 1
    for j in range(_MASK_SIZE):
        store_vector(buffers.leaf_of_row, j, zero)
    for bit in range(n_bits - 1, -1, -1):
        rows = load_vector(buffers.bit_masks, bit)
        for j in range(_MASK_SIZE):
            higher_bits = load_vector(buffers.leaf_of_row, j) << 1
            store_vector(buffers.leaf_of_row, j, higher_bits | (rows >> j & 1))
