"""Converting columns of any dtype to the numeric inputs that their fitted type calls for."""

import numpy as np
import pandas as pd
import pyarrow as pa

from marginkit.runtime.types import Array, Floats, Ints
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.date_features import DATE_PARTS, compute_date_parts
from marginkit.tables.encoding.quantities import (
    BOOLEAN_DIGITS,
    CENSORING_PARTS,
    parse_durations,
    strip_censoring,
)
from marginkit.tables.parsing.centuries import compute_last_year
from marginkit.tables.parsing.dates import NAT, LastYear, parse_dates
from marginkit.tables.parsing.numbers import parse_numbers
from marginkit.tables.parsing.strings import (
    ParseResult,
    factorize_strings,
    make_ambiguity_error,
    make_invalid_value_error,
)


def get_input_suffixes(column: Column) -> list[str]:
    """Return the suffix of the name of each numeric input of a number or date column."""
    if column.kind == "date":
        return [f" ({part})" for part in DATE_PARTS]
    return ["", *(f" ({part})" for part in CENSORING_PARTS)] if column.is_censored else [""]


def stack_numeric_inputs(
    frame: pd.DataFrame, columns: dict[int, Column]
) -> tuple[Floats, list[int]]:
    """Stack the inputs of the numbers, then of the dates. Also return each one's column index."""
    numeric = [index for index, column in columns.items() if column.kind == "number"]
    dates = [index for index, column in columns.items() if column.kind == "date"]
    subset = frame if numeric == list(range(frame.shape[1])) else frame.take(numeric, axis=1)
    if all(dtype.kind in "iufb" for dtype in set(subset.dtypes.tolist())) and not any(
        columns[i].is_censored or columns[i].value_type == "duration" for i in numeric
    ):
        inputs, sources = subset.to_numpy(np.float64, na_value=np.nan).T, numeric
    else:
        inputs = np.vstack([_convert_to_numbers(columns[i], frame.iloc[:, i]) for i in numeric])
        sources = [index for index in numeric for _ in get_input_suffixes(columns[index])]
    if np.isinf(inputs).any():
        input_index, row = np.argwhere(np.isinf(inputs))[0]
        name, value = columns[sources[input_index]].name, inputs[input_index, row]
        raise make_invalid_value_error(name, frame.index[row], value, "finite numbers")
    if dates:
        timestamps = (_convert_to_dates(columns[i], frame.iloc[:, i]) for i in dates)
        inputs = np.vstack([inputs, *map(compute_date_parts, timestamps)])
    return inputs, sources + [index for index in dates for _ in DATE_PARTS]


def fit_date_column(column: Column, values: pd.Series) -> Column:
    """Return the column with its century rule, and whether its dates have a time zone."""
    timestamps, value_type = _parse_timestamps(column, values, "infer")
    return column._replace(value_type=value_type, last_year=compute_last_year(timestamps))


def _convert_to_numbers(column: Column, values: pd.Series) -> Floats:
    """Return a column's inputs, of shape (n_inputs, n_rows). Raise on an invalid value."""
    if column.value_type and values.dtype.kind == "O" and column.notation == ",":
        values = values.astype(object).infer_objects()  # the float 1.234 has no separator to parse
    is_duration, dtype_kind = column.value_type == "duration", values.dtype.kind
    inputs = np.zeros((len(get_input_suffixes(column)), len(values)))
    if dtype_kind == "m" and (is_duration or not column.value_type):
        inputs[0] = values.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    elif dtype_kind in "iufb" and not is_duration:
        inputs[0] = values.to_numpy(np.float64, na_value=np.nan)
    else:
        indices, strings = factorize_strings(values)
        if is_duration:
            numbers = parse_durations(strings, column.notation)
        else:
            numbers, flags = _parse_measurements(column, strings)
            inputs[1:] = flags[: len(inputs) - 1, indices]
        inputs[0] = _expand_to_rows(column, values, numbers, indices)
    return inputs


def _parse_measurements(column: Column, strings: list[str]) -> tuple[ParseResult, Array]:
    """Return the numbers, and their censoring flags."""
    if column.value_type == "boolean":
        strings = [BOOLEAN_DIGITS.get(string.lower(), string) for string in strings]
    digits, flags = strip_censoring(pa.array(strings))
    numbers = parse_numbers(digits, unit=column.unit)
    if numbers.ambiguous_value and column.notation:
        numbers = parse_numbers(digits, column.notation, column.unit)
    elif numbers.ambiguous_value and "," in numbers.ambiguous_value:
        raise make_ambiguity_error(column.name, numbers)
    return numbers, flags


def _convert_to_dates(column: Column, values: pd.Series) -> Array:
    """Convert a column to datetime64[us]. Raise on an invalid value or a changed time zone."""
    timestamps, value_type = _parse_timestamps(column, values, column.last_year)
    if (expected := column.value_type) not in (value_type, "") and not np.isnat(timestamps).all():
        before, now = ("a", "none") if expected == "aware" else ("no", "one")
        raise ValueError(
            f"Column {column.name!r} had {before} time zone in training, but has {now} here. "
            f"{'Add' if expected == 'aware' else 'Remove'} the time zone, as with `tz_localize`."
        )
    return timestamps


def _parse_timestamps(column: Column, values: pd.Series, last_year: LastYear) -> tuple[Array, str]:
    """Return datetime64[us] values, and "aware" if they were converted to UTC or else "naive"."""
    if values.dtype.kind == "M":
        if isinstance(values.dtype, pd.ArrowDtype):
            has_zone = getattr(values.dtype.pyarrow_dtype, "tz", None)
            timestamps = np.asarray(pa.array(values).cast(pa.timestamp("us"), safe=False))
        else:
            has_zone = getattr(values.dtype, "tz", None)
            timestamps = np.asarray(values.to_numpy("M8[us]", na_value=NAT))
    else:
        indices, strings = factorize_strings(values)
        dates = parse_dates(
            pa.array(strings), column.notation, name=column.name, last_year=last_year
        )
        if dates.ambiguous_value:
            raise make_ambiguity_error(column.name, dates)
        timestamps, has_zone = _expand_to_rows(column, values, dates, indices), dates.has_zone
    return timestamps, "aware" if has_zone else "naive"


def _expand_to_rows(
    column: Column, values: pd.Series, uniques: ParseResult, indices: Ints
) -> Array:
    """Return each row's parsed value, given its index in `uniques`. Raise on an invalid one."""
    if (invalid := uniques.invalid[indices]).any():
        row = invalid.argmax()
        expected = "durations" if column.value_type == "duration" else f"{column.kind}s"
        raise make_invalid_value_error(column.name, values.index[row], values.iloc[row], expected)
    return np.asarray(uniques.values[indices])
