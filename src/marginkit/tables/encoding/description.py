"""A summary of each column of a table: its values, and how the encoder treats it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from marginkit.core.formatting import format_count, truncate_text
from marginkit.tables.column_names import find_columns
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.encoder import TableEncoder
from marginkit.tables.encoding.supervised.supervision import encode_classes
from marginkit.tables.parsing.strings import normalize_category


class ColumnDescription(NamedTuple):
    """The summary of one column. The field names are keys of the command's JSON output."""

    name: str
    kind: str  # as in `Column`, or "target", or "refused" if the encoder raises an error
    used: bool
    use: str  # how it is encoded, or why it is not
    features: list[str]
    gaps: int  # the number of missing values
    distinct: int
    examples: list[str]


def describe_columns(
    frame: pd.DataFrame, kinds: Mapping[str, str], target: str | None = None
) -> list[ColumnDescription]:
    """Describe every column, even if some of them cannot be encoded."""
    declared_names = frame.columns[find_columns(kinds, frame.columns.tolist())]
    declared_kinds = dict(zip(declared_names, kinds.values(), strict=True))
    y = frame[target] if target else None
    fitted = _fit_columns(frame.drop(columns=[target] if target else []), y, declared_kinds)
    if target:
        fitted[target] = Column(target, "target", "the labels, as written"), []
    descriptions = []
    for name, values in frame.items():
        (column, features), present = fitted[name], values.dropna()
        uniques = (present.astype(str) if values.dtype == object else present).unique()
        examples = (normalize_category(value).removesuffix(" 00:00:00") for value in uniques[:3])
        description = ColumnDescription(
            name=name,
            kind=column.kind,
            used=column.used,
            use=_describe_encoding(column, len(features)),
            features=features,
            gaps=len(values) - len(present),
            distinct=len(uniques),
            examples=[truncate_text(example, 20) for example in examples],
        )
        descriptions.append(description)
    return descriptions


def _fit_columns(
    frame: pd.DataFrame, y: pd.Series | None, kinds: dict[str, str], is_subset: bool = False
) -> dict[str, tuple[Column, list[str]]]:
    """Return each `Column` and its feature names. On an error, bisect to find the cause."""
    # A table's only column is never an id, so a subset gets a dummy column.
    padded = frame.assign(**{"": 0.5}) if is_subset else frame
    try:
        encoder = TableEncoder({name: kinds[name] for name in kinds if name in frame})
        if encode_classes(y):
            encoder.fit(padded, y)
        else:
            encoder.fit_columns(padded)
    except ValueError as error:
        if frame.shape[1] < 2 and is_subset:
            return {name: (Column(name, "refused", str(error)), []) for name in frame}
        left, right = frame.iloc[:, : frame.shape[1] // 2], frame.iloc[:, frame.shape[1] // 2 :]
        return _fit_columns(left, y, kinds, is_subset=True) | _fit_columns(
            right, y, kinds, is_subset=True
        )
    features = defaultdict(list)
    for source, name in zip(encoder.feature_sources_, encoder.feature_names_out_, strict=True):
        features[source].append(name)
    return {c.name: (c, features[c.name] if c.used else []) for c in encoder.columns_}


def _describe_encoding(column: Column, n_features: int) -> str:
    if not column.used:
        return (
            column.reason if column.kind in ("target", "refused") else f"left out: {column.reason}"
        )
    if column.is_hashed and column.kind != "number":
        return f"its {'words' if column.kind == 'text' else 'levels'} are learned from the labels"
    parts = [
        format_count(n_features, "feature"),
        "infrequent categories merged" if column.has_infrequent else "",
        "missing values flagged" if column.has_missing else "",
        "censored values flagged" if column.is_censored else "",
        "also learned as codes" if column.is_hashed else "",
        "ordered" if column.is_ordered else "",
        "in seconds" if column.value_type == "duration" else "",
        f"in {column.unit}" if column.unit else "",
    ]
    return "; ".join(filter(None, [*parts, column.reason]))
