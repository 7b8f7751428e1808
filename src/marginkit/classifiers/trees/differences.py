"""Differences of correlated columns, which let axis-aligned splits follow oblique boundaries."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.types import Floats, Ints

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_COLUMNS = 3000, 300
_MAX_PAIRS, _MAX_PAIRS_PER_COLUMN = 24, 3
_MAX_CORRELATION = 0.9999  # above this, a difference is mostly rounding error
_TAIL_FRACTION = 0.005  # clipped on each side, so that outliers do not set the correlations


class Differences(NamedTuple):
    """Difference k is ``X[:, pairs[k, 0]] - factors[k] * X[:, pairs[k, 1]]``."""

    pairs: Ints  # (n_pairs, 2)
    factors: Floats  # (n_pairs,)

    def append_to(self, X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            differences = X[:, self.pairs[:, 0]] - self.factors * X[:, self.pairs[:, 1]]
        return np.hstack([X, np.nan_to_num(differences)])


def select_differences(X: Floats) -> Differences:
    """Pair the most correlated non-binary columns, each scaled to unit variance.

    No label is used, so held-out predictions stay unbiased.

    >>> X = np.array([[1, 0, 20], [2, 1, 10], [3, 0, 40], [4, 1, 30.0]])
    >>> pairs, factors = select_differences(X)
    >>> pairs.tolist(), factors.round(2).tolist()
    ([[0, 2]], [0.1])
    """
    sample = X[:: -(-len(X) // _MAX_SAMPLE_ROWS)] / 2  # halved, so that no range overflows
    low, high = np.quantile(sample, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0)
    is_interior = (sample > sample.min(axis=0)) & (sample < sample.max(axis=0))
    has_range = (high - low > 1e-100) & (high - low < 1e100)  # so that the factors are finite
    columns = np.flatnonzero(is_interior.any(axis=0) & has_range)[:_MAX_SAMPLE_COLUMNS]
    centered = sample[:, columns].clip(low[columns], high[columns])
    centered -= centered.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    with limit_blas_threads():
        correlations = (centered.T @ centered / np.outer(norms, norms)).round(9)
    left, right = _select_pairs(np.abs(correlations)).T
    factors = np.copysign(norms[left] / norms[right], correlations[left, right])
    return Differences(np.column_stack([columns[left], columns[right]]).astype(np.int64), factors)


def _select_pairs(strengths: Floats) -> Ints:
    """Take pairs greedily, strongest first."""
    candidates = np.argwhere(np.triu(strengths < _MAX_CORRELATION, 1))
    pairs: list[Ints] = []
    counts = np.zeros(len(strengths))
    for pair in candidates[np.argsort(-strengths[*candidates.T], kind="stable")]:
        if counts[pair].max() < _MAX_PAIRS_PER_COLUMN:
            pairs.append(pair)
            counts[pair] += 1
        if len(pairs) == _MAX_PAIRS:
            break
    return np.array(pairs, dtype=np.intp).reshape(-1, 2)
