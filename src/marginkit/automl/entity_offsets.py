"""Random intercepts for the levels of an entity, such as a customer.

When an entity's rows are held out together, cross-fitting learns nothing from its levels, and
the members' probabilities are those for a new entity. An offset adjusts them for a known one.
"""

import numpy as np
import pandas as pd
lazy from scipy.special import log_softmax, softmax

from marginkit.core.duplicates import get_duplicate_ids
from marginkit.core.labels import Labels
from marginkit.core.splits import assign_stratified_folds
from marginkit.runtime.types import Floats, Ints, Table
from marginkit.tables import Column, TableEncoder, find_columns, to_frame
from marginkit.tables.encoding.supervised.levels import LevelTable, hash_levels, sum_by_level

_PENALTIES = (16.0, 6.0, 2.0, 0.7, 0.25, 0.1)
_N_FOLDS, _N_ITERATIONS = 4, 8
_MAX_GROUPS_PER_LEVEL = 1.1  # on average, for the levels to count as held out whole
_MIN_ROWS_PER_LEVEL = 1.2
_MIN_LOG_LIKELIHOOD_GAIN = 5.0


def fit_entity_offsets(
    frame: pd.DataFrame, encoder: TableEncoder, labels: Labels, group_ids: Ints, proba: Floats
) -> LevelTable | None:
    """Return offsets for the column that most improves the held-out `proba`, if any does."""
    declared = [str(name) for name in encoder.kinds or ()]
    candidates = {
        column.name: frame.iloc[:, index]
        for index, column in enumerate(encoder.columns_)
        if _may_be_entity(column, frame.iloc[:, index], declared, encoder.max_levels)
        and _is_nested(frame.iloc[:, index], group_ids)
    }
    if not candidates:
        return None
    # Rows of categories alone repeat by chance. Any other duplicates are copies.
    is_categorical = all(column.kind == "category" for column in encoder.columns_ if column.used)
    row_ids = (
        np.arange(len(frame))
        if is_categorical
        else get_duplicate_ids(frame.sort_index(axis=1, key=lambda names: names.astype(str)))
    )
    folds = assign_stratified_folds(row_ids, labels.y_encoded, _N_FOLDS)
    targets = np.eye(proba.shape[1])[labels.y_encoded]
    is_scored = ~np.isnan(proba).any(axis=1)
    logits = log_softmax(np.log(np.fmax(proba, 1e-12) / labels.class_weights), axis=1)

    best, best_gain = None, _MIN_LOG_LIKELIHOOD_GAIN
    for name, values in sorted(candidates.items()):
        vocabulary, indices = np.unique(hash_levels(values).hashes, return_inverse=True)
        weights = labels.sample_weight * is_scored * values.notna().to_numpy()
        previous_gain = -np.inf
        for penalty in _PENALTIES:
            offsets = np.empty_like(logits)
            for is_test in folds == np.arange(_N_FOLDS)[:, None]:
                fitted = _fit_offsets(indices, logits, targets, weights * ~is_test, penalty)
                offsets[is_test] = fitted[indices[is_test]]
            changes = log_softmax(logits + offsets, axis=1) - logits
            if (gain := weights @ (changes * targets).sum(axis=1)) < previous_gain:
                break
            if (previous_gain := gain) > best_gain:
                offsets = _fit_offsets(indices, logits, targets, weights, penalty)
                best, best_gain = LevelTable((name,), vocabulary, offsets.astype(np.float32)), gain
    return best


def get_entity_offsets(table: LevelTable, encoder: TableEncoder, X: Table) -> Floats | float:
    """Return each row's offsets. They are 0 for a new entity, or if an id column is absent."""
    (frame, has_names), (name,) = to_frame(X), table.columns
    if has_names and hasattr(encoder, "feature_names_in_"):
        (index,) = find_columns([name], frame.columns.tolist(), required=False)
    else:
        index = [column.name for column in encoder.columns_].index(name)
    return 0.0 if index < 0 else table.get_values(hash_levels(frame.iloc[:, index]).hashes)


def _may_be_entity(column: Column, values: pd.Series, declared: list[str], max_levels: int) -> bool:
    if column.kind == "number":
        return values.dtype.kind in "iu" and values.nunique() > max_levels
    return column.is_hashed or (column.kind == "id" and column.name not in declared)


def _is_nested(values: pd.Series, group_ids: Ints) -> bool:
    """Return whether the values repeat, and do so within groups."""
    indices, levels = pd.factorize(values.astype("str") if values.dtype == object else values)
    pairs = (group_ids * len(levels) + indices)[indices >= 0]
    is_repeating = len(pairs) >= _MIN_ROWS_PER_LEVEL * len(levels)
    return is_repeating and len(pd.unique(pairs)) <= _MAX_GROUPS_PER_LEVEL * len(levels)


def _fit_offsets(
    indices: Ints, logits: Floats, targets: Floats, weights: Floats, penalty: float
) -> Floats:
    """Minimize each level's penalized log loss, by damped diagonal Newton steps."""
    offsets = np.zeros((indices.max() + 1, logits.shape[1]))
    for _ in range(_N_ITERATIONS):
        proba = softmax(logits + offsets[indices], axis=1)
        gradient = sum_by_level(indices, weights[:, None] * (proba - targets)) + penalty * offsets
        curvature = sum_by_level(indices, 2 * weights[:, None] * proba * (1 - proba)) + penalty
        offsets -= np.clip(gradient / curvature, -1, 1)
    return offsets
