"""The posterior over noise families and levels, and what follows from it for rates and rows."""

from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import Akima1DInterpolator
lazy from scipy.special import ndtr, softmax

from marginkit.core.base import logits_to_proba
from marginkit.core.noise.families import make_noise_families
from marginkit.core.noise.likelihood import LEVELS, NoisySample, Profile, fit_profile
from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.types import Floats, Ints

RATE_GRID = np.linspace(0, 1, 301) ** 2
_PRIOR_ODDS, _ASSERTED_PRIOR_ODDS = 4.0, 40.0  # of substantial noise against none
_SPARSE_PRIOR_ODDS, _SPARSE_LEVEL = 3.0, 0.02  # of a few stray errors, and their mean level
_MIN_NOISE_PROBABILITY = 0.7  # for `noise="auto"` to correct probabilities
_LEVEL_PRIOR = (1.5, 2.5)  # the parameters of a beta distribution
_INTERVAL_TEMPERATURE = 3.0  # divides the log-likelihood, since the model is only approximate
_MAX_EFFECTIVE_ROWS = 4000  # beyond this, the model's error exceeds the sampling error
_SEPARATION_WEIGHT, _MAX_SEPARATION = 7.0, 1.5
_MAX_FIT_ROWS = 500
_ROWS_PER_DISTINCT_ROW = 5  # more duplicates add no evidence on the shape of the probabilities
_MIN_MODEL_WEIGHT = 0.003

_FINE_LEVELS = np.linspace(0, 1, 51)[1:-1] ** 2
#: Interpolates linearly from `LEVELS` to `_FINE_LEVELS`.
_INTERPOLATION = np.array([np.interp(_FINE_LEVELS, LEVELS, row) for row in np.eye(len(LEVELS))])


class NoisePosterior(NamedTuple):
    """A weighted set of noise models of the rows in `sample`."""

    sample: NoisySample
    noise_probability: float  # that any label is wrong
    needs_correction: bool  # whether substantial noise is evident, or asserted by `noise`
    model_weights: Floats  # given that there is noise
    transitions: Floats
    params: Floats
    rates: Floats
    rate_cdf: Floats  # of the fraction of wrong labels, at `RATE_GRID`

    def compute_label_proba(self) -> Floats:
        """Return P(true class | logits, labels, there is noise), of shape (n_rows, n_classes)."""
        average = np.zeros_like(self.sample.logits)
        for index, weight in enumerate(self.model_weights):
            joint = self.sample.compute_true_proba(self.params[[index]])[0]
            joint *= self.sample.compute_label_likelihoods(self.transitions[[index]])[0]
            average += joint * (weight / joint.sum(axis=0))
        return average.T

    def select_by_rate(self, quantile: float) -> NoisePosterior:
        """Keep only the model at `quantile` of the noise rate."""
        order = np.argsort(self.rates)
        index = order[[np.searchsorted(self.model_weights[order].cumsum()[:-1], quantile)]]
        return self._replace(
            model_weights=np.ones(1),
            transitions=self.transitions[index],
            params=self.params[index],
            rates=self.rates[index],
        )


def fit_noise_posterior(
    logits: Floats,
    y_encoded: Ints,
    weights: Floats | None = None,
    noise: str = "auto",
    y_reviewed: Ints | None = None,
) -> NoisePosterior:
    """Fit the noise model to held-out `logits` that are calibrated to the given labels.

    `weights` are frequencies. `y_reviewed` holds true classes, and -1 where they are unknown.
    """
    weights = np.ones(len(y_encoded)) if weights is None else weights
    weights = weights / min(float(weights.mean()), 1)
    y_reviewed = np.full(len(y_encoded), -1) if y_reviewed is None else y_reviewed
    with limit_blas_threads():
        proba = logits_to_proba(logits)
        logits = logits - logits.mean(axis=1, keepdims=True)
        center = np.average(logits, axis=0, weights=weights)
        sample = NoisySample((logits - center).T.copy(), center, y_encoded, weights, y_reviewed)
        families = make_noise_families(noise, proba, y_encoded, weights)
        profile = fit_profile(_compress_sample(sample, proba), families)
        reviews = _compute_review_likelihoods(sample, families.directions, profile.params)

    # The evidence of the given labels rests on the form of the model, so only it is discounted.
    max_rows = _ROWS_PER_DISTINCT_ROW * len(np.unique(logits[:, 0].round(9)))
    discount = min(1, min(max_rows, _MAX_EFFECTIVE_ROWS) / weights.sum())
    given_evidence = discount * _interpolate_log_ratios(profile.log_likelihoods - reviews)
    log_priors = _compute_log_priors(noise, families.log_priors) + _interpolate_log_ratios(reviews)
    if max_rows >= weights.sum():  # duplicates form clusters whatever their labels
        log_priors += _compute_separation_priors(profile) @ _INTERPOLATION
    log_odds = log_priors + given_evidence
    noise_probability = float(1 - softmax(np.append(log_odds, 0))[-1])
    substantial_fraction = softmax(log_odds)[:, _FINE_LEVELS > 2 * _SPARSE_LEVEL].sum()
    is_evident = bool(noise_probability * substantial_fraction >= _MIN_NOISE_PROBABILITY)
    model_weights = softmax(log_odds) @ _INTERPOLATION.T
    family_indices, level_indices = np.nonzero(model_weights > _MIN_MODEL_WEIGHT)
    model_weights = model_weights[family_indices, level_indices]
    flips = LEVELS[level_indices, None, None] * families.directions[family_indices]
    return NoisePosterior(
        sample,
        noise_probability=noise_probability,
        needs_correction=is_evident if noise == "auto" else noise != "none",
        model_weights=model_weights / model_weights.sum(),
        transitions=np.eye(len(center)) + flips,
        params=profile.params[family_indices, level_indices],
        rates=profile.rates[family_indices, level_indices],
        rate_cdf=_compute_rate_cdf(profile, log_priors + given_evidence / _INTERVAL_TEMPERATURE),
    )


