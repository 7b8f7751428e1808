"""Discretize each column into at most 256 bins, so that growing a tree never sorts."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Array, Floats, Ints

N_BINS = 256


class Bins(NamedTuple):
    indices: Array  # (n_columns, n_rows) uint8: the bin of each value
    minima: Floats  # (n_columns, N_BINS): the smallest value in each bin; infinite if unused
    maxima: Floats  # (n_columns, N_BINS)

    def compute_thresholds(self) -> Floats:
        """Return the midpoint between each bin and the next; infinite from the last bin on."""
        next_minima = np.pad(self.minima[:, 1:], ((0, 0), (0, 1)), constant_values=np.inf)
        midpoints = self.maxima / 2 + next_minima / 2
        is_rounded_up = (midpoints == next_minima) & np.isfinite(midpoints)  # adjacent floats
        return np.where(is_rounded_up, self.maxima, midpoints)


def bin_columns(X: Floats, n_jobs: int | None = -1) -> Bins:
    """Bin the columns of `X`. Binning is lossless for a column of up to 256 distinct values.

    >>> bin_columns(np.array([[7.0], [-1.0], [7.0], [2.5]])).indices.tolist()
    [[2, 0, 2, 1]]
    """

    def bin_block(block: slice) -> list[tuple[Array, Floats, Floats]]:
        return [_bin_column(column) for column in X[:, block].copy().T.copy()]

    blocks = make_row_blocks(X.shape[1], max(8, 100_000 // len(X)))
    columns = [column for block in parallel_map(bin_block, blocks, n_jobs) for column in block]
    return Bins(*map(np.array, zip(*columns, strict=True)))


def _bin_column(column: Floats) -> tuple[Array, Floats, Floats]:
    values, counts = np.unique(column, return_counts=True)
    ends = _find_bin_ends(values, counts) if len(values) > N_BINS else np.arange(len(values))
    minima, maxima = np.full((2, N_BINS), np.inf)
    minima[: len(ends)] = values[np.append(0, ends[:-1] + 1)]
    maxima[: len(ends)] = values[ends]
    bin_indices = np.empty(len(column), np.uint8)
    _fill_bin_indices(column, maxima, bin_indices)
    return bin_indices, minima, maxima


@exact_kernel
def _fill_bin_indices(column: Floats, maxima: Floats, out: Array) -> None:
    """Run a branchless binary search, which is many times faster than `searchsorted`."""
    for i in range(len(column)):
        index = 0
        for bit in range(7, -1, -1):
            index += (maxima[np.uintp(index + (1 << bit) - 1)] < column[i]) << bit
        out[i] = index


def _find_bin_ends(values: Floats, counts: Ints) -> Ints:
    """Return the index of each bin's last value, mixing equal-frequency and equal-width binning.

    The equal-width term preserves resolution in the tails, where rare classes often lie.
    """
    ranks = np.cumsum(np.minimum(counts, counts.sum() / N_BINS))  # a frequent value needs one bin
    offsets = values / 2 - values[0] / 2  # halved, so that no difference overflows
    positions = 0.85 * ranks / ranks[-1] + 0.15 * offsets / offsets[-1]
    bin_indices = np.minimum(positions * N_BINS, N_BINS - 1).astype(np.intp)
    return np.flatnonzero(np.append(bin_indices[1:] != bin_indices[:-1], True))
