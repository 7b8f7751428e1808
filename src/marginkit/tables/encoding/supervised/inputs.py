"""The inputs of the supervised features, read from a frame: group ids and hashed levels."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from marginkit.core.dependence import detect_groups
from marginkit.core.splits import build_split_groups
from marginkit.runtime.types import Ints
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.conversion import stack_numeric_inputs
from marginkit.tables.encoding.supervised.levels import Levels, hash_levels


def build_group_ids(
    frame: pd.DataFrame,
    columns: list[Column],
    y_encoded: Ints,
    groups: Any,
    declared: Collection[Any],
) -> Ints:
    """Return ids that duplicates and groups share, whatever the order of the columns."""
    if groups is None:
        groups = detect_groups(frame, y_encoded, exclude=declared, warn=False).groups
    used = sorted((column.name, index) for index, column in enumerate(columns) if column.used)
    return build_split_groups(frame.iloc[:, [index for _, index in used]], groups)


def hash_columns(
    frame: pd.DataFrame, columns: dict[int, Column], other_names: Collection[str] = ()
) -> dict[str, Levels]:
    """Return the levels of the hashed `columns` and of `other_names`. Numbers are parsed first."""
    levels = {}
    for index, column in columns.items():
        if column.is_hashed and column.kind == "number":
            levels[column.name] = hash_levels(
                pd.Series(stack_numeric_inputs(frame, {index: column})[0][0])
            )
        elif column.is_hashed or column.name in other_names:
            levels[column.name] = hash_levels(frame.iloc[:, index])
    return levels
