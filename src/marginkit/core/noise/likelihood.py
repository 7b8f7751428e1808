"""The profile likelihood of noise levels: P(true) = softmax(s * z + c), P(given) = P(true) @ T."""

from typing import NamedTuple

import numpy as np

from marginkit.core.noise.families import NoiseFamilies
from marginkit.runtime.types import Floats, Ints

LEVELS = np.array([0, 0.01, 0.05, 0.13, 0.25, 0.4, 0.55, 0.7, 0.85, 1])
_SLOPE_STD, _OFFSET_STD = 2.0, 3.0  # of the Gaussian priors around the given calibration
_MIN_SLOPE = 0.5
_MIN_TRANSITION = 1e-7  # keeps the likelihood finite where a reviewed row contradicts a family
_TOLERANCE = 0.05  # of the log-likelihood
_MAX_ITERATIONS = 12
_PRUNING_MARGIN = 15.0  # per 4,000 rows: a falling family this far below the best is abandoned


class NoisySample(NamedTuple):
    """Rows with a given label each. Classes come first, for fast sums over them."""

    logits: Floats  # (n_classes, n_rows), calibrated to the given labels and centered
    center: Floats  # (n_classes,), the logits' mean
    y_encoded: Ints
    weights: Floats
    y_reviewed: Ints  # the true class, or -1 where it is unknown

    def take(self, indices: Ints, weights: Floats) -> NoisySample:
        """Return the rows at `indices`, with new weights."""
        logits = self.logits.take(indices, axis=1)
        y_encoded, y_reviewed = self.y_encoded[indices], self.y_reviewed[indices]
        return NoisySample(logits, self.center, y_encoded, weights, y_reviewed)

    def compute_true_proba(self, params: Floats) -> Floats:
        """Return P(true), of shape (n_models, n_classes, n_rows), for rows (s, c) of `params`."""
        proba = params[:, :1, None] * self.logits
        proba += (params[:, 1:] + self.center)[:, :, None]
        proba -= proba.max(axis=1, keepdims=True)
        np.exp(proba, out=proba)
        proba /= proba.sum(axis=1, keepdims=True)
        return proba

    def compute_label_likelihoods(self, transitions: Floats) -> Floats:
        """Return the probability of each row's observed labels under each true class."""
        likelihoods = np.maximum(transitions, _MIN_TRANSITION).take(self.y_encoded, axis=2)
        if (self.y_reviewed >= 0).any():
            classes = np.arange(len(self.logits))[:, None]
            likelihoods *= np.where((self.y_reviewed < 0) | (self.y_reviewed == classes), 1, 1e-30)
        return likelihoods


class Profile(NamedTuple):
    """The best fit of each family at each of `LEVELS`. Each field starts with those two axes."""

    log_likelihoods: Floats
    params: Floats  # the slope s, then the offsets c
    rates: Floats  # the expected fraction of wrong labels among the rows
    variances: Floats  # of that fraction
    impurities: Floats  # the Gini impurity of P(true), averaged over the classes


def fit_profile(sample: NoisySample, families: NoiseFamilies) -> Profile:
    """Follow each family from level 0 upward, starting every fit from the previous ones."""
    directions, log_priors = families
    n_families, n_classes = directions.shape[:2]
    shape, identity = (n_families, len(LEVELS)), np.eye(n_classes)
    profile = Profile(np.zeros(shape), np.zeros((*shape, n_classes + 1)), *np.zeros((3, *shape)))
    log_likelihoods, params = profile[:2]
    initial = np.eye(1, n_classes + 1)
    for field, values in zip(profile, _fit_level(sample, identity[None], initial), strict=True):
        field[:] = values
    active = np.arange(n_families)
    margin = _PRUNING_MARGIN * max(1, float(sample.weights.sum()) / 4000)
    for index in range(1, len(LEVELS)):
        for field in profile:
            field[:, index] = field[:, index - 1]
        log_likelihoods[:, index] -= margin
        if not len(active):
            continue
        initial = 2 * params[active, index - 1] - params[active, max(index - 2, 0)]
        fit = _fit_level(sample, identity + LEVELS[index] * directions[active], initial)
        for field, values in zip(profile, fit, strict=True):
            field[active, index] = values
        is_rising = fit.log_likelihoods > log_likelihoods[active, index - 1]
        scores = log_likelihoods[:, : index + 1] + log_priors[:, None]
        is_close = scores[active, index] > scores.max() - margin
        active = active[is_rising | is_close]
    return profile


