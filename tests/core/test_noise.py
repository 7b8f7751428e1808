import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax

from marginkit.core.noise import fit_correction, fit_noise_posterior
from marginkit.core.noise.families import make_noise_families
from marginkit.core.noise.likelihood import LEVELS, fit_profile


def make_logits(flip_rate, n_rows=3000):
    """Return logits calibrated to noisy binary labels, those labels, and the true probabilities."""
    rng = np.random.default_rng(0)
    true_proba = expit(6 * rng.normal(size=n_rows))
    y = (rng.random(n_rows) < true_proba) ^ (rng.random(n_rows) < flip_rate)
    log_odds = np.log(true_proba / (1 - true_proba)) * (0.25 if flip_rate else 1)
    return np.c_[-log_odds, log_odds] / 2, y.astype(int), true_proba


def test_profile_likelihood_matches_a_general_optimizer():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(200, 3))
    y = rng.multinomial(1, 0.85 * softmax(2 * logits, axis=1) + 0.05).argmax(axis=1)
    sample = fit_noise_posterior(logits, y).sample
    families = make_noise_families("auto", softmax(logits, axis=1), y, np.ones(200))
    transition = np.eye(3) + LEVELS[4] * families.directions[0]

    def compute_loss(params):
        proba = softmax(params[0] * sample.logits.T + params[1:] + sample.center, axis=1)
        penalty = ((params[0] - 1) / 2) ** 2 + (params[1:] ** 2).sum() / 9
        return penalty / 2 - np.log((proba @ transition)[np.arange(200), y]).sum()

    expected = -minimize(compute_loss, [1.0, 0, 0, 0]).fun
    assert fit_profile(sample, families).log_likelihoods[0, 4] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("counts", [[50, 50], [97, 3], [80, 15, 4, 1]])
def test_every_family_holds_transition_matrices_with_positive_true_priors(counts):
    y, identity = np.repeat(np.arange(len(counts)), counts), np.eye(len(counts))
    proba = np.random.default_rng(0).dirichlet(np.ones(len(counts)), 100)
    transitions = identity + make_noise_families("auto", proba, y, np.ones(100)).directions
    assert transitions.min() >= 0
    np.testing.assert_allclose(transitions.sum(axis=2), 1)
    assert (np.array(counts) @ np.linalg.inv(transitions) > 0).all()


def test_correction_recovers_true_probabilities_and_leaves_clean_labels_alone():
    logits, y, true_proba = make_logits(0.15)
    correction = fit_correction(logits, y, np.ones(len(y)), "auto")
    corrected = softmax(correction.calibration.compute_logits(logits), axis=1)[:, 1]
    assert correction.rate == pytest.approx(0.15, abs=0.03)
    assert np.abs(corrected - true_proba).mean() < 0.05
    assert fit_correction(*make_logits(0)[:2], np.ones(len(y)), "auto") is None


def test_frequencies_of_a_few_distinct_rows_are_not_taken_for_noise():
    logits, y = np.log([[0.8, 0.2], [0.8, 0.2], [0.2, 0.8], [0.2, 0.8]]), np.array([0, 1, 0, 1])
    assert fit_correction(logits, y, np.array([800.0, 200, 200, 800]), "auto") is None
