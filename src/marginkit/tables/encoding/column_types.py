"""Inferring the type of a string column."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from marginkit.core.formatting import truncate_text
from marginkit.runtime.types import Ints
from marginkit.tables.encoding.ids import detect_text_id, has_significant_zeros
from marginkit.tables.encoding.quantities import (
    BOOLEAN_DIGITS,
    infer_clock_notation,
    looks_like_duration,
    parse_durations,
    strip_censoring,
)
from marginkit.tables.parsing.dates import looks_like_date, parse_dates
from marginkit.tables.parsing.numbers import find_common_unit, parse_numbers
from marginkit.tables.parsing.strings import (
    NA_TOKENS,
    ParseResult,
    factorize_strings,
    make_invalid_value_error,
)

USED_KINDS = ("number", "category", "date")
KINDS = (*USED_KINDS, "id", "text")
_MIN_VALID_FRACTION = 0.9  # of numbers or dates in a column, for its other values to be errors
_MAX_RATING_LEVELS = 10  # a rating scale, such as 1, 2, 3+, may mix numbers and text
_STARTS_LIKE_NUMBER = re.compile(r"\W*\d|PT\d|P\d+D")


class Column(NamedTuple):
    """How one input column is encoded."""

    name: str
    kind: str  # one of KINDS, "constant" or "empty"
    reason: str = ""  # why it is dropped, or has an unexpected type
    categories: tuple[str, ...] = ()  # those that have their own indicator
    has_infrequent: bool = False  # whether infrequent categories share an indicator
    has_missing: bool = False
    unit: str = ""  # the suffix of each number, such as "kg"
    notation: str | None = None  # the decimal separator, date order or clock fields of its strings
    # What inference data must hold; "" is not checked. A number is "real", "boolean" or "duration";
    # a date "aware" or "naive"; a category "boolean", "code", "text" or "mixed".
    value_type: str = ""
    is_censored: bool = False  # whether it has values such as <0.5
    is_ordered: bool = False  # whether `categories` are ranked, and encoded as one feature
    last_year: int | None = None  # the end of the century of two-digit years, as in `parse_dates`
    is_hashed: bool = False  # whether features are learned from its hashed levels or words

    @property
    def used(self) -> bool:
        """Whether the column produces any feature."""
        return self.kind in USED_KINDS or self.is_hashed

    @property
    def has_indicators(self) -> bool:
        """Whether the column is one-hot encoded or ranked."""
        return self.kind == "category" and not self.is_hashed


def count_strings(values: pd.Series) -> Counter[str]:
    """Count a column's values as normalized strings. Missing values are counted under ""."""
    indices, strings = factorize_strings(values)
    n_missing, *frequencies = np.bincount(indices + 1, minlength=len(strings)).tolist()
    counts: Counter[str] = Counter()
    for string, frequency in zip(strings, [*frequencies, n_missing], strict=True):
        counts[string] += frequency
    return counts


