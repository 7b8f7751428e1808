"""GMM-GG: a Gaussian mixture with one component on each endpoint of each support edge."""

from typing import Any, Self

import numpy as np

from marginkit.classifiers.chipclass.radial import RadialClassifier
from marginkit.runtime.types import Floats, Table

_MIN_LOGIT = -500.0


class GabrielMixtureClassifier(RadialClassifier):
    """A Gaussian mixture for each class, centered on the support edges of the filtered graph.

    Each endpoint is the mean of an isotropic Gaussian whose width is a sixth of the edge's length.
    A class's score is the sum of its Gaussians times its prior after filtering. The widths are
    small, so the probabilities are extreme. Scale the columns first.

    Parameters
    ----------
    h, sigma
        As in `GabrielFilter`.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    centers_ : ndarray of shape (n_centers, n_features)
    components_, widths_ : ndarray of shape (n_components,)
        Each Gaussian's index in `centers_`, and its standard deviation.
    quality_, thresholds_, sample_indices_ : ndarray
        As in `GabrielFilter`.

    Examples
    --------
    >>> model = GabrielMixtureClassifier(h=0).fit([[0], [1], [7], [8]], list("aabb"))
    >>> model.centers_.tolist(), model.widths_.tolist()
    ([[1.0], [7.0]], [1.0, 1.0])
    """

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Fit the Gaussians. A weight of k acts as k duplicates."""
        training = self._validate_nodes(X, y, sample_weight)
        nodes, edges, lengths = self._find_support(training)
        edges, lengths = edges[lengths > 0], lengths[lengths > 0]
        by_class = np.argsort(nodes.y_encoded[edges.ravel()], kind="stable")
        endpoints = edges.ravel()[by_class]
        centers, self.components_ = np.unique(endpoints, return_inverse=True)
        self.centers_, self.widths_ = nodes.X[centers], lengths[by_class // 2] / 6
        log_weights = np.log(nodes.counts[edges]).sum(axis=1)[by_class // 2]
        self.log_peak_densities_ = log_weights - nodes.X.shape[1] * np.log(self.widths_)
        class_indices = np.arange(len(self.classes_) + 1)
        self.class_starts_ = np.searchsorted(nodes.y_encoded[endpoints], class_indices)
        class_counts = np.bincount(nodes.y_encoded, nodes.counts)
        self.log_priors_ = np.log(class_counts / class_counts.sum())
        return self

    def _compute_log_densities(self, distances: Floats) -> Floats:
        z_scores = distances.take(self.components_, axis=1)
        z_scores /= self.widths_
        terms = self.log_peak_densities_ - np.minimum(z_scores, 1e150, out=z_scores) ** 2 / 2
        sums = np.full((len(terms), len(self.classes_)), -np.inf)
        for class_index, class_terms in enumerate(np.hsplit(terms, self.class_starts_[1:-1])):
            if class_terms.size:  # log-sum-exp, clipped to avoid slow subnormal numbers
                maxima = class_terms.max(axis=1)
                densities = np.exp(np.maximum(class_terms - maxima[:, None], -50))
                sums[:, class_index] = maxima + np.log(densities.sum(axis=1))
        return sums

    def _compute_logits(self, X: Floats) -> Floats:
        if not len(self.components_):
            return np.tile(self.log_priors_, (len(X), 1))
        logits = self._map_distances(self._compute_log_densities, X, len(self.components_))
        logits -= logits.max(axis=1, keepdims=True)
        return np.asarray(np.maximum(logits, _MIN_LOGIT) + self.log_priors_)
