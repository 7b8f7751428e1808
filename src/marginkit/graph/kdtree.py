"""An implicit k-d tree over sorted rows: node v has children 2v and 2v + 1, and the root is 1."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.simd import WIDTH_F64, pack_tiles
from marginkit.runtime.types import Floats, Ints


class KDTree(NamedTuple):
    X: Floats  # in spatial order
    leaves: Floats  # one tile of rows each; leaf t is node `len(low) // 2 + t`
    low: Floats  # corners of each node's bounding box; `low` is infinite for an empty node
    high: Floats


def compute_spatial_order(X: Floats) -> Ints:
    """Order rows so that each aligned run of a power-of-two number of leaves is one tree node."""
    order = np.arange(len(X))
    _partition_rows(X, order, np.empty(len(X)), _count_leaf_slots(len(X)) * WIDTH_F64)
    return order


def build_tree(X: Floats) -> KDTree:
    """Compute the bounding boxes of rows that are in spatial order."""
    leaves, first_leaf = pack_tiles(X), _count_leaf_slots(len(X))
    low = np.full((2 * first_leaf, X.shape[1]), np.inf)
    high = -low
    for corner, extremum in ((low, np.minimum), (high, np.maximum)):
        corner[first_leaf : first_leaf + len(leaves)] = extremum.reduce(leaves, axis=2)
        for level in (first_leaf >> height for height in range(1, first_leaf.bit_length())):
            children = corner[2 * level : 4 * level]
            corner[level : 2 * level] = extremum(children[::2], children[1::2])
    return KDTree(X, leaves, low, high)


def _count_leaf_slots(n_rows: int) -> int:
    return 1 << ((n_rows - 1) // WIDTH_F64).bit_length()


@exact_kernel
def _partition_rows(X: Floats, order: Ints, keys: Floats, size: int) -> None:
    """Halve each node of `size` rows along the column with the largest sampled variance."""
    while size > WIDTH_F64:
        for start in range(0, len(X) - size // 2, size):
            stop = start + size if start + size < len(X) else len(X)
            split_column, max_scatter = 0, -1.0
            for column in range(X.shape[1]):
                total = squares = count = 0.0
                for index in range(start, stop, 1 + (stop - start) // 24):
                    value = X[order[index], column] - X[order[start], column]
                    total, squares, count = total + value, squares + value * value, count + 1
                if squares - total * total / count > max_scatter:
                    split_column, max_scatter = column, squares - total * total / count
            for index in range(start, stop):
                keys[index] = X[order[index], split_column]

            # Branchless quickselect. A pass that moves nothing is repeated to include the ties.
            middle, low, high = start + size // 2, start, stop
            pivot, rng_state, include_ties = 0.0, start + size, False
            while low < middle < high:
                if not include_ties:
                    rng_state = (rng_state * 1103515245 + 12345) & 0x7FFFFFFF
                    pivot = keys[low + rng_state % (high - low)]
                split = low
                for index in range(low, high):
                    key, row = keys[index], order[index]
                    keys[index], order[index] = keys[split], order[split]
                    keys[split], order[split] = key, row
                    split += (key < pivot) | (include_ties & (key == pivot))
                if include_ties and split >= middle:
                    break
                include_ties = split == low
                low, high = (split, high) if split <= middle else (low, split)
        size //= 2