def _fit_level(sample: NoisySample, transitions: Floats, params: Floats) -> Profile:
    """Maximize the penalized likelihood of each transition matrix by damped Newton steps."""
    n_classes, weights = len(sample.logits), sample.weights
    likelihoods = sample.compute_label_likelihoods(transitions)
    prior_mean = np.eye(1, n_classes + 1)
    precisions = np.array([_SLOPE_STD] + [_OFFSET_STD] * n_classes) ** -2
    best, errors = np.full(len(params), -np.inf), np.zeros((len(params), len(weights)))
    best_params, steps, active = params.copy(), np.zeros_like(params), np.arange(len(params))
    for _ in range(_MAX_ITERATIONS):
        trial = best_params[active] + steps[active]
        trial[:, 0] = trial[:, 0].clip(_MIN_SLOPE)
        proba = sample.compute_true_proba(trial)
        posterior = proba * likelihoods[active]
        evidence = posterior.sum(axis=1)
        posterior /= evidence[:, None]
        deviations = trial - prior_mean
        objective = np.log(evidence) @ weights - deviations**2 @ precisions / 2
        is_better = objective > best[active]
        improved = active[is_better]
        best[improved], best_params[improved] = objective[is_better], trial[is_better]
        errors[improved] = 1 - posterior[:, sample.y_encoded, np.arange(len(weights))][is_better]

        gradient, hessian = _compute_derivatives(sample, proba, posterior)
        gradient -= deviations * precisions
        # The likelihood is not concave, so negative curvature is reflected.
        eigenvalues, vectors = np.linalg.eigh(hessian + np.diag(precisions))
        scaled = np.vecmat(gradient, vectors) / np.maximum(np.abs(eigenvalues), precisions.min())
        newton = np.matvec(vectors, scaled)
        steps[active] = np.where(is_better[:, None], newton, steps[active] / 3)
        active = active[~is_better | (np.vecdot(gradient, newton) > 2 * _TOLERANCE)]
        if not len(active):
            break
    total, proba = weights.sum(), sample.compute_true_proba(best_params)
    rates, variances = errors @ weights / total, errors * (1 - errors) @ weights / total**2
    impurities = 1 - (proba**2 @ weights / (proba @ weights + 1e-300)).mean(axis=1)
    return Profile(best, best_params, rates, variances, impurities)


def _compute_derivatives(
    sample: NoisySample, proba: Floats, posterior: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient and the negative Hessian of the log-likelihood, by slope and offsets."""
    logits, weights = sample.logits, sample.weights
    residuals = (posterior - proba) * weights
    offset_gradient, cross_terms = residuals.sum(axis=2), np.vecdot(residuals, logits)
    gradient = np.column_stack([cross_terms.sum(axis=1), offset_gradient])

    def compute_second_moments(distribution: Floats) -> Floats:
        mean_logits = np.einsum("mki,ki->mi", distribution, logits)
        means = np.concatenate([mean_logits[:, None], distribution], axis=1)
        return np.asarray((means * weights) @ means.mT)

    hessian = compute_second_moments(posterior) - compute_second_moments(proba)
    offsets = np.arange(1, len(logits) + 1)
    hessian[:, 0, 0] -= np.vecdot(residuals, logits**2).sum(axis=1)
    hessian[:, 0, 1:] -= cross_terms
    hessian[:, 1:, 0] -= cross_terms
    hessian[:, offsets, offsets] -= offset_gradient
    return gradient, hessian
