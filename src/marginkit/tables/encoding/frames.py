"""Converting any table to a frame, and finding a fitted encoder's columns in it."""

from collections.abc import Mapping

import pandas as pd
from sklearn.utils import check_array

from marginkit.runtime.types import Table
from marginkit.tables.column_names import find_columns
from marginkit.tables.encoding.column_types import Column


def to_frame(X: Table) -> tuple[pd.DataFrame, bool]:
    """Return any dense table as a pandas frame, and whether it has column names."""
    if isinstance(X, dict) and not hasattr(X, "tocsr"):  # a sparse DOK matrix is a dict too
        X = pd.DataFrame(X if any(map(pd.api.types.is_list_like, X.values())) else [X])
    elif isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(list(X))
    elif not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas") and hasattr(X, "schema"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X, not X.columns.equals(pd.RangeIndex(X.shape[1]))
    array = check_array(X, dtype=None, ensure_all_finite=False, estimator="TableEncoder")
    frame = pd.DataFrame(array, copy=False)
    return (frame.infer_objects() if array.dtype == object else frame), False


def match_columns(
    X: Table, columns: list[Column], *, fitted_with_names: bool
) -> tuple[pd.DataFrame, dict[int, Column]]:
    """Return `X` as a frame, and the used `columns` by their index in it."""
    frame, has_names = to_frame(X)
    used = {index: column for index, column in enumerate(columns) if column.used}
    names = None
    if fitted_with_names:
        # If integers were the names at fit, a frame's default labels 0, 1, ... are names too.
        is_labeled = isinstance(X, pd.DataFrame | dict)
        if has_names or (is_labeled and any(column.name.isdigit() for column in columns)):
            names = [column.name for column in used.values()]
    elif has_names and any(column.value_type for column in columns):
        labels = [str(label) for label in frame.columns.tolist()]
        for prefix in ("", "x"):
            if {f"{prefix}{index}" for index in range(len(columns))} <= set(labels):
                names = [f"{prefix}{index}" for index in used]
    if names is not None:
        indices = find_columns(names, frame.columns.tolist())
        return frame, dict(zip(indices, used.values(), strict=True))
    if frame.shape[1] != len(columns):
        raise ValueError(
            f"X has {frame.shape[1]} features, but TableEncoder is expecting "
            f"{len(columns)} features as input."
        )
    return frame, used
