"""Detection of the rows that must share a fold: near-duplicates, and the rows of one entity."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length

from marginkit.core.duplicates import get_duplicate_ids, get_first_indices
from marginkit.core.entities import MAX_LEVEL_FRACTION, RepeatingColumn, find_repeating_columns
from marginkit.core.near_duplicates import find_near_duplicates
from marginkit.core.splits import build_split_groups, join_groups
from marginkit.runtime.types import Bools, Floats, Ints, Table

_MAX_SPARSE_COLUMNS = 100


class DependentRowsWarning(UserWarning):
    """Near-duplicates or the rows of an entity were detected, and are held out together."""


class DetectedGroups(NamedTuple):
    """The dependence between the rows of a table."""

    group_ids: Ints  # for making folds: exact duplicates share an id too
    groups: Any  # for the `groups` of an estimator, which then skips its own detection
    entity_column: Any = None
    n_near_duplicates: int = 0  # rows that have one, unless they all belong to one entity
    ambiguous_columns: tuple[Any, ...] = ()  # entities or fair features, the most predictive first

    def describe(self) -> str:
        """Describe which rows were grouped, or return "" if none were."""
        subjects = []
        if self.entity_column is not None:
            subjects.append(f"rows of one {self.entity_column!r}, which tend to share a label,")
        if self.n_near_duplicates:
            subjects.append(f"{self.n_near_duplicates:,} rows that have near-duplicates")
        return f"The {' and the '.join(subjects)} are held out in groups." if subjects else ""


def detect_groups(
    X: Table,
    y: Any,
    groups: Any = None,
    *,
    exclude: Collection[Any] = (),
    unused: Collection[Any] = (),
    warn: bool = True,
) -> DetectedGroups:
    """Group the near-duplicates and entities of a raw table, unless `groups` is given.

    The columns named in `exclude` are never taken as the entity, and near-duplicates may
    differ in those named in `unused`. The result depends neither on the order of the rows nor on
    how often each one occurs.
    """
    if sparse.issparse(X):
        X = X.toarray() if groups is None and not is_wide_sparse(X) else X
    elif not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2 or _has_objects(X):
        X = pd.DataFrame(X.to_pandas() if hasattr(X, "to_pandas") else X).infer_objects()
    check_consistent_length(X, y)
    if groups is not None or sparse.issparse(X):
        group_ids = build_split_groups(X, groups)
        return DetectedGroups(group_ids, np.arange(len(group_ids)) if groups is None else groups)
    detected = _detect_dense_groups(X, pd.factorize(np.ravel(y))[0], exclude, unused)
    if warn and (description := detected.describe()):
        warnings.warn(
            f"{description} To undo that, pass groups=range(len(y)).",
            DependentRowsWarning,
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
    return detected


def is_wide_sparse(X: Table) -> bool:
    """Return whether `X` is too wide to densify, so that only exact duplicates are detected."""
    return bool(sparse.issparse(X) and X.shape[1] > _MAX_SPARSE_COLUMNS)


def _has_objects(X: Table) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind not in "biuf"


def _detect_dense_groups(
    X: Table, y_encoded: Ints, exclude: Collection[Any], unused: Collection[Any]
) -> DetectedGroups:
    values, is_nominal, is_comparable = _convert_to_numbers(X)
    names = X.columns.tolist() if isinstance(X, pd.DataFrame) else range(values.shape[1])
    duplicate_ids = get_duplicate_ids(values)
    distinct = get_first_indices(duplicate_ids)
    values = values.T.take(distinct, axis=1).T  # column-major, as the tests below read it
    labels = _select_labels(duplicate_ids, y_encoded)

    features = values.T[is_comparable & [name not in unused for name in names]].T
    if (is_missing := np.isnan(features)).any():  # one step below each column's minimum
        np.copyto(features, np.nextafter(np.fmin.reduce(features), -np.inf), where=is_missing)
        np.nan_to_num(features, copy=False)
    near_ids = find_near_duplicates(features, labels)
    near_ids = np.unique(near_ids, return_inverse=True)[1]
    has_near_duplicate = np.bincount(near_ids)[near_ids] > 1

    candidates = np.flatnonzero([name not in exclude for name in names])
    columns = [
        column
        for column in find_repeating_columns(values, is_nominal, labels, candidates)
        # Near-duplicates repeat their measurements, which makes no entity of a measurement.
        if not (column.is_decimal and (has_near_duplicate.any() or not column.is_entity))
    ]

    def get_priority(column: RepeatingColumn) -> tuple[bool, float, int, str]:
        name, n_levels = str(names[column.column_index]), int(column.level_ids.max())
        return column.is_decimal, -round(column.agreement, 1), n_levels, name

    columns.sort(key=get_priority)
    ids: Ints = near_ids
    if entity := next((column for column in columns if column.is_entity), None):
        entity_ids = join_groups(np.arange(len(ids)), entity.level_ids)
        ids = join_groups(near_ids, entity.level_ids)
        # Near-duplicates may lie within the entities, or chain them into one large group.
        if ids.max() == entity_ids.max() or np.bincount(ids).max() > MAX_LEVEL_FRACTION * len(ids):
            ids, has_near_duplicate[:] = entity_ids, False
    group_ids = np.unique(ids, return_inverse=True)[1][duplicate_ids]
    return DetectedGroups(
        group_ids,
        group_ids if group_ids.max() + 1 < len(distinct) else np.arange(len(group_ids)),
        names[entity.column_index] if entity else None,
        int(has_near_duplicate[duplicate_ids].sum()),
        tuple(names[column.column_index] for column in columns if column is not entity),
    )


def _convert_to_numbers(X: Table) -> tuple[Floats, Bools, Bools]:
    """Return the values with NaN for missing, and which columns are nominal and comparable.

    Timestamps and unique strings are not comparable: copies of a row are expected to differ there.
    """
    n_rows, n_columns = X.shape
    is_nominal, is_comparable = np.zeros(n_columns, dtype=bool), np.ones(n_columns, dtype=bool)
    if isinstance(X, np.ndarray):
        return np.where(np.isfinite(X), X.astype(np.float64), np.nan), is_nominal, is_comparable
    values = np.empty((n_rows, n_columns), order="F")
    for index, (_, column) in enumerate(X.items()):
        kind = column.dtype.kind
        # Integers beyond 2**53 are ids, which float64 would merge.
        if kind in "bf" or (kind in "iu" and not (column.abs() > 2**53).any()):
            values[:, index] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        sortable = column.astype("str") if kind == "O" else column
        codes, levels = pd.factorize(sortable, sort=True)
        values[:, index] = np.where(codes < 0, np.nan, codes)
        is_nominal[index] = kind not in "mM"
        is_comparable[index] = kind != "M" and len(levels) < n_rows
    values[np.isinf(values)] = np.nan
    return values, is_nominal, is_comparable


def _select_labels(duplicate_ids: Ints, y_encoded: Ints) -> Ints:
    """Return a label per distinct row. Of conflicting labels, it is the one on fewer rows."""
    n_classes = y_encoded.max() + 1
    rows, labels = np.divmod(np.unique(duplicate_ids * n_classes + y_encoded), n_classes)
    order = np.lexsort((np.bincount(labels, np.sqrt(rows))[labels], rows))
    return labels[order][get_first_indices(rows[order])]
