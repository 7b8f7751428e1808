"""Ranking rows by how likely their label is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.neighbors import NearestNeighbors

from marginkit.core.sampling import make_stratified_order
from marginkit.core.validation import check_number
from marginkit.inspection.label_model import LabelModel, fit_label_model
from marginkit.runtime.types import Floats, Ints, Table

_MAX_SEARCH_ROWS = 20_000  # above this, neighbors are searched in a sample of this size
_N_EXACT_QUERIES = 2000  # except for this many rows of highest suspicion
_MIN_FLAG_PROBABILITY = 0.5


def audit_labels(
    X: Table,
    y: Any,
    groups: Any = None,
    *,
    noise: str = "auto",
    reviewed: Any = None,
    kinds: Mapping[str, str] | None = None,
    n_neighbors: int = 5,
    n_jobs: int | None = -1,
) -> pd.DataFrame:
    """Rank rows by the probability that their label is wrong.

    Each row is predicted by a `GabrielClassifier` that has seen neither it, nor its duplicates,
    nor its group. The noise model of `estimate_noise` turns that into an error probability.

    Parameters
    ----------
    X : frame or array of shape (n_rows, n_columns)
        Raw: it goes through `TableEncoder`.
    y : array-like of shape (n_rows,)
        A row without a label gets no suspicion, and a suggested label.
    groups : array-like of shape (n_rows,), optional
    noise, reviewed : optional
        As in `estimate_noise`.
    kinds : dict, optional
        As in `TableEncoder`.
    n_neighbors : int, default=5
    n_jobs : int, default=-1

    Returns
    -------
    pandas.DataFrame
        One row for each of X, with the same index. `given` is the label, and `suggested` the most
        probable one. `error_probability` is the probability that `given` is wrong, and `flagged`
        marks the rows where it exceeds 0.5. `suspicion` is the same probability on the assumption
        that the table has label noise. `neighbors` lists the index labels of the nearest labeled
        rows, in the distance that the model learned.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> audit = audit_labels(X, y)
    >>> audit.sort_values("suspicion").iloc[-1:, :2]
       given  suggested
    7      2          0
    """
    check_number("n_neighbors", n_neighbors, 1, integer=True)
    model = fit_label_model(X, y, groups, noise, reviewed, kinds, n_jobs)
    return build_audit(model, n_neighbors, n_jobs)


def build_audit(model: LabelModel, n_neighbors: int = 5, n_jobs: int | None = -1) -> pd.DataFrame:
    """Return the result of `audit_labels` for a fitted label model."""
    given, labeled, errors = model.given, model.labeled_indices, model.errors
    suspicion, error_probability = np.full((2, len(given)), np.nan)
    suspicion[labeled], error_probability[labeled] = errors.suspicion, errors.error_probability
    flagged = error_probability > _MIN_FLAG_PROBABILITY

    suggested = model.proba.argmax(axis=1)
    is_overridden = flagged[labeled] | (model.review.y_reviewed >= 0)
    label_proba = errors.label_proba.copy()
    label_proba[flagged[labeled], model.y_encoded[flagged[labeled]]] = 0
    suggested[labeled[is_overridden]] = label_proba[is_overridden].argmax(axis=1)

    search = NearestNeighbors(algorithm="brute", n_jobs=n_jobs)
    search.set_params(n_neighbors=min(n_neighbors + 1, len(labeled)))  # a row finds itself too
    scaled = model.classifier.scale_features(model.features)
    nearest = _find_nearest_rows(search, scaled, labeled, model.y_encoded, suspicion)
    return pd.DataFrame(
        {
            "given": given.array,
            "suggested": model.classes.array.take(suggested),
            "suspicion": suspicion,
            "flagged": flagged,
            "neighbors": given.index.to_numpy(dtype=object)[nearest].tolist(),
            "error_probability": error_probability,
        },
        index=given.index,
    )


def _find_nearest_rows(
    search: NearestNeighbors, X: Floats, labeled: Ints, y_encoded: Ints, suspicion: Floats
) -> Ints:
    def find_neighbors(queries: Ints, pool: Ints) -> Ints:
        neighbors = pool[search.fit(X[pool]).kneighbors(X[queries], return_distance=False)]
        self_last = np.argsort(neighbors == queries[:, None], axis=1, kind="stable")
        return np.take_along_axis(neighbors, self_last[:, :-1], axis=1)

    sample = labeled[np.sort(make_stratified_order(y_encoded)[:_MAX_SEARCH_ROWS])]
    nearest = find_neighbors(np.arange(len(X)), sample)
    if len(labeled) > _MAX_SEARCH_ROWS:
        top_rows = np.argsort(-suspicion)[:_N_EXACT_QUERIES]
        nearest[top_rows] = find_neighbors(top_rows, labeled)
    return nearest
