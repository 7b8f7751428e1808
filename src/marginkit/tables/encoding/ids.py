"""Detecting identifiers and free text. An ambiguous column stays a feature."""

import re

import numpy as np

from marginkit.runtime.types import Array, Floats

_ENTITIES = (
    "account|application|applicant|case|client|cust|customer|employee|emp|invoice|item|line|loan"
    "|member|obs|observation|order|participant|passenger|patient|person|policy|product|record"
    "|respondent|row|sample|serial|session|student|subject|ticket|transaction|user"
)
_ID_NAME = re.compile(
    rf"(.* )?(({_ENTITIES})?id|uuid|guid|identifier)( (no|nr|num|number|code))?|id .*"
)
_POSSIBLE_ID_NAME = re.compile(
    rf"(({_ENTITIES}|s|sl|sr) ?)?((code|index|idx|key|no|nr|num|number|ref|#) ?)+"
    rf"|{_ENTITIES}|unnamed \d+"
)
_TIME_WORDS = frozenset(["age", "year", "years", "month", "months", "week", "weeks", "day", "days"])
_MIN_DISTINCT_FRACTION = 0.9
_MAX_GROUP_IDS = 30  # a `region_id` with this few values identifies groups, not rows
_MIN_COUNTER_ROWS = 50


def detect_numeric_id(name: str, sorted_values: Floats, n_distinct: int) -> str:
    """Return the reason why a column of integers is an id, or "" if it is not one."""
    n_rows = len(sorted_values)
    is_unnamed_first = name == "column_1"  # as `read_table` names it
    if reason := _detect_id_by_name(name, n_distinct, n_rows):
        return reason
    # Measurements in so narrow a range would almost surely repeat.
    is_counter = n_distinct == n_rows and sorted_values[-1] - sorted_values[0] < 2 * n_rows
    is_counter = is_counter and not _is_measurement_range(name, sorted_values)
    if is_counter and (n_rows >= _MIN_COUNTER_ROWS or (is_unnamed_first and n_rows > 20)):
        return "it is a row counter"
    if is_unnamed_first and n_distinct >= max(_MIN_DISTINCT_FRACTION * n_rows, _MIN_COUNTER_ROWS):
        is_rounded = np.mean(sorted_values % 10 == 0) > 0.5
        if sorted_values[0] > 0 and sorted_values[n_rows // 10] >= 100_000 and not is_rounded:
            return "it is an unnamed first column of large, mostly distinct integers"
    return ""


def _is_measurement_range(name: str, sorted_values: Floats) -> bool:
    """Return whether consecutive integers are years, ages or the like, and not row numbers."""
    first, last = sorted_values[0], sorted_values[-1]
    is_small_offset = 1 + len(sorted_values) / 10 < first < 100  # counters start at 0, 1 or 100
    is_year = 1700 <= first <= last <= 2100
    has_name = not _TIME_WORDS.isdisjoint(_split_name(name))
    return bool(first < 0 or is_small_offset or is_year or has_name)


def _split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def detect_text_id(
    name: str, strings: list[str], counts: Array, *, by_name: bool
) -> tuple[str, str] | None:
    """Return "id" or "text" and the reason, or None, given a column's distinct `strings`."""
    n_distinct, n_rows = len(strings), int(counts.sum())
    if by_name:
        reason = _detect_id_by_name(name, n_distinct, n_rows)
        has_decimals = reason and any(re.fullmatch(r"-?\d*[.,]\d+", string) for string in strings)
        return ("id", reason) if reason and not has_decimals else None
    if n_distinct < 10 or n_distinct < n_rows / 2:
        return None
    mean_spaces = sum(string.count(" ") for string in strings) / n_distinct
    is_distinct = n_distinct >= _MIN_DISTINCT_FRACTION * n_rows
    if mean_spaces >= 3 or (mean_spaces >= 0.5 and is_distinct):
        return "text", f"it is free text, with {n_distinct:,} distinct values in {n_rows:,} rows"
    reason = f"it has {n_distinct:,} distinct values in {n_rows:,} rows"
    return ("id", reason) if is_distinct else None


def has_significant_zeros(strings: list[str]) -> bool:
    """Return whether leading zeros carry meaning. Ages and months are often padded to two digits.

    >>> [has_significant_zeros(pair) for pair in (["02134", "10001"], ["07", "7"], ["07", "34"])]
    [True, True, False]
    """
    padded = {string for string in strings if string.startswith("0") and string[1:].isdigit()}
    if not padded or any(re.search(r"\d[.,]\d", string) for string in strings):
        return False
    return max(map(len, padded)) > 2 or not {string[1:] for string in padded}.isdisjoint(strings)


def _detect_id_by_name(name: str, n_distinct: int, n_rows: int) -> str:
    is_distinct = n_distinct >= max(_MIN_DISTINCT_FRACTION * n_rows, 3)
    if is_distinct or n_distinct > _MAX_GROUP_IDS:
        tokens = " ".join(_split_name(name))
        if _ID_NAME.fullmatch(tokens) or (is_distinct and _POSSIBLE_ID_NAME.fullmatch(tokens)):
            return f"it is named like an id, with {n_distinct:,} distinct values in {n_rows:,} rows"
    return ""
