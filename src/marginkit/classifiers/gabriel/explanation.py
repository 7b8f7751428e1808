"""Feature contributions and nearest training rows for each prediction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marginkit.classifiers.gabriel.distances import compute_distances
from marginkit.runtime.types import Array, Floats, Ints


class Explanation(NamedTuple):
    """The evidence for and against each row's label.

    Attributes
    ----------
    prediction : ndarray of shape (n_queries,)
    contributions : ndarray of shape (n_queries, n_features)
        The decrease in that label's log-odds when the column is set to its reference value (the
        median, or a binary column's mean): positive for the label, negative against it.
    rows_for, rows_against : ndarray of shape (n_queries, n_rows)
        The nearest example rows in the learned distance, among those with the label and those
        without. Sorted by increasing distance, padded with -1.
    """

    prediction: Array
    contributions: Floats
    rows_for: Ints
    rows_against: Ints


class ExampleRows(NamedTuple):
    """Labeled rows that an explanation can cite."""

    features: Floats  # in the learned feature space
    class_indices: Ints
    row_indices: Ints


def compute_ablation_scores(
    compute_scores: Callable[[Floats], Floats], X: Floats, reference_values: Floats
) -> Floats:
    """Score with each column in turn set to its reference value, and last with none changed."""
    scores = compute_scores(X)[:, None].repeat(X.shape[1] + 1, axis=1)
    for column, value in enumerate(reference_values):
        if (rows := X[:, column] != value).any():
            changed = X[rows]
            changed[:, column] = value
            scores[rows, column] = compute_scores(changed)
    return scores


def find_nearest_examples(
    examples: ExampleRows, queries: Floats, class_indices: Ints, n_rows: int
) -> Ints:
    """Return the row indices of the nearest examples in each query's class, then outside it."""
    nearest = np.full((2, len(queries), n_rows), -1)
    if len(examples.features) and n_rows:
        distances = compute_distances(queries, examples.features, power=1)
        in_class = examples.class_indices == class_indices[:, None]
        query_indices = np.arange(len(queries))
        for out, is_eligible in zip(nearest, (in_class, ~in_class), strict=True):
            remaining = np.where(is_eligible, distances, np.inf)
            for rank in range(min(n_rows, len(examples.features))):
                best = query_indices, remaining.argmin(axis=1)
                out[:, rank] = np.where(remaining[best] < np.inf, examples.row_indices[best[1]], -1)
                remaining[best] = np.inf
    return nearest