def infer_string_column(
    name: str, values: pd.Series, counts: Counter[str], kind: str | None, min_count: int
) -> Column:
    """Infer a column's type from its `count_strings`. `kind` is the declared type, if any."""
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if kind == "category" or (not kind and is_categorical and max(counts.values()) >= min_count):
        return Column(name, "category")
    strings = sorted(counts.keys() - NA_TOKENS)
    frequencies = np.array([counts[string] for string in strings])
    n_present, reason = frequencies.sum(), ""
    if not kind and (detected := detect_text_id(name, strings, frequencies, by_name=True)):
        return Column(name, *detected)
    if kind or (not is_categorical and any(map(_may_be_number_or_date, strings))):
        arrow_strings, min_valid = pa.array(strings, pa.string()), _MIN_VALID_FRACTION * n_present
        is_date = np.array([looks_like_date(string) for string in strings], dtype=bool)
        if kind == "date" or (not kind and frequencies[is_date].sum() >= min_valid):
            dates = parse_dates(arrow_strings, name=name)
            if kind or frequencies[~dates.invalid].sum() >= min_valid:
                return Column(name, "date", notation=dates.notation)
        if kind and {string.lower() for string in strings} <= BOOLEAN_DIGITS.keys():
            return Column(name, "number", value_type="boolean")
        digits, flags = strip_censoring(arrow_strings)
        if not kind and flags.any(axis=0).all():  # ranges such as <=50 and >50 are categories
            digits = arrow_strings
        unit = find_common_unit(digits.to_pylist() if flags.any() else strings)
        if not unit and (duration := _infer_duration_column(name, strings, frequencies)):
            return duration
        numbers = parse_numbers(digits, unit=unit)
        if not kind and has_significant_zeros(strings):
            reason = "its leading zeros make it a code"
        elif kind or not numbers.invalid.any():
            column = Column(name, "number", unit=unit, notation=numbers.notation)
            return column._replace(value_type="real", is_censored=bool(flags.any()))
        elif frequencies[~numbers.invalid].sum() >= n_present / 2:
            invalid = [strings[index] for index in np.flatnonzero(numbers.invalid)]
            _check_decimal_separators(name, invalid, numbers)
            _check_nonnumeric_values(name, values, set(invalid), numbers, frequencies)
            reason, example = "not every value is a number", max(invalid, key=counts.__getitem__)
            if counts[example] >= min_count:  # the reason is stored in the model
                reason += f": {truncate_text(example)!r}"
    detected = detect_text_id(name, strings, frequencies, by_name=False)
    # With missing values the column stays a category, whose missing indicator may be informative.
    if not (detected or counts[""]) and _is_mostly_unique(frequencies):
        detected = "text", f"its {len(strings):,} distinct values in {n_present:,} rarely repeat"
    if not detected:
        return Column(name, "category", reason)
    kind, drop_reason = detected
    return Column(name, kind, f"{drop_reason}, and {reason}" if reason else drop_reason)


def _infer_duration_column(name: str, strings: list[str], frequencies: Ints) -> Column | None:
    """Return the column if it holds durations or times of day, or else None."""
    if not any(map(looks_like_duration, strings[:: len(strings) // 20 + 1])):
        return None
    notation = infer_clock_notation(strings)
    n_invalid = frequencies[parse_durations(strings, notation).invalid].sum()
    is_scale = len(strings) <= _MAX_RATING_LEVELS  # such as "1 day", "2 days" and "never"
    if n_invalid > (0 if is_scale else (1 - _MIN_VALID_FRACTION) * frequencies.sum()):
        return None
    return Column(name, "number", notation=notation, value_type="duration")


def _may_be_number_or_date(string: str) -> bool:
    """A cheap test that avoids parsing most categorical columns."""
    return bool(_STARTS_LIKE_NUMBER.match(string)) or looks_like_date(string)


def _is_mostly_unique(frequencies: Ints) -> bool:
    n_rows, n_frequent_rows = frequencies.sum(), frequencies[frequencies >= 5].sum()
    return bool(len(frequencies) >= max(n_rows / 2, 50) and n_frequent_rows < n_rows / 10)


def _check_decimal_separators(name: str, invalid: list[str], numbers: ParseResult) -> None:
    """Raise if the other decimal separator parses all of the `invalid` strings."""
    if numbers.notation and len(numbers.values) > _MAX_RATING_LEVELS:
        other = "," if numbers.notation == "." else "."
        if not parse_numbers(pa.array(invalid), other).invalid.any():
            raise ValueError(
                f"Column {name!r} has the decimal separator {numbers.notation!r} in some values "
                f"and {other!r} in others, such as {invalid[0]!r}. Use one separator throughout."
            )


def _check_nonnumeric_values(
    name: str, values: pd.Series, invalid: set[str], numbers: ParseResult, frequencies: Ints
) -> None:
    """Raise if a column of measurements has a few values that are not numbers."""
    valid = numbers.values[~numbers.invalid]
    is_continuous = len(valid) > _MAX_RATING_LEVELS or (valid != np.floor(valid)).any()
    max_invalid = max((1 - _MIN_VALID_FRACTION) * frequencies.sum(), 1)
    if is_continuous and frequencies[numbers.invalid].sum() <= max_invalid:
        indices, strings = factorize_strings(values)
        row = np.array([string in invalid for string in strings])[indices].argmax()
        error = make_invalid_value_error(name, values.index[row], values.iloc[row], "numbers")
        raise ValueError(
            f"{error} If these are codes, pass {format_kind_option(name, 'category')}."
        )


def format_kind_option(name: str, kind: str) -> str:
    """Format the option that declares a column's type, for a message."""
    return f"`kinds={ {name: kind}!r}`"
