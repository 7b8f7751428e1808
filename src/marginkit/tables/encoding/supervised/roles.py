"""Deciding which columns are learned from the labels, and as what."""

from collections import Counter
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.supervised.levels import (
    fit_level_table,
    hash_levels,
    measure_code_effect,
)
from marginkit.tables.encoding.supervised.linear import ColumnRoles
from marginkit.tables.encoding.supervised.supervision import Supervision
from marginkit.tables.encoding.supervised.words import UNSPACED_SCRIPTS, split_words

_MAX_NUMERIC_COLUMNS = 200  # the integers of a wider table are measurements, such as pixels
_MAX_CODE_DISTINCT_FRACTION = 0.6
_MIN_CODE_Z_SCORE = 4.5
_MAX_INFREQUENT_FRACTION = 0.02  # of the rows, for the indicators to represent the whole column
_TEXT_LIMITS = ((2, 0.3), (8, 0.05))  # pairs of minimum words per value and distinct fraction
_MAX_SAMPLE_STRINGS = 200


def assign_hashed_kind(
    column: Column, counts: Counter[str], declared_kind: str | None, max_levels: int
) -> Column:
    """Return a string column as hashed text or a hashed category, if it is either.

    `column` is its encoding without labels, and `counts` its `count_strings`.
    """
    n_present = counts.total() - counts[""]
    n_distinct = len(counts) - ("" in counts)
    if not n_present or column.is_ordered or column.kind not in ("category", "text", "id"):
        return column
    if n_distinct <= max_levels and declared_kind != "text":
        return column
    n_infrequent = n_present - sum(counts[category] for category in column.categories)
    if n_infrequent <= _MAX_INFREQUENT_FRACTION * n_present:
        return column
    text = Column(
        column.name, "text", has_infrequent=True, has_missing=counts[""] > 0, is_hashed=True
    )
    if declared_kind:
        return text._replace(kind=declared_kind)
    strings = sorted(counts.keys() - {""})
    sample = strings[:: len(strings) // _MAX_SAMPLE_STRINGS + 1]
    if column.kind == "id":
        is_unspaced = pc.match_substring_regex(pa.array(sample), f"[{UNSPACED_SCRIPTS}]{{4}}")
        return text if np.mean(np.asarray(is_unspaced)) > 0.5 else column
    n_words, distinct_fraction = _count_words(sample) / len(sample), n_distinct / n_present
    is_text = any(
        n_words >= words and distinct_fraction >= fraction for words, fraction in _TEXT_LIMITS
    )
    return text if is_text else text._replace(kind="category")


def find_code_candidates(frame: pd.DataFrame, columns: list[Column], max_levels: int) -> list[int]:
    """Return the indices of the columns of many repeating integers, which may be codes."""
    indices = [
        index
        for index, (column, dtype) in enumerate(zip(columns, frame.dtypes, strict=True))
        if column.kind == "number" and dtype.kind in "iuf"
    ]
    if len(indices) > _MAX_NUMERIC_COLUMNS or not indices:
        return []
    values = np.sort(frame.iloc[:, indices].to_numpy(float, na_value=np.nan).T)
    n_distinct = (values[:, 1:] > values[:, :-1]).sum(axis=1) + 1
    is_repeating = (n_distinct > max_levels) & (
        n_distinct <= len(frame) * _MAX_CODE_DISTINCT_FRACTION
    )
    is_candidate = is_repeating & ~(np.floor(values) < values).any(axis=1)
    return list(compress(indices, is_candidate))


def find_repeating_ids(frame: pd.DataFrame, columns: list[Column]) -> list[int]:
    """Return the indices of the ids, such as `product_id`, that may be categories."""
    max_distinct = len(frame) * _MAX_CODE_DISTINCT_FRACTION
    ids = (index for index, column in enumerate(columns) if column.kind == "id")
    return [index for index in ids if _count_distinct(frame.iloc[:, index]) <= max_distinct]


def detect_codes(column: Column, values: pd.Series, supervision: Supervision) -> Column:
    """Hash a column of integers or ids, if its values predict held-out rows as categories do."""
    if column.kind == "id":
        means = fit_level_table((), hash_levels(values).hashes, supervision)[1][:, 1:]
        if supervision.compute_z_score(means) < _MIN_CODE_Z_SCORE:
            return column
        return Column(
            column.name, "category", has_infrequent=True, has_missing=values.hasnans, is_hashed=True
        )
    z_score = measure_code_effect(values.to_numpy(float, na_value=np.nan), supervision)
    return column._replace(is_hashed=z_score >= _MIN_CODE_Z_SCORE)


def assign_roles(columns: list[Column]) -> ColumnRoles:
    """Group the columns by role, in an order that does not depend on the table's."""
    columns = sorted(columns, key=lambda column: column.name)
    return ColumnRoles(
        texts=[c.name for c in columns if c.is_hashed and c.kind == "text"],
        categories=[c.name for c in columns if c.is_hashed and c.kind != "text"],
        context=[c.name for c in columns if c.has_indicators],
    )


def _count_distinct(values: pd.Series) -> int:
    """Count the distinct values that are not missing. They may be unhashable, as lists are."""
    return int((values.astype("str") if values.dtype == object else values).nunique())


def _count_words(strings: list[str]) -> int:
    """Count words, but a code such as `AB-12` as one."""
    is_code = pd.Series(strings, dtype="str").str.fullmatch(r"[!-~]+").to_numpy()
    phrases = [string for string, code in zip(strings, is_code, strict=True) if not code]
    return int(is_code.sum()) + len(split_words(phrases).word_indices)
