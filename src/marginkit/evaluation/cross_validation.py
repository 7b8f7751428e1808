"""Out-of-fold predictions of a model that is refitted, with its preprocessing, in each fold."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from marginkit.classifiers.threshold import ThresholdClassifier
from marginkit.core.splits import Fold, TooFewRowsError, drop_overlapping_groups
from marginkit.core.wrappers import take_rows
from marginkit.metrics.scores import Predictions
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Array, Floats, Ints, Table

_MAX_PARALLEL_SIZE = 200_000  # above this X.size, folds run one at a time to save memory
_SUFFICIENT_ROWS, _SUFFICIENT_PER_CLASS = 9000, 500


def make_time_series_folds(times: Any, y: Ints, group_ids: Ints, n_folds: int) -> list[Fold]:
    """Split the rows into periods, and test each period on a model of the earlier ones.

    Rows of the same time stay together. The first period is never tested, and a period whose past
    holds only one class is not either.

    >>> days, y = np.array([3, 1, 1, 2, 2, 3]), np.array([0, 0, 1, 0, 1, 1])
    >>> [fold.test.tolist() for fold in make_time_series_folds(days, y, np.arange(6), 2)]
    [[3, 4], [0, 5]]
    """
    midranks = pd.Series(times).rank().to_numpy() - 0.5
    periods = (midranks * (n_folds + 1) / len(midranks)).astype(int)
    folds = []
    for period in np.unique(periods)[1:]:
        train, test = np.flatnonzero(periods < period), np.flatnonzero(periods == period)
        fold = drop_overlapping_groups(train, test, group_ids)
        if len(np.unique(y[fold.train])) > 1:
            folds.append(fold)
    if not folds:
        raise TooFewRowsError(
            f"None of the {n_folds} test periods has independent rows of two classes before it, "
            "so nothing can be tested forward in time. Check the time column, or split without it."
        )
    return folds


def count_required_folds(folds: Sequence[Fold], y: Array) -> int:
    """Return the number of folds after which more test rows barely narrow the intervals.

    >>> y = np.arange(30_000) % 2
    >>> count_required_folds([Fold(y[:0], rows) for rows in np.split(np.arange(30_000), 5)], y)
    2
    """
    y_encoded = pd.factorize(y)[0]
    counts = np.zeros(y_encoded.max() + 1, dtype=np.intp)
    for n_folds, fold in enumerate(folds, start=1):
        counts += np.bincount(y_encoded[fold.test], minlength=len(counts))
        if counts.sum() >= _SUFFICIENT_ROWS and counts.min() >= _SUFFICIENT_PER_CLASS:
            return n_folds
    return len(folds)


def predict_out_of_fold(
    model: ThresholdClassifier,
    X: Table,
    y: Array,
    groups: Any,
    folds: Sequence[Fold],
    description: str = "",
) -> Predictions:
    """Refit the model in each fold, and predict the test rows, fold after fold.

    Classes are in sorted order. One that a fold's training rows lack gets probability zero.
    """
    classes = pd.Index(np.unique(y))

    def predict_fold(fold: Fold) -> tuple[Ints, Floats]:
        fitted = _clone_for_classes(model, set(y[fold.train]))
        fitted.fit(*take_rows(fold.train, X, y, groups))
        fold_proba = fitted.predict_proba(*take_rows(fold.test, X))
        probabilities = np.zeros((len(fold_proba), len(classes)))
        probabilities[:, classes.get_indexer(fitted.classes_)] = fold_proba
        return classes.get_indexer(fitted.apply_threshold(fold_proba)), probabilities

    n_jobs = -1 if X.size <= _MAX_PARALLEL_SIZE else None
    with warnings.catch_warnings(action="ignore"):  # the final fit repeats relevant warnings
        results = parallel_map(predict_fold, folds, n_jobs, description)
        y_pred, probabilities = map(np.concatenate, zip(*results, strict=True))
    return Predictions(classes.get_indexer(y[get_test_indices(folds)]), y_pred, probabilities)


def get_test_indices(folds: Sequence[Fold]) -> Ints:
    """Return the rows that `predict_out_of_fold` predicts, in its order."""
    return np.concatenate([fold.test for fold in folds])


def _clone_for_classes(model: ThresholdClassifier, classes: set[Any]) -> ThresholdClassifier:
    """Return a clone whose `costs` and `positive` refer only to `classes`."""
    cloned: ThresholdClassifier = clone(model)
    if model.costs is not None:
        cloned.costs = {label: cost for label, cost in model.costs.items() if label in classes}
    if model.positive is not None and model.positive not in classes:
        cloned.set_params(positive=None, optimize="accuracy", min_recall=None, min_precision=None)
    return cloned
