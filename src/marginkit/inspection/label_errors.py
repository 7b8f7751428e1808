"""Each row's probability of a wrong label, and the interval of their rate."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import expit, logit, softmax, xlog1py, xlogy

from marginkit.core.noise import NoisePosterior, fit_noise_posterior
from marginkit.core.noise.posterior import RATE_GRID
from marginkit.inspection.reviewed import Review
from marginkit.runtime.types import Floats, Ints

_MISSPECIFICATION_PRIOR = 0.2  # that only a random sample, not the model, gives the right rate


class LabelErrors(NamedTuple):
    label_proba: Floats  # P(true class | row, given label), of shape (n_rows, n_classes)
    error_probability: Floats
    suspicion: Floats  # the error probability if the table has noise
    interval: tuple[float, float]  # 95%, of the mean of `error_probability`
    posterior: NoisePosterior


def estimate_label_errors(
    proba: Floats, y_encoded: Ints, noise: str = "auto", review: Review | None = None
) -> LabelErrors:
    """Fit the noise model to held-out `proba` that are calibrated to the given labels."""
    review = Review.make_empty(len(y_encoded)) if review is None else review
    identity, is_reviewed = np.eye(proba.shape[1]), review.y_reviewed >= 0
    logits = np.log(np.maximum(proba, 1e-15))
    posterior = fit_noise_posterior(logits, y_encoded, None, noise, review.y_reviewed)
    is_given = identity[y_encoded]
    alternatives = posterior.compute_label_proba() + 1e-300
    alternatives[is_reviewed] = identity[review.y_reviewed[is_reviewed]]
    alternatives *= 1 - is_given
    suspicion = alternatives.sum(axis=1).clip(0, 1)
    noise_probability = 0.0 if noise == "none" else posterior.noise_probability
    errors = np.where(is_reviewed, suspicion, noise_probability * suspicion)
    interval = errors.mean(), errors.mean()
    if noise != "none" and not is_reviewed.all():
        rate_cdf = posterior.rate_cdf
        if (review.inclusion_probabilities < 1).any():
            errors, rate_cdf = _correct_by_random_sample(errors, rate_cdf, review)
        low, high = RATE_GRID[np.searchsorted(rate_cdf, [0.025, 0.975])]
        low = max(low, errors[is_reviewed].sum() / len(errors))
        interval = min(low, errors.mean()), max(high, errors.mean())
    alternatives *= (errors / np.maximum(suspicion, 1e-300))[:, None]
    label_proba = alternatives + is_given * (1 - errors)[:, None]
    bounds = float(interval[0]), float(interval[1])
    return LabelErrors(label_proba, errors, suspicion, bounds, posterior)


def _correct_by_random_sample(
    errors: Floats, rate_cdf: Floats, review: Review
) -> tuple[Floats, Floats]:
    """Average the model's rate with the random sample's own, by how well each predicts it.

    The sample represents the rows that were not reviewed, whose error odds are rescaled to match.
    """
    is_unreviewed, is_sampled = review.y_reviewed < 0, review.inclusion_probabilities < 1
    weights = 1 / review.inclusion_probabilities[is_sampled] - 1
    weights *= weights.sum() / (weights @ weights)  # they now sum to Kish's effective size
    n_wrong, n_right = weights @ errors[is_sampled], weights @ (1 - errors[is_sampled])
    unreviewed_rates = (
        RATE_GRID * len(errors) - errors[~is_unreviewed].sum()
    ) / is_unreviewed.sum()
    unreviewed_rates = unreviewed_rates.clip(1e-9, 1 - 1e-9)
    log_likelihoods = xlogy(n_wrong, unreviewed_rates) + xlog1py(n_right, -unreviewed_rates)
    model_pmf = np.diff(rate_cdf, prepend=0).clip(0)
    vague_pmf = np.diff(1 - (1 - unreviewed_rates) ** 3, prepend=0)  # the beta distribution (1, 3)
    vague_pmf *= _MISSPECIFICATION_PRIOR * softmax(log_likelihoods)
    model_evidence = (1 - _MISSPECIFICATION_PRIOR) * model_pmf @ softmax(log_likelihoods)
    total = model_evidence + vague_pmf.sum()
    expected_rate = (
        model_evidence * errors[is_unreviewed].mean() + vague_pmf @ unreviewed_rates
    ) / total

    log_odds = logit(errors[is_unreviewed].clip(1e-12, 1 - 1e-12))
    shift = brentq(lambda shift: expit(log_odds + shift).mean() - expected_rate, -99, 99)
    corrected = errors.copy()
    corrected[is_unreviewed] = expit(log_odds + shift)
    return corrected, np.cumsum(model_evidence * model_pmf + vague_pmf) / total
