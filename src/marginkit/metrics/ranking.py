"""Weighted ROC AUC and average precision of many rankings at once."""

import numpy as np

from marginkit.runtime.types import Bools, Floats, Ints


def compute_auc(scores: Floats, is_positive: Bools, weights: Floats) -> Floats:
    """Return the AUC of each ranking in an array of shape (..., n_rows). A tie counts a half.

    >>> scores = np.array([[1.0, 2.0, 3.0], [2.0, 2.0, 1.0]])
    >>> compute_auc(scores, np.array([False, True, False]), np.array([3.0, 1.0, 1.0])).tolist()
    [0.75, 0.625]
    """
    order = np.argsort(scores, axis=-1)
    is_increase = np.diff(np.take_along_axis(scores, order, axis=-1), axis=-1) > 0
    cumulative_negatives = np.cumsum((weights * ~is_positive)[order], axis=-1)
    # The weight of the negatives below each run of equal scores, and of those up to its end.
    below, through = np.zeros_like(cumulative_negatives), cumulative_negatives.copy()
    below[..., 1:] = np.maximum.accumulate(cumulative_negatives[..., :-1] * is_increase, axis=-1)
    through[..., :-1][~is_increase] = np.inf
    through = np.minimum.accumulate(through[..., ::-1], axis=-1)[..., ::-1]
    concordant = ((weights * is_positive)[order] * (below + through)).sum(axis=-1) / 2
    return np.asarray(concordant / (weights[is_positive].sum() * weights[~is_positive].sum()))


def compute_mean_auc(scores: Floats, y_encoded: Ints, weights: Floats) -> Floats:
    """Return the mean one-vs-rest AUC of scores of shape (..., n_rows, n_classes).

    >>> float(compute_mean_auc(np.eye(3), np.arange(3), np.ones(3)))
    1.0
    """
    aucs = [
        compute_auc(scores[..., label], y_encoded == label, weights)
        for label in np.unique(y_encoded)
    ]
    return np.asarray(np.mean(aucs, axis=0))


def compute_average_precision(scores: Floats, is_positive: Bools, weights: Floats) -> Floats:
    """Return the average precision of each ranking in an array of shape (..., n_rows).

    It equals scikit-learn's, without the input validation that costs more than a small fit.

    >>> scores, is_positive = np.array([3.0, 2.0, 1.0]), np.array([False, True, False])
    >>> float(compute_average_precision(scores, is_positive, np.ones(3)))
    0.5
    """

    def score_ranking(ranking: Floats) -> float:
        ranks = np.unique(-ranking, return_inverse=True)[1]
        positives, totals = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights)
        return float(positives @ (positives.cumsum() / totals.cumsum()) / positives.sum())

    return np.apply_along_axis(score_ranking, -1, scores)
