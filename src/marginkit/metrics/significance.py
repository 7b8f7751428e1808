"""Significance tests for comparing classifiers: Demsar (2006), and Nadeau and Bengio (2003).

Scores have one row per block (a table, or a fold) and one column per model. Higher is better.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy import stats
lazy from scipy.special import gammaln

from marginkit.runtime.types import Bools, Floats

_DIGITS = 12  # scores that agree to this many decimals are tied


class Friedman(NamedTuple):
    chi_square: float  # corrected for ties
    f_statistic: float  # Iman and Davenport's form
    p_value: float  # of `f_statistic`


def rank_models(scores: Floats) -> Floats:
    """Rank each row from 1, the best. Ties share their mean rank, and a missing score is last.

    >>> rank_models([[0.9, 0.7, float("nan"), 0.9]]).tolist()
    [[1.5, 3.0, 4.0, 1.5]]
    """
    losses = -np.round(scores, _DIGITS)
    return np.asarray(stats.rankdata(np.where(np.isnan(losses), np.inf, losses), axis=1))


def run_friedman_test(scores: Floats) -> Friedman:
    """Test whether the models' mean ranks differ, with the Iman-Davenport correction."""
    ranks = rank_models(scores)
    n_blocks, n_models = ranks.shape
    deviations = ranks - (n_models + 1) / 2
    if not deviations.any():
        return Friedman(0.0, 0.0, 1.0)
    chi_square = (n_models - 1) * (deviations.sum(axis=0) ** 2).sum() / (deviations**2).sum()
    if (ranks == ranks[0]).all():
        # F is infinite, however few the blocks. Use the exact probability that all agree.
        ties = np.unique(ranks[0], return_counts=True)[1]
        log_orders = gammaln(n_models + 1) - gammaln(ties + 1).sum()
        return Friedman(float(chi_square), np.inf, float(np.exp((1 - n_blocks) * log_orders)))
    f_statistic = (n_blocks - 1) * chi_square / (n_blocks * (n_models - 1) - chi_square)
    p_value = stats.f.sf(f_statistic, n_models - 1, (n_models - 1) * (n_blocks - 1))
    return Friedman(float(chi_square), float(f_statistic), float(p_value))


def critical_difference(n_models: int, n_blocks: int, alpha: float = 0.05) -> float:
    """Return the smallest difference in mean rank that is significant by Nemenyi's test.

    >>> round(critical_difference(4, 14), 2)
    1.25
    """
    quantile = stats.studentized_range.isf(alpha, n_models, np.inf)
    return float(quantile * _compute_rank_error(n_models, n_blocks))


def run_nemenyi_test(scores: Floats) -> Floats:
    """Return Nemenyi's p-value for each pair of models, of shape (n_models, n_models)."""
    n_blocks, n_models = np.shape(scores)
    means = rank_models(scores).mean(axis=0)
    deltas = np.abs(means[:, None] - means) / _compute_rank_error(n_models, n_blocks)
    return np.asarray(stats.studentized_range.sf(deltas, n_models, np.inf))


def run_wilcoxon_tests(scores: Floats) -> Floats:
    """Return Wilcoxon's signed-rank p-value for each pair of models, with Holm's correction.

    As in Demsar, the ranks of ties are split between the two models, and an odd tie is dropped.
    """

    def compute_p_value(deltas: Floats) -> float:
        return float(stats.wilcoxon(_drop_odd_tie(deltas), zero_method="zsplit").pvalue)

    return _test_all_pairs(scores, compute_p_value)


def compute_signed_rank_sum(first: Floats, second: Floats) -> float:
    """Return a number that is positive if Wilcoxon's test favors `first`, negative if `second`."""
    deltas = _drop_odd_tie(_subtract_scores(first, second))
    return float(np.sign(deltas) @ stats.rankdata(np.abs(deltas)))


def run_corrected_t_tests(scores: Floats, test_to_train: float) -> Floats:
    """Return the corrected resampled t-test's p-value for each pair, with Holm's correction.

    The rows are folds of one table. They share training rows, so the variance of their mean is
    widened by `test_to_train`, the ratio of test rows to training rows.
    """

    def compute_p_value(deltas: Floats) -> float:
        if len(deltas) < 2:
            return 1.0
        error = np.sqrt((1 / len(deltas) + test_to_train) * deltas.var(ddof=1))
        return float(2 * stats.t.sf(abs(deltas.mean()) / error, len(deltas) - 1)) if error else 0.0

    return _test_all_pairs(scores, compute_p_value)


def adjust_holm(p_values: Floats) -> Floats:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    >>> adjust_holm([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.asarray(np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)])


def find_cliques(differs: Bools) -> list[tuple[int, int]]:
    """Return the first and last model of each longest run in which no two models differ."""
    cliques: list[tuple[int, int]] = []
    for first in range(len(differs)):
        last = first
        while last + 1 < len(differs) and not differs[last + 1, first : last + 1].any():
            last += 1
        if last > first and (not cliques or last > cliques[-1][1]):
            cliques.append((first, last))
    return cliques


def _compute_rank_error(n_models: int, n_blocks: int) -> float:
    return float(np.sqrt(n_models * (n_models + 1) / (12 * n_blocks)))


def _subtract_scores(first: Floats, second: Floats) -> Floats:
    deltas = np.round(first - second, _DIGITS)
    return np.asarray(deltas[~np.isnan(deltas)])


def _drop_odd_tie(deltas: Floats) -> Floats:
    ties = np.flatnonzero(deltas == 0)
    return np.delete(deltas, ties[: len(ties) % 2])


def _test_all_pairs(scores: Floats, test: Callable[[Floats], float]) -> Floats:
    """Test each pair on the blocks where both have a score."""
    columns = np.asarray(scores, dtype=np.float64).T
    valid_deltas = (_subtract_scores(*pair) for pair in combinations(columns, 2))
    raw_p_values = np.array([test(deltas) if deltas.any() else 1.0 for deltas in valid_deltas])
    p_values = np.ones((len(columns), len(columns)))
    rows, cols = np.triu_indices(len(columns), 1)
    p_values[rows, cols] = p_values[cols, rows] = adjust_holm(raw_p_values)
    return p_values
