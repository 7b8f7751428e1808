"""Column scaling to clipped z-scores or standardized ranks, so no outlier dominates a distance."""

from typing import NamedTuple

import numpy as np
lazy from scipy.stats import rankdata

from marginkit.core.scaling import compute_column_moments
from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.types import Floats

_INDICATOR_STEP = 1.2
MAX_Z_SCORE = 4.0
_MAX_KNOTS = 128
_OUTLIER_STD_RATIO = 1000  # a larger std / interdecile range indicates a few extreme values


class FeatureScaler(NamedTuple):
    """Per-column statistics. Both transforms put a binary column's two values 1.2 apart."""

    center: Floats
    scale: Floats  # infinite for a constant column
    reference_values: Floats  # the median, or a binary column's mean
    knots: Floats  # (n_columns, n_knots): ascending quantiles
    ranks_at_knots: Floats

    def drop_knots(self) -> FeatureScaler:
        """Return a copy for `transform_values` only. The knots are values of training rows."""
        empty = np.empty((len(self.center), 0))
        return self._replace(knots=empty, ranks_at_knots=empty)

    def transform_values(self, X: Floats) -> Floats:
        """Return softly clipped z-scores."""
        with np.errstate(over="ignore"):
            z = np.clip((X - self.center) / self.scale, -1e8, 1e8)
        return np.asarray(z / np.sqrt(1 + (z / MAX_Z_SCORE) ** 2))

    def transform_ranks(self, X: Floats) -> Floats:
        """Return standardized ranks, interpolated between the knots."""
        knots, ranks = as_c_contiguous(self.knots), as_c_contiguous(self.ranks_at_knots)
        return _interpolate_columns(as_c_contiguous(X), knots, ranks)


def fit_scaler(X: Floats) -> FeatureScaler:
    """Compute each column's statistics."""
    sorted_columns = np.sort(X.T)
    low, high = sorted_columns[:, 0], sorted_columns[:, -1]
    is_binary = ((low == X) | (high == X)).all(axis=0)
    moments = compute_column_moments(sorted_columns.T)
    means = low + moments.range * moments.mean
    half_step = _INDICATOR_STEP / 2 / np.sqrt(1 - (_INDICATOR_STEP / 2 / MAX_Z_SCORE) ** 2)
    center = np.where(is_binary, (low + high) / 2, means)
    scale = moments.range * np.where(is_binary, 0.5 / half_step, np.sqrt(moments.variance))
    scale[low == high] = np.inf
    # Use robust statistics where a sentinel such as 999999 would dominate the std.
    deciles = sorted_columns[:, len(X) * np.arange(1, 10) // 10]
    decile_range = np.ptp(deciles, axis=1)
    has_outliers = ~is_binary & (scale / _OUTLIER_STD_RATIO > decile_range)
    has_outliers &= deciles[:, 6] > deciles[:, 2]
    center[has_outliers] = deciles[has_outliers, 4]
    scale[has_outliers] = decile_range[has_outliers] / 2.56  # the ratio for a Gaussian

    ranks = rankdata(sorted_columns, axis=1) - (len(X) + 1) / 2
    rank_std = np.where(is_binary, len(X) / 2 / _INDICATOR_STEP, ranks.std(axis=1))
    knot_indices = np.linspace(0, len(X) - 1, min(len(X), _MAX_KNOTS)).round().astype(np.intp)
    reference = np.where(is_binary, means, sorted_columns[:, len(X) // 2])
    knots = as_c_contiguous(sorted_columns[:, knot_indices])
    knot_ranks = as_c_contiguous(ranks[:, knot_indices] / rank_std[:, None])
    return FeatureScaler(center, scale, reference, knots, knot_ranks)


@exact_kernel
def _interpolate_columns(X: Floats, knots: Floats, knot_ranks: Floats) -> Floats:
    """Apply `np.interp` to each column, without a Python call per column."""
    out = np.empty(X.shape)
    for column in range(X.shape[1]):
        xp, fp = knots[column], knot_ranks[column]
        for row in range(len(X)):
            high = np.searchsorted(xp, X[row, column], side="right")
            if high == 0 or high == len(xp):
                out[row, column] = fp[0] if high == 0 else fp[-1]
            else:
                fraction = (X[row, column] - xp[high - 1]) / (xp[high] - xp[high - 1])
                out[row, column] = fp[high - 1] + fraction * (fp[high] - fp[high - 1])
    return out
