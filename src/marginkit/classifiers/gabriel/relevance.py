"""Column scales, from each column's univariate association and its gradient in an RBF network."""

import numpy as np

from marginkit.classifiers.gabriel.distances import compute_activations
from marginkit.classifiers.gabriel.ridge import RBFNetwork, TrainingTargets, fit_network
from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.types import Floats, Ints

_N_BINS = 20  # merged into 2, 4 and 10


def fit_column_scales(X: Floats, ranks: Floats, targets: TrainingTargets, centers: Ints) -> Floats:
    """Return the product of the two relevance measures, with a mean near 1."""
    network = fit_network(X, X[centers], targets, np.ones(X.shape[1]), power=2).network
    measures = _compute_rms_gradients(network, X, targets), _compute_association(ranks, targets)
    gradients, association = (measure / (measure.mean() + 1e-300) + 1e-6 for measure in measures)
    return np.asarray(gradients * association)


def _compute_rms_gradients(network: RBFNetwork, X: Floats, targets: TrainingTargets) -> Floats:
    """Return, per column, the root mean square gradient of the score of each row's class."""
    X = X * network.scales
    activations = compute_activations(X, network.centers, power=2)[:, :-1]
    activations *= network.weights.T[targets.values.argmax(axis=1)]
    gradients = activations @ network.centers - activations.sum(axis=1, keepdims=True) * X
    return np.asarray(np.sqrt(targets.weights @ gradients**2))


def _compute_association(ranks: Floats, targets: TrainingTargets) -> Floats:
    """Return the root of each binned column's chi-squared statistic above its null expectation."""
    classes, y_encoded = np.unique(targets.values.argmax(axis=1), return_inverse=True)
    low, high = ranks.min(axis=0), ranks.max(axis=0)
    bins = (ranks - low) * ((_N_BINS - 1e-6) / np.where(high > low, high - low, np.inf))
    weights = as_c_contiguous(targets.weights)
    counts = _build_histograms(as_c_contiguous(bins, np.uint8), y_encoded, weights)
    class_prior, class_dof = counts[0].sum(axis=0) / weights.sum(), len(classes) - 1
    excess = np.zeros(len(counts))
    for n_bins in (2, 4, 10):
        observed = counts.reshape(len(counts), n_bins, -1, len(classes)).sum(axis=2)
        bin_sizes = observed.sum(axis=2, keepdims=True)
        expected = bin_sizes * class_prior
        chi2 = (observed - expected) ** 2 / np.where(bin_sizes > 0, expected, np.inf)
        dof = (np.count_nonzero(bin_sizes, axis=(1, 2)) - 1) * class_dof
        excess = np.maximum(excess, chi2.sum(axis=(1, 2)) - dof)
    association = np.sqrt(excess + 2 * np.sqrt(class_dof)) / (ranks.std(axis=0) + 0.1)
    return np.where(high > low, association, 0)


@exact_kernel
def _build_histograms(bins: Ints, y_encoded: Ints, weights: Floats) -> Floats:
    counts = np.zeros((bins.shape[1], _N_BINS, y_encoded.max() + 1))
    for row in range(len(bins)):
        for column in range(bins.shape[1]):
            counts[column, bins[row, column], y_encoded[row]] += weights[row]
    return counts
