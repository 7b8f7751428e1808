"""Calibration of held-out scores: one slope and a per-class offset, followed by a softmax."""

from typing import NamedTuple

import numpy as np

from marginkit.core.softmax import compute_softmax
from marginkit.runtime.types import Floats, Ints

_RIDGE = 1e-9
_MIN_SLOPE = 1e-3  # per standard deviation of the scores; a ranking is never flattened or reversed


class Calibration(NamedTuple):
    slope: float
    offsets: Floats

    def compute_logits(self, scores: Floats) -> Floats:
        """Return log-probabilities, up to a constant per row, of shape (n_rows, n_classes)."""
        return self.slope * expand_binary_scores(scores) + self.offsets

    def apply_class_weights(self, class_weights: Floats) -> Calibration:
        """Multiply each class's odds by its weight."""
        return self._replace(offsets=self.offsets + np.log(class_weights))


def expand_binary_scores(scores: Floats) -> Floats:
    """Expand binary scores of shape (n_rows,) to one column per class."""
    return np.column_stack([-scores / 2, scores / 2]) if scores.ndim == 1 else scores


def fit_calibration(scores: Floats, y_encoded: Ints, weights: Floats | None = None) -> Calibration:
    """Fit a calibration by Newton's method on the log loss.

    As in Platt scaling, the labels of each class are smoothed by one pseudo-count, which keeps
    the slope finite on separable scores.
    """
    scores = np.ascontiguousarray(expand_binary_scores(scores).T)  # for fast sums over classes
    n_classes, n_rows = scores.shape
    weights = np.ones(n_rows) if weights is None else weights
    class_totals = np.bincount(y_encoded, weights, n_classes)
    # Weights below 1 are not counts: rescale them so that the smallest is 1.
    label_smoothing = 1 / (class_totals / min(weights[weights > 0].min(), 1.0) + 2)[y_encoded]
    targets = np.repeat(label_smoothing[None] / (n_classes - 1), n_classes, axis=0)
    targets[y_encoded, np.arange(n_rows)] = 1 - label_smoothing
    row_fractions = weights / weights.sum()

    scores = scores - scores.sum(axis=0) / n_classes
    center = scores @ row_fractions
    scores -= center[:, None]
    std = float(np.sqrt((scores**2 @ row_fractions).sum() / n_classes))
    std = std if std > 1e-12 * np.abs(center).max() else np.inf
    params = _minimize_log_loss(scores / std, targets, row_fractions)
    slope, offsets = params[0] / std, params[1:]
    return Calibration(float(slope), offsets - slope * center)


def _minimize_log_loss(scores: Floats, targets: Floats, row_fractions: Floats) -> Floats:
    """Return the slope, then the offsets. `scores` and `targets` have a row for each class."""
    class_totals = targets @ row_fractions
    target_moments = np.concatenate([[np.vdot(targets * row_fractions, scores)], class_totals])

    def evaluate_loss(params: Floats) -> tuple[float, Floats]:
        softmax = compute_softmax(params[0] * scores + params[1:, None], copy=False)
        return float(row_fractions @ softmax.log_sum_exp - params @ target_moments), softmax.proba

    prior_params = np.concatenate([[_MIN_SLOPE], np.log(class_totals)])
    params, (loss, proba) = prior_params, evaluate_loss(prior_params)
    model_moments, hessian = np.empty(len(params)), np.empty((len(params), len(params)))
    for _ in range(100):
        weighted_proba, means = proba * row_fractions, (proba * scores).sum(axis=0)
        deviations = scores - means
        weighted_deviations = weighted_proba * deviations
        model_moments[0], model_moments[1:] = means @ row_fractions, proba @ row_fractions
        hessian[0, 0] = np.vdot(weighted_deviations, deviations) + _RIDGE
        hessian[0, 1:] = hessian[1:, 0] = weighted_deviations.sum(axis=1)
        hessian[1:, 1:] = np.diag(model_moments[1:] + _RIDGE) - weighted_proba @ proba.T
        gradient = model_moments - target_moments
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-14:
            break
        new_loss, proba = evaluate_loss(params - step)
        while new_loss > loss and np.abs(step).max() > 1e-12:
            step /= 2
            new_loss, proba = evaluate_loss(params - step)
        params, loss = params - step, new_loss
    return np.asarray(params if params[0] > _MIN_SLOPE else prior_params)
