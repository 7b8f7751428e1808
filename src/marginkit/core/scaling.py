"""Column means and variances that neither overflow nor lose precision to cancellation."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Floats


class ColumnMoments(NamedTuple):
    """Statistics of columns that were min-max scaled to [0, 1]."""

    minimum: Floats  # in the original units
    range: Floats  # in the original units; 1 for a constant column
    mean: Floats
    variance: Floats
    centered: Floats  # the scaled columns minus `mean`, of shape (n_rows, n_columns)


def compute_column_moments(X: Floats, weights: Floats | None = None) -> ColumnMoments:
    """Min-max scale each column of `X`, and return its weighted mean and variance.

    >>> moments = compute_column_moments(np.array([[1e300], [3e300]]))
    >>> moments.mean.tolist(), moments.variance.tolist()
    ([0.5], [0.25])
    """
    fractions = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    minimum, maximum = X.min(axis=0), X.max(axis=0)
    ranges = np.where(maximum > minimum, maximum - minimum, 1.0)
    centered = X - minimum
    centered /= ranges
    mean = fractions @ centered
    centered -= mean
    variance = np.einsum("i,ij,ij->j", fractions, centered, centered)
    return ColumnMoments(minimum, ranges, mean, variance, centered)
