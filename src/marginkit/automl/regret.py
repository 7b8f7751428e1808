"""Predict each model's regret on a new table from its regret on the nearest known tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from marginkit.runtime.types import Array, Bools, Floats

_RANK_BANDWIDTH = 10  # a family's weight is exp(-rank by distance / _RANK_BANDWIDTH)
_PRIOR_WEIGHT = 3.0  # divided among all families, it shrinks a prediction toward their mean
_RIDGE_PENALTY = 1.0
_MAX_TREND_REDUCTION = 0.75  # the fraction of a model's regret that the linear trend may remove
_SIGNIFICANT_Z_SCORE = 2.0


class RegretPrediction(NamedTuple):
    regrets: Floats  # one per model
    is_contender: Bools  # whether it is not significantly worse than the best model


def compute_regrets(scores: pd.DataFrame) -> Floats:
    """Return each table's best score minus each model's; NaN where a model was not scored.

    The best score includes missing ones, imputed by an additive table + model fit. Otherwise the
    models of a sparsely scored table would get too low a regret.
    """
    observed = scores.to_numpy()
    is_missing = np.isnan(observed)
    imputed = np.where(is_missing, np.nanmean(observed, axis=1, keepdims=True), observed)
    for _ in range(100 if is_missing.any() else 0):
        additive_fit = imputed.mean(axis=1, keepdims=True) + imputed.mean(axis=0) - imputed.mean()
        imputed = np.where(is_missing, additive_fit, observed)
    return np.asarray(imputed.max(axis=1, keepdims=True) - observed)


def predict_regrets(
    offsets: Floats, distances: Floats, regrets: Floats, families: Array
) -> RegretPrediction:
    """Average the known tables' regrets with rank-based weights, corrected by a local linear trend.

    `offsets` are their meta-features minus the new table's. A family counts as one table.
    """
    family_ids = pd.factorize(families)[0]
    fractions = 1 / np.bincount(family_ids)[family_ids]
    order = np.argsort(distances, kind="stable")
    ranks = (np.cumsum(fractions[order]) - fractions[order])[np.argsort(order)]
    weights = fractions * (np.exp(-ranks / _RANK_BANDWIDTH) + _PRIOR_WEIGHT / fractions.sum())

    def average_tables(values: Floats) -> Floats:
        return np.asarray(weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values)))

    # The trend is not extrapolated beyond the range of the known tables.
    offsets = offsets - np.clip(0, offsets.min(axis=0), offsets.max(axis=0))
    adjusted = np.column_stack([_remove_trend(offsets, column, weights) for column in regrets.T])
    lower_bound = (1 - _MAX_TREND_REDUCTION) * average_tables(regrets)
    expected = np.maximum(average_tables(adjusted), lower_bound)

    differences = adjusted - adjusted[:, [expected.argmin()]]
    by_family = np.array([np.bincount(family_ids, weights * ~np.isnan(d)) for d in differences.T])
    with np.errstate(invalid="ignore", divide="ignore"):  # too few tables give NaN: not significant
        n_effective = by_family.sum(axis=1) ** 2 / (by_family**2).sum(axis=1)
        variances = average_tables((differences - average_tables(differences)) ** 2)
        margins = _SIGNIFICANT_Z_SCORE * np.sqrt(variances / (n_effective - 1))
    return RegretPrediction(expected, ~((expected - expected.min() > margins) & (n_effective > 3)))


def _remove_trend(offsets: Floats, regrets: Floats, weights: Floats) -> Floats:
    """Return one model's regrets adjusted to offset zero, by weighted ridge regression."""
    weights = np.where(np.isnan(regrets), 0, weights)
    weights /= weights.sum()
    centered = offsets - weights @ offsets
    gram = centered.T @ (weights[:, None] * centered) + _RIDGE_PENALTY * np.eye(offsets.shape[1])
    slopes = np.linalg.solve(gram, centered.T @ (weights * np.nan_to_num(regrets)))
    return np.asarray(regrets - offsets @ slopes)
