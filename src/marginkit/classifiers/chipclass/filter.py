"""Removal of rows that disagree with their neighbors, with a threshold per class."""

from typing import Any, NamedTuple, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from marginkit.core.holdout import scatter_to_input_rows
from marginkit.core.labels import Labels, broadcast_per_class, validate_training_data
from marginkit.core.validation import check_number
from marginkit.core.wrappers import take_rows
from marginkit.graph.edges import check_graph_memory
from marginkit.graph.nodes import Nodes, merge_duplicates
from marginkit.graph.quality import Quality, measure_quality
from marginkit.graph.rule import BALL_FACTORS
from marginkit.runtime.types import Array, Bools, Floats, Ints, Table


class TrainingData(NamedTuple):
    """Validated rows, as the nodes of a graph."""

    nodes: Nodes
    node_of_row: Ints
    labels: Labels
    y: Any  # as given, with the rows of weight zero


class FilteringEstimator(BaseEstimator):
    """Base class of the estimators that filter their training rows."""

    classes_: Array
    _bytes_per_edge = 200  # peak memory per support edge

    def __init__(
        self, h: Any = 1.0, sigma: float | None = None, *, n_jobs: int | None = -1
    ) -> None:
        self.h = h
        self.sigma = sigma
        self.n_jobs = n_jobs

    def _validate_nodes(self, X: Table, y: Any, sample_weight: Any) -> TrainingData:
        if self.sigma is not None:
            check_number("sigma", self.sigma, exclusive=True)
        X, labels = validate_training_data(self, X, y, sample_weight)
        nodes, node_of_row = merge_duplicates(X, labels.y_encoded, labels.sample_weight)
        nodes = nodes._replace(rows=labels.indices[nodes.rows])
        check_graph_memory(nodes.X, BALL_FACTORS["closed"], self._bytes_per_edge, nodes.y_encoded)
        return TrainingData(nodes, node_of_row, labels, y)

    def _fit_filter(self, training: TrainingData, h: Any, quality: Quality | None = None) -> Bools:
        """Set the filter's attributes, and return a mask of the nodes that it keeps."""
        nodes, node_of_row, labels, y = training
        factors = broadcast_per_class(h, labels.classes, "h")
        quality = quality or measure_quality(nodes, self.sigma, self.n_jobs)
        keep_mask = quality.get_keep_mask(factors, nodes.y_encoded)
        self.quality_ = scatter_to_input_rows(quality.values[node_of_row], y, labels)
        self.thresholds_: Floats = factors * quality.class_means
        self.sample_indices_: Ints = labels.indices[keep_mask[node_of_row]]
        return keep_mask


class GabrielFilter(FilteringEstimator):
    """Remove the rows whose neighbors in the Gabriel graph mostly have other labels.

    A row's quality is the fraction of its neighbors with its label. It is removed when that is
    below `h` times the mean quality of its class. The best rows of a class are kept. Works as a
    sampler in imbalanced-learn's pipeline. Scale the columns first.

    Parameters
    ----------
    h : float or dict, default=1.0
        A factor for all classes, or ``{label: factor}``, with 1 for a class left out. 0 removes
        nothing.
    sigma : float, optional
        Weigh a neighbor at distance d by ``exp(-d**2 / (2 * sigma**2))``, instead of equally.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    quality_ : ndarray of shape (n_rows,)
        NaN for a row of weight zero.
    thresholds_ : ndarray of shape (n_classes,)
        The quality below which a row of each class is removed.
    sample_indices_ : ndarray of shape (n_kept,)
        The indices of the kept rows, ascending.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6], [7]], list("aabaabbb")
    >>> GabrielFilter(h=0.5).fit_resample(X, y)[1]
    ['a', 'a', 'a', 'a', 'b', 'b', 'b']
    """

    _bytes_per_edge = 0  # it only counts neighbors

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Select the rows to keep. A weight of k acts as k duplicates."""
        self._fit_filter(self._validate_nodes(X, y, sample_weight), self.h)
        return self

    def fit_resample(self, X: Table, y: Any) -> tuple[Table, Any]:
        """Return the kept rows and their labels, in the container types of the input."""
        X_kept, y_kept = take_rows(self.fit(X, y).sample_indices_, X, y)
        return X_kept, y_kept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
