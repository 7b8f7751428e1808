"""Folds over the rows of positive weight, for estimators that cross-validate during `fit`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length

from marginkit.core.base import logits_to_proba
from marginkit.core.dependence import detect_groups, is_wide_sparse
from marginkit.core.labels import Labels
from marginkit.core.splits import (
    FewerFoldsWarning,
    Fold,
    TooFewRowsError,
    drop_overlapping_groups,
    encode_groups,
    make_folds,
    make_stratified_folds,
)
from marginkit.runtime.types import Array, Floats, Ints, Table


def select_weighted_groups(groups: Any, y: Any, labels: Labels) -> Array | None:
    """Return the groups of the rows of positive weight."""
    if groups is None:
        return None
    check_consistent_length(groups, y)
    group_ids = encode_groups(groups)[labels.indices]
    return np.where(group_ids < 0, np.nan, group_ids)


def resolve_groups(X: Table, y: Any, labels: Labels, groups: Any) -> Array | None:
    """Return the given or detected groups of `X`, the rows of positive weight, or None."""
    if groups is None and is_wide_sparse(X):
        return None
    if groups is None:
        groups = detect_groups(X, labels.y_encoded).groups
    else:
        groups = select_weighted_groups(groups, y, labels)
    return None if pd.Index(groups).dropna().is_unique else np.asarray(groups)


def make_internal_folds(group_ids: Ints, y_encoded: Ints, n_folds: int, seed: int) -> list[Fold]:
    """Return stratified folds without warnings, or an empty list if there are too few rows.

    Every training set holds every class, so a class that falls entirely in one fold is not tested.
    """
    try:
        folds = make_stratified_folds(group_ids, y_encoded, n_folds, seed, quiet=True)
    except TooFewRowsError:
        return []
    class_counts = np.bincount(y_encoded)
    for fold_index, (train, test) in enumerate(folds):
        is_class_emptied = np.bincount(y_encoded[test], minlength=len(class_counts)) == class_counts
        if is_class_emptied.any():
            move_to_train = np.isin(group_ids[test], group_ids[is_class_emptied[y_encoded]])
            folds[fold_index] = Fold(np.union1d(train, test[move_to_train]), test[~move_to_train])
    return folds


def average_held_out_proba(logits: Floats, rows: Ints, n_rows: int) -> Floats:
    """Return each row's mean held-out probabilities, or NaN if it is not in `rows`."""
    totals = np.column_stack([np.bincount(rows, p, n_rows) for p in logits_to_proba(logits).T])
    counts = np.bincount(rows, minlength=n_rows)
    return np.asarray(totals / np.where(counts, counts, np.nan)[:, None])


def make_cv_folds(X: Table, y: Any, labels: Labels, cv: Any, groups: Any, seed: int) -> list[Fold]:
    """Apply `cv` to the input rows, and return indices into the rows of positive weight."""
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    if isinstance(cv, int | np.integer):
        X = X[labels.indices]
        groups = resolve_groups(X, y, labels, groups)
        try:
            return make_folds(X, labels.classes[labels.y_encoded], cv, groups, seed)
        except TooFewRowsError as error:
            message = f"{error} Nothing was held out, so the probabilities are overconfident."
            warnings.warn(message, FewerFoldsWarning, stacklevel=3)
            return []
    new_indices = np.full(X.shape[0], -1)
    new_indices[labels.indices] = np.arange(len(labels.indices))
    splits = ([new_indices[rows] for rows in fold] for fold in make_folds(X, y, cv, groups, seed))
    folds = [Fold(train[train >= 0], test[test >= 0]) for train, test in splits]
    if groups is None:
        group_ids = detect_groups(X[labels.indices], labels.y_encoded).group_ids
        folds = [drop_overlapping_groups(*fold, group_ids) for fold in folds]
    return folds


def warn_no_fold_scored(scoring: Any, stacklevel: int) -> None:
    """Warn that `scoring` was undefined on every fold of a search."""
    message = (
        f"No fold could be scored by {scoring!r}, so nothing was tuned. Use folds that test two "
        "classes or more."
    )
    warnings.warn(message, FewerFoldsWarning, stacklevel=stacklevel + 1)


def scatter_to_input_rows(values: Floats, y: Any, labels: Labels) -> Floats:
    """Scatter `values` to the input rows at `labels.indices`, with NaN for the other rows."""
    scattered = np.full((len(np.asarray(y)), *values.shape[1:]), np.nan)
    scattered[labels.indices] = values
    return scattered
