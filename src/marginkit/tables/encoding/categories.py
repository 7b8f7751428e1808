"""One-hot encoding of categories, and ranks of ordered ones."""

import calendar
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from marginkit.core.formatting import format_list
from marginkit.core.normalization import normalize_category as normalize_spelling
from marginkit.runtime.types import Floats
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.quantities import BOOLEAN_DIGITS
from marginkit.tables.parsing.strings import NA_TOKENS, factorize_strings

_MAX_INFREQUENT_FRACTION = 0.02  # of the rows; a larger category is not a typo
_MIN_ROWS_FOR_IDS = 10  # in a smaller table, a value that occurs once may be a category
_MIN_ROWS_FOR_TYPE_CHANGE = 10
_MIN_ROWS_FOR_RECODING = 30
_CODE = re.compile(r"[-+]?\d+([.,]\d+)?|true|false", re.IGNORECASE)
_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_SERIES_PART = re.compile(rf"\d|\b({_MONTHS})\b", re.IGNORECASE)
_FRACTIONAL = re.compile(r"-?\d+\.\d+")


def fit_categories(
    column: Column, values: pd.Series, counts: Counter[str], min_count: int, max_levels: int
) -> Column:
    """Return the column with the categories that get their own indicator or rank."""
    value_type = "boolean" if values.dtype.kind == "b" else _detect_value_type(list(counts))
    column = column._replace(value_type=value_type, has_missing=counts[""] > 0)
    if getattr(values.dtype, "ordered", False) and len(counts) > 1:
        levels = dict.fromkeys(factorize_strings(pd.Series(values.cat.categories))[1])
        del levels[""]
        if 1 < len(levels) <= max(max_levels, len(values) / min_count):
            return column._replace(categories=tuple(levels), is_ordered=True)
    max_rare_count = min(min_count - 1, _MAX_INFREQUENT_FRACTION * counts.total())
    if corrections := _find_typos(counts, max(max_rare_count, 1)):
        counts = counts.copy()
        for typo, category in corrections.items():
            counts[category] += counts.pop(typo)
        reason = f"a rare spelling is treated as {min(corrections.values())!r}"
        column = column._replace(reason=column.reason or reason)
    categories = sorted(counts.keys() - {""}, key=lambda category: (-counts[category], category))
    if not categories:
        return Column(column.name, "empty", "it has no values")
    frequent = [name for name in categories[:max_levels] if counts[name] >= min_count]
    if len(categories) <= 2 and _is_boolean(categories):
        frequent = categories
    elif 2 * sum(counts[name] for name in frequent) < counts.total() - counts[""]:
        # A small table would lose the column, so it keeps rarer categories.
        max_rare_count = max(max_rare_count, min_count > 1 and len(values) >= _MIN_ROWS_FOR_IDS)
        frequent = [name for name in categories[:max_levels] if counts[name] > max_rare_count]
    column = column._replace(
        categories=tuple(sorted(frequent)), has_infrequent=len(frequent) < len(categories)
    )
    if _count_indicators(column) > 1 or column.has_infrequent:
        return column
    return Column(column.name, "constant", "it has one value only")


def _detect_value_type(strings: list[str]) -> str:
    """Return "code" if all values are numbers or booleans, "text" if none is, or else "mixed"."""
    is_code = {bool(_CODE.fullmatch(string)) for string in strings if string not in NA_TOKENS}
    return "mixed" if len(is_code) != 1 else "code" if is_code.pop() else "text"


def _is_boolean(strings: list[str]) -> bool:
    return {_get_value_key(string) for string in strings} <= {"0", "1"}


def _get_value_key(string: str) -> str:
    """Return a key that ignores spelling and dtype: True and 1, or 0.1 in any precision."""
    key = normalize_spelling(string).removesuffix(" 00:00:00")
    return str(np.float32(key)) if _FRACTIONAL.fullmatch(key) else BOOLEAN_DIGITS.get(key, key)


def _find_typos(counts: Counter[str], max_count: float) -> dict[str, str]:
    """Map rare spellings such as `Male.` to the frequent one. Codes such as `Aa` are exact."""
    rare = [name for name, count in counts.items() if count <= max_count and len(name) > 2]
    if not rare:
        return {}
    names = [name for name in counts if counts[name] > max_count and name]
    frequent = _index_by_key(names, normalize_spelling)
    return {name: frequent[key] for name in rare if (key := normalize_spelling(name)) in frequent}


