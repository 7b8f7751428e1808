"""The published networks with one unit on each structural support vector."""

from typing import Any, Self

import numpy as np
from scipy.linalg import lstsq
from scipy.special import softmax

from marginkit.classifiers.chipclass.radial import RadialClassifier, SupportGraph
from marginkit.core.calibration import fit_calibration
from marginkit.core.labels import ClassWeight
from marginkit.core.validation import check_choice
from marginkit.graph.nodes import Nodes
from marginkit.runtime.memory import TooLargeError
from marginkit.runtime.parallel import limit_blas_threads, make_row_blocks
from marginkit.runtime.types import Floats, Table

MAX_UNITS = 10_000


class SSVClassifier(RadialClassifier):
    """A network with one unit on each endpoint of a support edge, solved by pseudo-inverse.

    Units are normalized to add up to one for each row, and fitted to one-hot targets on all
    training rows. Time grows with rows times units squared, and more than 10,000 units are
    rejected. Scale the columns first. `GabrielClassifier` is the regularized, more accurate form.

    Parameters
    ----------
    units : {"tanh", "gaussian"}, default="tanh"
        ``1 - tanh(distance)``, or as in RBF-GG a Gaussian whose width is the distance to the
        center's nearest neighbor of another class.
    h, sigma
        As in `GabrielFilter`.
    class_weight : dict or "balanced", optional
        Multiplies each class's odds.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    centers_ : ndarray of shape (n_units, n_features)
    coef_ : ndarray of shape (n_units, n_classes)
    quality_, thresholds_, sample_indices_ : ndarray
        As in `GabrielFilter`.

    Examples
    --------
    >>> SSVClassifier().fit([[0], [1], [2], [3], [4], [5]], list("aaabbb")).predict([[0.5], [4.5]])
    array(['a', 'b'], dtype='<U1')
    """

    def __init__(
        self,
        units: str = "tanh",
        *,
        h: Any = 1.0,
        sigma: float | None = None,
        class_weight: ClassWeight = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(h, sigma, n_jobs=n_jobs)
        self.units = units
        self.class_weight = class_weight

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the units' weights. A weight of k acts as k duplicates."""
        check_choice("units", self.units, ("tanh", "gaussian"))
        training = self._validate_nodes(X, y, sample_weight)
        self._fit_units(self._find_support(training))
        nodes = training.nodes
        with limit_blas_threads():
            self.coef_ = self._solve_least_squares(nodes)
        outputs = self._compute_outputs(nodes.X)
        calibration = fit_calibration(outputs, nodes.y_encoded, nodes.counts)
        self.calibration_ = calibration.apply_class_weights(training.labels.class_weights)
        return self

    def _fit_units(self, support: SupportGraph) -> None:
        nodes, edges, lengths = support
        endpoints = np.flatnonzero(np.bincount(edges.ravel()))
        if len(endpoints) > MAX_UNITS:
            raise TooLargeError(
                f"The table has {len(endpoints):,} support vectors, and SSVClassifier takes at "
                f"most {MAX_UNITS:,}. Use fewer rows, or GabrielClassifier."
            )
        widths = np.full(len(nodes.y_encoded), np.inf)
        np.minimum.at(widths, edges[lengths > 0].ravel(), lengths[lengths > 0].repeat(2))
        fallback = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
        self.widths_ = np.where(widths[endpoints] < np.inf, widths[endpoints], fallback)
        self.centers_, self.log_counts_ = nodes.X[endpoints], np.log(nodes.counts[endpoints])

    def _solve_least_squares(self, nodes: Nodes) -> Floats:
        """Reduce the rows by blockwise QR decomposition, so that memory is independent of them."""
        n_units, one_hot = len(self.centers_), np.eye(len(self.classes_))
        r_factor = np.empty((0, n_units + len(one_hot)))
        for rows in make_row_blocks(len(nodes.X), max(3 * n_units, 4096)):
            units = self._map_distances(self._compute_activations, nodes.X[rows], n_units)
            block = np.hstack([units, one_hot[nodes.y_encoded[rows]]])
            block *= np.sqrt(nodes.counts[rows, None])
            r_factor = np.asarray(np.linalg.qr(np.vstack([r_factor, block]), mode="r"))
        units, targets = np.hsplit(r_factor, [n_units])
        return np.asarray(lstsq(units, targets, cond=1e-10, lapack_driver="gelsy")[0])

    def _compute_activations(self, distances: Floats) -> Floats:
        if self.units == "tanh":
            log_activations = -np.logaddexp(0, 2 * distances)
        else:
            log_activations = -(np.minimum(distances / self.widths_, 1e150) ** 2) / 2
        return np.asarray(softmax(log_activations + self.log_counts_, axis=1))

    def _compute_outputs(self, X: Floats) -> Floats:
        n_units = len(self.centers_)
        return self._map_distances(lambda D: self._compute_activations(D) @ self.coef_, X, n_units)

    def _compute_logits(self, X: Floats) -> Floats:
        return self.calibration_.compute_logits(self._compute_outputs(X))
