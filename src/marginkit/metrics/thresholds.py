"""Decision thresholds from held-out probabilities. A row at or above one is predicted positive.

Each function takes the probabilities, a mask of the positive rows and optional weights, so a
histogram of the probabilities can stand in for the rows.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import betaincinv

from marginkit.runtime.types import Bools, Floats, Ints

# Held-out scores come from other models than the final one, which adds variance: a held-out row
# counts as this fraction of a test row. `benchmarks/suites/thresholds.py` measures the result.
_HELD_OUT_EFFICIENCY = 0.8
_MAX_STARTS = 8


class OperatingPoint(NamedTuple):
    threshold: float
    lower_bound: float  # the requirement if it holds at the confidence, else the value that does


class _Curve(NamedTuple):
    """Cumulative weights at each distinct probability, in descending order."""

    values: Floats
    true_positives: Floats
    predicted_positives: Floats

    def get_midpoint(self, index: int) -> float:
        """Return a threshold midway between the probability at `index` and the next lower one."""
        upper, lower = self.values[index], self.values[min(index + 1, len(self.values) - 1)]
        midpoint = (upper + lower) / 2
        return float(midpoint if midpoint > lower else upper)  # they may be adjacent floats


def count_effective_rows(group_ids: Ints, weights: Floats) -> float:
    """Return Kish's effective sample size, taking the rows of a group as perfectly correlated.

    >>> count_effective_rows(np.array([0, 0, 0, 1, 1, 1]), np.ones(6))
    2.0
    """
    totals = np.bincount(group_ids, weights)
    return float(totals.sum() ** 2 / (totals @ totals))


def find_f1_threshold(proba: Floats, is_positive: Bools, weights: Floats | None = None) -> float:
    """Return the threshold that maximizes F1."""
    curve = _compute_curve(proba, is_positive, weights)
    half_f1 = curve.true_positives / (curve.predicted_positives + curve.true_positives[-1])
    return curve.get_midpoint(int(half_f1.argmax()))


def find_recall_threshold(
    proba: Floats,
    is_positive: Bools,
    recall: float,
    confidence: float,
    n_effective: float,
    weights: Floats | None = None,
) -> OperatingPoint:
    """Return the highest threshold whose recall on new rows is `recall` or more, at `confidence`.

    `n_effective` is the number of independent positive rows. The recall at an order statistic of
    their probabilities has a beta distribution, whatever the model. If even the lowest gives too
    low a bound, it is returned with that bound.
    """
    weights = None if weights is None else weights[is_positive]
    values, hits, _ = _compute_curve(proba[is_positive], is_positive[is_positive], weights)
    n_trials = _HELD_OUT_EFFICIENCY * n_effective
    bounds = _compute_lower_bounds(hits / hits[-1], n_trials, 1 - confidence)
    index = min(int(np.count_nonzero(bounds < recall)), len(values) - 1)
    return OperatingPoint(float(values[index]), min(float(bounds[index]), recall))


def find_precision_threshold(
    proba: Floats,
    is_positive: Bools,
    precision: float,
    confidence: float,
    n_effective: float,
    weights: Floats | None = None,
) -> OperatingPoint:
    """Return the lowest threshold whose precision on new rows is `precision`, at `confidence`.

    `n_effective` is the number of independent rows that the positive rows amount to. Precision is
    not monotonic, so thresholds are tested in a fixed sequence, downward from a few starts that
    share the error rate. A sequence stops at its first failure, or passes its error rate on to the
    next. If none passes, the start with the highest bound is returned with that bound.
    """
    curve = _compute_curve(proba, is_positive, weights)
    precisions = curve.true_positives / curve.predicted_positives
    n_positives = _HELD_OUT_EFFICIENCY * n_effective
    counts = curve.predicted_positives * (n_positives / curve.true_positives[-1])
    start_counts = _choose_start_counts(n_positives, precision, 1 - confidence)
    starts = np.unique(np.searchsorted(counts[:-1], start_counts - 1e-9))
    start_alpha = (1 - confidence) / len(starts)
    best_index, alpha = None, 0.0
    for start, stop in zip(starts, [*starts[1:], len(counts)], strict=True):
        alpha += start_alpha
        # A bound is below its estimate, so the sequence cannot pass a precision that is too low.
        end = start + np.append(precisions[start:stop] >= precision, False).argmin()
        bounds = _compute_lower_bounds(precisions[start:end], counts[start:end], alpha)
        if n_passed := int(np.append(bounds >= precision, False).argmin()):
            best_index = start + n_passed - 1
        if start + n_passed < stop:
            alpha = 0.0
    if best_index is not None:
        # Of the thresholds with this recall, the highest is the most precise.
        index = np.searchsorted(curve.true_positives, curve.true_positives[best_index])
        return OperatingPoint(curve.get_midpoint(int(index)), precision)
    bounds = _compute_lower_bounds(precisions[starts], counts[starts], start_alpha)
    return OperatingPoint(curve.get_midpoint(starts[bounds.argmax()]), float(bounds.max()))


def _choose_start_counts(n_positives: float, precision: float, alpha: float) -> Floats:
    """Halve the number of predicted rows for as long as a perfect result would still pass."""
    n_starts = np.arange(1, _MAX_STARTS + 1)
    counts = 0.8 * n_positives / 2.0 ** (n_starts - 1)
    can_pass = precision**counts <= alpha / n_starts
    return np.asarray(counts[can_pass] if can_pass.any() else [n_positives])


def _compute_lower_bounds(rates: Floats, n_trials: Floats | float, alpha: float) -> Floats:
    """Return one-sided Clopper-Pearson bounds on binomial rates. Counts may be fractional."""
    n_successes = np.maximum(rates * n_trials, 1e-12)
    return np.asarray(betaincinv(n_successes, n_trials - n_successes + 1, alpha))


def _compute_curve(proba: Floats, is_positive: Bools, weights: Floats | None) -> _Curve:
    weights = np.ones(len(proba)) if weights is None else weights
    has_weight = weights > 0
    values, ranks = np.unique(-proba[has_weight], return_inverse=True)
    sums = (np.bincount(ranks, w[has_weight]).cumsum() for w in (weights * is_positive, weights))
    return _Curve(-values, *sums)
