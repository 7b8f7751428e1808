"""Chipclass: each support edge of the filtered graph votes for the class of its nearer endpoint."""

import warnings
from typing import Any, Self

import numpy as np

from marginkit.classifiers.chipclass.filter import FilteringEstimator, TrainingData
from marginkit.core.base import LogitClassifier
from marginkit.core.validation import check_choice
from marginkit.graph.edges import compute_edge_lengths
from marginkit.graph.support import find_support_edges
from marginkit.graph.vote import build_support_edges, predict_logits
from marginkit.runtime.types import Bools, Floats, Table


class NoVoteWarning(UserWarning):
    """Every support edge has length zero, so the model ignores its input."""


class BaseChipClassifier(LogitClassifier, FilteringEstimator):
    """The fitted form of Chipclass, with fixed or tuned thresholds."""

    gating = "tanh"

    def _fit_support_edges(self, training: TrainingData, keep_mask: Bools) -> None:
        """Rebuild the graph on the filtered nodes, and store its support edges."""
        nodes = training.nodes.take(keep_mask)
        edges = find_support_edges(nodes, self.n_jobs)
        self.support_edges_ = np.sort(nodes.rows[edges], axis=1)
        lengths, weights = compute_edge_lengths(nodes.X, *edges.T), nodes.counts[edges].prod(axis=1)
        self.margin_ = float(np.average(lengths, weights=weights)) / 2
        self.voting_edges_ = build_support_edges(nodes, edges, training.nodes.extent)
        self.class_counts_ = np.bincount(nodes.y_encoded, nodes.counts)
        if not len(self.voting_edges_.edges):
            message = (
                "No support edge has a nonzero length: the classes are adjacent only at duplicate "
                "rows, so the model predicts the class priors. Add columns that separate them."
            )
            warnings.warn(message, NoVoteWarning, stacklevel=3)

    def _compute_logits(self, X: Floats) -> Floats:
        if not len(self.voting_edges_.edges):
            return np.tile(np.log(self.class_counts_), (len(X), 1))
        return predict_logits(self.voting_edges_, X, len(self.classes_), self.gating, self.n_jobs)


class ChipClassifier(BaseChipClassifier):
    """The Gabriel-graph large-margin classifier, with a noise threshold per class.

    `GabrielFilter` removes noisy rows and the graph is rebuilt. Each edge between two classes then
    votes for the class of its nearer endpoint, weighted by the distance to its midpoint. A class's
    probability is its fraction of the vote. Distances are Euclidean: scale the columns first.

    Parameters
    ----------
    h : float or dict, default=1.0
        The filter's factor for all classes, or ``{label: factor}``. 0 removes nothing. Raising a
        class's factor moves the boundary towards that class.
    sigma : float, optional
        The width of the Gaussian that weighs neighbors in the filter. They count equally without.
    gating : {"tanh", "exp"}, default="tanh"
        An edge whose midpoint is at distance d weighs ``1 - tanh(d)``, or ``exp(max(d)**2 / d)``.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    support_edges_ : ndarray of shape (n_edges, 2)
        Pairs of training row indices. Duplicate rows are represented by the first.
    margin_ : float
        Half the mean length of a support edge.
    quality_, thresholds_, sample_indices_ : ndarray
        As in `GabrielFilter`.

    Examples
    --------
    >>> model = ChipClassifier().fit([[0], [1], [2], [6], [7], [8]], list("aaabbb"))
    >>> model.support_edges_.tolist(), model.margin_
    ([[1, 4]], 3.0)
    >>> model.predict([[3], [5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        h: Any = 1.0,
        sigma: float | None = None,
        gating: str = "tanh",
        *,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(h, sigma, n_jobs=n_jobs)
        self.gating = gating

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Filter the rows and find the support edges. A weight of k acts as k duplicates."""
        check_choice("gating", self.gating, ("tanh", "exp"))
        training = self._validate_nodes(X, y, sample_weight)
        self._fit_support_edges(training, self._fit_filter(training, self.h))
        return self