def _compute_log_priors(noise: str, family_log_priors: Floats) -> Floats:
    """Return the log prior odds of each family and fine level against no noise."""
    alpha, beta = _LEVEL_PRIOR
    level_priors = _FINE_LEVELS ** (alpha - 0.5) * (1 - _FINE_LEVELS) ** (beta - 1)
    is_asserted = noise in ("symmetric", "missed")
    level_priors *= (_ASSERTED_PRIOR_ODDS if is_asserted else _PRIOR_ODDS) / level_priors.sum()
    level_priors += _SPARSE_PRIOR_ODDS * softmax(
        np.log(_FINE_LEVELS) / 2 - _FINE_LEVELS / _SPARSE_LEVEL
    )
    return np.asarray(family_log_priors[:, None] + np.log(level_priors))


def _compute_separation_priors(profile: Profile) -> Floats:
    """Return log prior odds that favor noise where the rows form separate clusters.

    The likelihood cannot tell a cluster at a probability of 0.9 from a pure one with 10% noise.
    Where classes overlap, impurity falls only in proportion to the slope; between clusters, faster.
    """
    log_impurities = np.log(profile.impurities * profile.params[:, :, 0] + 1e-6)
    separations = log_impurities[0, 0] - log_impurities
    return np.asarray(_SEPARATION_WEIGHT * separations.clip(0, _MAX_SEPARATION))


def _interpolate_log_ratios(log_likelihoods: Floats) -> Floats:
    """Return the log-likelihood ratios against no noise, at the fine levels."""
    log_ratios = log_likelihoods - log_likelihoods[0, 0]
    if not log_ratios.any():
        return np.asarray(log_ratios @ _INTERPOLATION)
    interpolator = Akima1DInterpolator(np.sqrt(LEVELS), log_ratios, axis=1, method="makima")
    return np.asarray(interpolator(np.sqrt(_FINE_LEVELS)))


def _compute_review_likelihoods(sample: NoisySample, directions: Floats, params: Floats) -> Floats:
    """Return log P(reviewed labels | given labels, logits) for each family and level."""
    indices = np.flatnonzero(sample.y_reviewed >= 0)
    log_likelihoods = np.zeros(params.shape[:2])
    reviewed = sample.take(indices, sample.weights[indices])
    unreviewed = reviewed._replace(y_reviewed=np.full(len(indices), -1))
    for family, direction in enumerate(directions if len(indices) else ()):
        transitions = np.eye(len(direction)) + LEVELS[:, None, None] * direction
        joint = reviewed.compute_true_proba(params[family])
        joint *= unreviewed.compute_label_likelihoods(transitions)
        proba = joint[:, reviewed.y_reviewed, np.arange(len(indices))] / joint.sum(axis=1)
        log_likelihoods[family] = np.log(proba + 1e-300) @ reviewed.weights
    return log_likelihoods


def _compute_rate_cdf(profile: Profile, log_odds: Floats) -> Floats:
    """Mix a normal distribution per noise model with the rate of the model without noise."""
    weights = softmax(np.append(log_odds, 0))
    rates = np.append(profile.rates @ _INTERPOLATION, profile.rates[0, 0] - 1e-4)
    stds = np.sqrt(np.append(profile.variances @ _INTERPOLATION, 0).clip(1e-12))
    is_used = weights > 3e-4
    cdf = weights[is_used] @ ndtr((RATE_GRID - rates[is_used, None]) / stds[is_used, None])
    return np.asarray(cdf / cdf[-1])


def _compress_sample(sample: NoisySample, proba: Floats) -> NoisySample:
    """Draw a weighted systematic sample that favors improbable labels and small classes."""
    y_encoded, weights, n_rows = sample.y_encoded, sample.weights, len(proba)
    if n_rows <= _MAX_FIT_ROWS:
        return sample
    given_proba = proba[np.arange(n_rows), y_encoded]
    class_fractions = np.bincount(y_encoded, weights)[y_encoded] / weights.sum()
    importances = weights * (1.1 - given_proba) / class_fractions**0.25
    inclusion = np.minimum(importances * (_MAX_FIT_ROWS / importances.sum()), 1)
    inclusion[sample.y_reviewed >= 0] = 1
    order = np.lexsort((given_proba, y_encoded))
    indices = order[np.diff(np.floor(np.cumsum(inclusion[order]) + 0.5), prepend=0) > 0]
    return sample.take(indices, weights[indices] / inclusion[indices])
