"""A weighted average of models' log-probabilities, fitted to their held-out predictions."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from marginkit.core.calibration import Calibration, fit_calibration
from marginkit.core.softmax import compute_log_loss
from marginkit.runtime.types import Floats, Ints

_PROBA_FLOOR = 0.05  # divided among the classes, so that one model cannot rule a class out
_PRIOR_STRENGTH = 15.0  # in units of one row's log loss


class Blend(NamedTuple):
    weights: Floats  # one per model, summing to 1
    floor: float
    calibration: Calibration

    def compute_logits(self, proba: Floats) -> Floats:
        """Blend probabilities of shape (n_models, n_rows, n_classes)."""
        weighted = self.weights[:, None, None] * np.log(proba + self.floor)
        return self.calibration.compute_logits(weighted.sum(axis=0))


def fit_blend(
    proba: Floats, y_encoded: Ints, sample_weight: Floats, prior: Floats, min_weight: float = 0
) -> Blend:
    """Fit the weights, regularized toward `prior`, and the calibration to held-out `proba`.

    Models of less than `min_weight` get 0, the lightest first, and the others are refitted.
    A class of one row is uninformative when held out, so without two larger classes the result is
    the uncalibrated prior.
    """
    n_classes = proba.shape[2]
    prior, floor = prior / prior.sum(), _PROBA_FLOOR / n_classes
    blend = Blend(prior, floor, Calibration(1.0, np.zeros(n_classes)))
    if np.count_nonzero(np.bincount(y_encoded) > 1) < 2:
        return blend
    counts = sample_weight / min(float(sample_weight.mean()), 1)
    log_proba, weights = np.log(proba + floor), prior.copy()
    while True:
        active = np.flatnonzero(weights)
        weights[active] = _fit_weights(log_proba[active], y_encoded, counts, prior[active])
        below_minimum = np.flatnonzero((weights > 0) & (weights < min_weight))
        if not len(below_minimum):
            break
        weights[below_minimum[weights[below_minimum].argmin()]] = 0
    blend = blend._replace(weights=weights)
    calibration = fit_calibration(blend.compute_logits(proba), y_encoded, sample_weight)
    return blend._replace(calibration=calibration)


def _fit_weights(log_proba: Floats, y_encoded: Ints, counts: Floats, prior: Floats) -> Floats:
    """Minimize the log loss over a non-negative slope per model and an offset per class.

    The penalty is strong on the slopes' deviation from the proportions of `prior`, and weak on
    their sum.
    """
    n_models, n_rows, n_classes = log_proba.shape
    prior = prior / prior.sum()
    log_proba = log_proba - log_proba.mean(axis=2, keepdims=True)
    means = log_proba.mean(axis=1, keepdims=True)
    design = (log_proba - means).transpose(0, 2, 1).reshape(n_models, -1)
    targets, total = np.eye(n_classes).take(y_encoded, axis=1), float(counts.sum())

    def compute_loss_and_gradient(params: Floats) -> tuple[float, Floats]:
        slopes, offsets = np.split(params, [n_models])
        logits = (slopes @ design).reshape(n_classes, n_rows) + offsets[:, None]
        loss, proba = compute_log_loss(logits, targets, counts)
        residuals = (proba - targets) * counts
        deviation, excess = slopes - slopes.sum() * prior, slopes.sum() - 1
        loss += float(_PRIOR_STRENGTH * deviation @ deviation + excess**2) / 2
        gradient = design @ residuals.ravel() + _PRIOR_STRENGTH * (deviation - deviation @ prior)
        return loss / total, np.r_[gradient + excess, residuals.sum(axis=1)] / total

    initial = np.r_[prior, prior @ means[:, 0]]
    bounds = [(0, None)] * n_models + [(None, None)] * n_classes
    result = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds, tol=1e-7)
    slopes = result.x[:n_models]
    return np.asarray(slopes / slopes.sum()) if slopes.any() else prior
