"""Calibration to true labels, and labels that stand for them in thresholds and scores."""

from typing import NamedTuple

import numpy as np

from marginkit.core.calibration import Calibration
from marginkit.core.noise.posterior import NoisePosterior, fit_noise_posterior
from marginkit.runtime.types import Floats, Ints

_SHRINKAGE = 0.8  # of the correction, because overconfidence costs more than underconfidence
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Correction(NamedTuple):
    """What to apply to logits that are calibrated to the given labels."""

    calibration: Calibration
    rate: float  # the estimated fraction of wrong labels
    posterior: NoisePosterior

    def compose(self, inner: Calibration) -> Calibration:
        """Return the calibration that applies `inner`, and then the correction."""
        slope, offsets = self.calibration
        return Calibration(slope * inner.slope, slope * inner.offsets + offsets)


def fit_correction(
    logits: Floats, y_encoded: Ints, weights: Floats, noise: str, y_reviewed: Ints | None = None
) -> Correction | None:
    """Return the correction of held-out `logits`, or None if `noise` does not call for one.

    `y_reviewed` holds true classes, or -1. One that differs from `y_encoded` proves noise.
    """
    if noise == "none" or np.count_nonzero(np.bincount(y_encoded) > 1) < 2:
        return None
    posterior = fit_noise_posterior(logits, y_encoded, weights, noise, y_reviewed)
    y_reviewed = posterior.sample.y_reviewed
    has_confirmed_error = ((y_reviewed >= 0) & (y_reviewed != y_encoded)).any()
    if (y_reviewed >= 0).all() or not (posterior.needs_correction or has_confirmed_error):
        return None
    params = posterior.model_weights @ posterior.params
    slope = 1 + _SHRINKAGE * float(params[0] - 1)
    offsets = _SHRINKAGE * params[1:] + (1 - slope) * posterior.sample.center
    rate = float(posterior.model_weights @ posterior.rates)
    return Correction(Calibration(slope, offsets), rate, posterior)


def impute_labels(label_proba: Floats, y_encoded: Ints) -> Ints:
    """Draw a class per row from `label_proba`, so that counts stay close to their expectations.

    The draws are a low-discrepancy sequence over the rows, sorted by given label and probability.

    >>> np.bincount(impute_labels(np.tile([0.75, 0.25], (40, 1)), np.zeros(40, int))).tolist()
    [31, 9]
    """
    rows = np.arange(len(y_encoded))
    draws = np.empty(len(rows))
    draws[np.lexsort((label_proba[rows, y_encoded], y_encoded))] = (0.5 + rows * _GOLDEN_RATIO) % 1
    return np.asarray((label_proba.cumsum(axis=1)[:, :-1] < draws[:, None]).sum(axis=1))