def _index_by_key(categories: Sequence[str], get_key: Callable[[str], str]) -> dict[str, str]:
    """Map each key that belongs to exactly one category to that category."""
    keys = [get_key(category) for category in categories]
    counts = Counter(keys)
    return {key: name for key, name in zip(keys, categories, strict=True) if counts[key] == 1}


def get_indicator_names(column: Column) -> list[str]:
    """Return the feature names of a categorical column. Of two indicators, only one is kept."""
    if column.is_ordered:
        return [column.name, f"{column.name} (missing)"][: 1 + column.has_missing]
    names = [f"{column.name}={category}" for category in column.categories]
    if column.has_infrequent:
        names.append(f"{column.name} (other)")
    if column.has_missing:
        names.append(f"{column.name} (missing)")
    if len(names) == 2:
        return names[1:] if len(column.categories) == 2 else names[:1]
    return names


def encode_categories(column: Column, values: pd.Series) -> Floats:
    """Return the features of `get_indicator_names`, of shape (n_rows, n_features)."""
    indices, strings = factorize_strings(values)
    n_indicators = unknown_index = _count_indicators(column)
    other_index = len(column.categories) if column.has_infrequent else unknown_index
    missing_index = n_indicators - 1 if column.has_missing else unknown_index
    index_of = {name: index for index, name in enumerate(column.categories)} | {"": missing_index}
    if unseen := [string for string in strings if string not in index_of]:
        matches = match_categories(column, unseen)
        unknown = [string for string in unseen if string not in matches and string not in NA_TOKENS]
        if unknown and column.value_type:
            known = [string for string in strings if string in matches or string in index_of]
            _check_schema(column, values, unknown, has_known=any(known))
        for string in unseen:
            default = missing_index if string in NA_TOKENS else other_index
            index_of[string] = index_of[matches[string]] if string in matches else default
    rows = np.array([index_of[string] for string in strings])[indices]
    return _build_encodings(column).take(rows, axis=0)


def match_categories(column: Column, strings: list[str]) -> dict[str, str]:
    """Map the strings that are a known category in another spelling or dtype to that category."""
    matches: dict[str, str] = {}
    for get_key in (_get_value_key, normalize_spelling)[0 if column.value_type else 1 :]:
        category_of = _index_by_key(column.categories, get_key)
        matches |= {s: category_of[key] for s in strings if (key := get_key(s)) in category_of}
    return matches


def _check_schema(
    column: Column, values: pd.Series, unknown: list[str], *, has_known: bool
) -> None:
    """Raise if the `unknown` values cannot be new categories. This never changes a feature."""
    if column.value_type == "boolean" or values.dtype.kind == "b":
        if _is_boolean([*column.categories, *unknown]) and not column.has_infrequent:
            return
    else:
        if has_known:
            return
        n_present, types = values.count(), {column.value_type, _detect_value_type(unknown)}
        is_retyped = values.dtype.kind in "mM" or (
            types == {"code", "text"}
            and (values.dtype.kind != "O" or n_present >= _MIN_ROWS_FOR_TYPE_CHANGE)
        )
        # A closed set is replaced by as many values, which do not continue a series, as months do.
        is_recoded = (
            not column.has_infrequent
            and n_present >= _MIN_ROWS_FOR_RECODING
            and len(unknown) == len(column.categories) > 1
            and _strip_series_parts(unknown).isdisjoint(_strip_series_parts(column.categories))
        )
        if not (is_retyped or is_recoded):
            return
    raise ValueError(
        f"Column {column.name!r} has values such as {format_list(unknown[:3])}, but had "
        f"{format_list(list(column.categories)) or 'another type'} in training. Use the same "
        "coding as in training."
    )


def _strip_series_parts(strings: Sequence[str]) -> set[str]:
    return {_SERIES_PART.sub("", string) for string in strings}


def _build_encodings(column: Column) -> Floats:
    """Return the features of each category, then of infrequent, missing and unknown values."""
    n_indicators, n_categories = _count_indicators(column), len(column.categories)
    if column.is_ordered:
        ranks, encodings = np.arange(n_categories), np.zeros((n_indicators + 1, 2))
        encodings[:n_categories, 0] = (ranks - ranks.mean()) / ranks.std()
        encodings[n_categories, 1] = 1
        return encodings[:, : 1 + column.has_missing]
    if n_indicators == n_categories == 2:
        return np.array([[0.0], [1.0], [0.5]])  # an unknown value lies halfway
    return np.eye(n_indicators + 1, 1 if n_indicators == 2 else n_indicators)


def _count_indicators(column: Column) -> int:
    return len(column.categories) + column.has_infrequent + column.has_missing
