"""Inferring a column's type from its dtype, its strings and its numeric statistics."""

import re
from typing import Any

import numpy as np
import pandas as pd

from marginkit.runtime.types import Floats
from marginkit.tables.encoding.categories import fit_categories
from marginkit.tables.encoding.column_types import Column, count_strings, infer_string_column
from marginkit.tables.encoding.conversion import fit_date_column, stack_numeric_inputs
from marginkit.tables.encoding.ids import detect_numeric_id
from marginkit.tables.encoding.layout import FeatureLayout, assign_features, find_first_inputs
from marginkit.tables.encoding.scaling import InputStatistics, compute_statistics
from marginkit.tables.encoding.supervised.roles import assign_hashed_kind

_DATE_NAME = re.compile(r"(?<![a-z])date|Date|DATE")


def infer_columns(
    frame: pd.DataFrame,
    names: list[str],
    declared: dict[int, str],
    min_count: int,
    max_levels: int,
    *,
    has_names: bool,
    is_supervised: bool,
) -> tuple[list[Column], FeatureLayout]:
    """Return each column's type, and the layout of the features. `declared` has kinds by index."""
    dtypes = frame.dtypes.tolist()
    columns = [
        _infer_type_from_dtype(name, dtypes[index], declared.get(index))
        or _infer_type_from_strings(
            name,
            frame.iloc[:, index],
            declared.get(index),
            min_count,
            max_levels,
            is_supervised=is_supervised,
        )
        for index, name in enumerate(names)
    ]
    for index, column in enumerate(columns):
        if column.kind == "date":
            columns[index] = fit_date_column(column, frame.iloc[:, index])
    inputs, source_indices = stack_numeric_inputs(frame, dict(enumerate(columns)))
    statistics = compute_statistics(inputs)
    detect_ids = has_names and sum(column.used for column in columns) > 1
    for index, input_index in find_first_inputs(source_indices).items():
        may_be_id = detect_ids and index not in declared
        columns[index] = _refine_type_from_values(
            columns[index], dtypes[index], statistics, input_index, may_be_id=may_be_id
        )
    return columns, assign_features(columns, statistics, source_indices)


def _infer_type_from_strings(
    name: str,
    values: pd.Series,
    kind: str | None,
    min_count: int,
    max_levels: int,
    *,
    is_supervised: bool,
) -> Column:
    """Return the column with its categories. Only a supervised fit uses hashed columns."""
    counts = count_strings(values)
    if kind == "text":
        column = Column(name, kind, "text needs labels to be learned from")
    else:
        column = infer_string_column(name, values, counts, kind, min_count)
    if column.kind == "category":
        column = fit_categories(column, values, counts, min_count, max_levels)
        if column.used and not (kind or column.categories or column.has_missing):
            column = Column(name, "text", "none of its values is frequent enough to learn from")
    return assign_hashed_kind(column, counts, kind, max_levels) if is_supervised else column


def _infer_type_from_dtype(name: str, dtype: Any, kind: str | None) -> Column | None:
    """Return the column if its dtype and its declared `kind` decide its type, or else None."""
    if kind == "id":
        return Column(name, kind, "it was declared so")
    if (dtype.kind in "iufm" and not kind) or (dtype.kind in "iufmb" and kind == "number"):
        return Column(name, "number", value_type="duration" if dtype.kind == "m" else "real")
    return Column(name, "date") if dtype.kind == "M" and kind in (None, "date") else None


def _refine_type_from_values(
    column: Column, dtype: Any, statistics: InputStatistics, index: int, *, may_be_id: bool
) -> Column:
    """Drop a numeric or date column if its input `index` is empty, constant or an id."""
    values = statistics.sorted_values[index, : statistics.n_present[index]]
    n_distinct, is_number = int(statistics.n_distinct[index]), column.kind == "number"
    has_missing = len(values) < statistics.sorted_values.shape[1]
    if not len(values):
        return Column(column.name, "empty", "it has no values")
    may_be_id = may_be_id and column.value_type == "real" and not column.is_censored
    if may_be_id and dtype.kind in "iuO" and _exceeds_float_precision(values):
        return Column(column.name, "id", "its integers have too many digits to be measurements")
    if n_distinct == 1 and not (has_missing or column.is_censored):
        return Column(column.name, "constant", "it has one value only")
    may_be_id = may_be_id and statistics.is_integer[index]
    if may_be_id and (reason := detect_numeric_id(column.name, values, n_distinct)):
        return Column(column.name, "id", reason)
    if is_number and 20_000 < values[0] < values[-1] < 60_000 and _DATE_NAME.search(column.name):
        column = column._replace(reason="if these are spreadsheet dates, format them as dates")
    if n_distinct == 2 and column.value_type == "real" and (values[0], values[-1]) == (0, 1):
        column = column._replace(value_type="boolean")
    return column._replace(has_missing=True) if has_missing else column


def _exceeds_float_precision(sorted_values: Floats) -> bool:
    """Return whether most values are too large for float64 to represent every integer."""
    start, stop = np.searchsorted(sorted_values, [-(2.0**53), 2.0**53])
    return bool(stop - start < len(sorted_values) / 2)
