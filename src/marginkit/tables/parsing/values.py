"""Converting a file's string columns to numbers or dates, in the notation that the file uses."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Floats
from marginkit.tables.blocks import ReadRequest
from marginkit.tables.options import FileDialect
from marginkit.tables.parsing.conversion import to_pandas_array, to_pandas_strings
from marginkit.tables.parsing.dates import LastYear, looks_like_date, parse_dates
from marginkit.tables.parsing.numbers import find_common_unit, parse_numbers
from marginkit.tables.parsing.rows import MAX_VALUE_LENGTH, is_number_or_date
from marginkit.tables.parsing.strings import (
    NA_TOKENS,
    ArrowArray,
    ParseResult,
    any_matches,
    make_ambiguity_error,
    make_invalid_value_error,
    replace_na_tokens,
    set_null,
)

_SAMPLE_SIZE = 10
_MIN_THREADED_ROWS = 5000
_UNFORMATTED_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_POSSIBLE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# As numbers, these would lose their leading zeros, their sign or their last digits.
_IDENTIFIER = r"^(0\d+|\+\d+|\d{16,})$"
_CENSORING = r"^(?:[<>]=?|[≤≥]) ?"
# Cells that stay text for the encoder to parse or reject, such as durations and booleans.
_DEFERRED = {"number": r"\d|^(?i:true|false|yes|no)$", "date": r"^\d+:\d\d"}


class RawColumn(NamedTuple):
    """An unparsed column."""

    name: str
    values: ArrowArray
    numeric_cells: Floats | None = None  # as in `Block`
    # "number", "date", "text" or "category"; "stored" to keep the Arrow type; None to infer it
    kind: str | None = None
    unit: str = ""
    last_year: LastYear = "infer"  # as in `parse_dates`


class ColumnParser:
    """Parses a file's columns, and tracks its notation: the options `decimal` and `date_order`."""

    def __init__(self, request: ReadRequest, dialect: FileDialect) -> None:
        self._dialect, self._training_dialect = dialect, request.training_dialect
        decimal = request.options.decimal or dialect.decimal
        self._specified = {"decimal": decimal, "date_order": request.options.date_order}
        self._inferred: defaultdict[str, set[str]] = defaultdict(set)
        self._assumed: dict[str, str] = {}  # what ambiguous columns were parsed with

    def get_notation(self, option: str) -> str | None:
        """Return the option's value if it was specified, or if all columns so far agree on it."""
        values = self._inferred[option] | {self._assumed.get(option, "")} - {""}
        return self._specified[option] or (values.pop() if len(values) == 1 else None)

    def parse_columns(self, columns: Sequence[RawColumn], first_row: int = 0) -> dict[str, Any]:
        """Return each column's values. Ambiguous columns take the notation of the others."""
        parse_column = partial(_parse_column, notations=self._specified, first_row=first_row)
        n_jobs = -1 if any(len(raw.values) >= _MIN_THREADED_ROWS for raw in columns) else 1
        parsed = parallel_map(parse_column, columns, n_jobs, threads_only=True)
        results = dict(zip((raw.name for raw in columns), parsed, strict=True))
        for name, result in results.items():
            if result.notation:
                self._inferred[result.option].add(result.notation)
                if (assumed := self._assumed.get(result.option)) not in (None, result.notation):
                    raise ValueError(
                        f"Column {name!r} has the notation {result.notation!r}, but earlier rows "
                        f"were parsed with {assumed!r}. Pass `{result.option}={result.notation!r}`."
                    )
        for raw in columns:
            if (result := results[raw.name]).ambiguous_value:
                self._assumed[result.option] = self._resolve_ambiguity(raw.name, result)
                results[raw.name] = _parse_column(raw, self._specified | self._assumed, first_row)
        return {name: result.values for name, result in results.items()}

    def _resolve_ambiguity(self, name: str, result: ParseResult) -> str:
        option, separator, training = result.option, self._dialect.separator, self._training_dialect
        notation = self.get_notation(option)
        if not notation and not self._inferred[option]:
            # Another field separator suggests another locale, and so another decimal separator.
            if training and (option == "date_order" or training.separator == separator):
                notation = getattr(training, option)
            if option == "decimal" and "," not in str(result.ambiguous_value) and separator != ";":
                notation = notation or "."
        if not notation:
            raise make_ambiguity_error(name, result)
        return notation


def _parse_column(raw: RawColumn, notations: dict[str, Any], first_row: int) -> ParseResult:
    values, kind, numbers = raw.values, raw.kind, raw.numeric_cells
    if kind in ("text", "category"):
        strings = to_pandas_strings(values)
        return ParseResult(strings.astype("category") if kind == "category" else strings)
    if values.type != pa.string():
        return ParseResult(to_pandas_array(values))
    if kind == "stored":
        return ParseResult(_convert_stored_strings(values))
    n_present = len(values) - values.null_count
    if numbers is not None and kind != "date" and (~np.isnan(numbers)).sum() == n_present > 0:
        is_integer = (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all()
        return ParseResult(numbers.astype(np.int64) if is_integer else numbers)
    if not kind and not n_present:
        return ParseResult(np.full(len(values), np.nan))
    sample = [text for text in values[:_SAMPLE_SIZE].to_pylist() if text and text not in NA_TOKENS]
    sample = sample or replace_na_tokens(values).drop_null()[:_SAMPLE_SIZE].to_pylist()
    result: ParseResult | None
    if kind == "number" or (
        not kind and sample and all(map(_UNFORMATTED_NUMBER.fullmatch, sample))
    ):
        result = _parse_numeric_column(raw, sample, notations["decimal"])
    elif not kind and sum(map(_has_digits, sample)) <= len(sample) / 2:
        result = None
    elif kind == "date" or any(map(looks_like_date, sample)):
        result = _parse_date_column(raw, notations["date_order"])
    else:
        result = _parse_numeric_column(raw, sample, notations["decimal"])
    if result and not np.count_nonzero(result.invalid):
        return result
    if result and kind:
        is_deferred = pc.match_substring_regex(values, _DEFERRED[kind]).fill_null(False)
        if (invalid := result.invalid & ~np.asarray(is_deferred)).any():
            row = int(invalid.argmax())
            value = values[row].as_py()
            raise make_invalid_value_error(raw.name, first_row + row, value, f"{kind}s")
    return ParseResult(to_pandas_strings(values))


def _convert_stored_strings(values: ArrowArray) -> Any:
    """Return text, which is categorical if distinct strings are equal as numbers: 1.1 and 1.10."""
    strings, uniques = to_pandas_strings(values), replace_na_tokens(pc.unique(values)).drop_null()
    with suppress(pa.ArrowInvalid):
        if pc.count_distinct(uniques.cast(pa.float64())).as_py() < len(uniques):
            return strings.astype("category")
    return strings


def _parse_date_column(raw: RawColumn, order: str | None) -> ParseResult:
    result = parse_dates(raw.values, order, name=raw.name, last_year=raw.last_year)
    if result.has_zone:
        return result._replace(values=pd.array(result.values).tz_localize("UTC"))
    return result


def _has_digits(text: str) -> bool:
    return len(text) < MAX_VALUE_LENGTH and re.search(r"\d", text) is not None


def _parse_numeric_column(
    raw: RawColumn, sample: list[str], decimal: str | None
) -> ParseResult | None:
    """Parse a column as numbers. Return None if its type is undeclared and clearly not numeric."""
    strings, unit = raw.values, raw.unit
    if not (raw.kind or any(map(is_number_or_date, sample)) or (unit := find_common_unit(sample))):
        return None
    if not unit and decimal != "," and (result := _cast_unformatted(raw, sample, decimal)):
        return result
    if not raw.kind and _has_identifiers(strings):
        return None
    if any_matches(strings, _CENSORING):
        return _parse_censored_column(raw, decimal)
    if raw.numeric_cells is None:
        result = parse_numbers(strings, decimal, unit)
    else:
        is_numeric = ~np.isnan(raw.numeric_cells)
        result = parse_numbers(set_null(strings, pa.array(is_numeric)), decimal, unit)
        result = result._replace(values=np.where(is_numeric, raw.numeric_cells, result.values))
    if decimal and result.invalid.any() and not parse_numbers(strings, unit=unit).invalid.any():
        raise ValueError(
            f"Column {raw.name!r} has {strings[int(result.invalid.argmax())].as_py()!r}, but the "
            f"decimal separator is {decimal!r}. Correct that value, or pass another `decimal`."
        )
    if not unit or raw.kind:
        return result
    # The unit stays in the text, so that the encoder can require it of inference data.
    if not decimal:
        return result._replace(values=to_pandas_strings(strings))
    formatted = [_format_with_unit(value, unit) for value in result.values.tolist()]
    return result._replace(values=pd.array(formatted, dtype="str"))


def _parse_censored_column(raw: RawColumn, decimal: str | None) -> ParseResult:
    """Keep numbers such as <0.5 as text, rewritten if the encoder could not infer `decimal`."""
    numbers = pc.replace_substring_regex(raw.values, f"({_CENSORING})+", "")
    result = parse_numbers(numbers, decimal, raw.unit)
    if not decimal or result.invalid.any():
        return result._replace(values=to_pandas_strings(raw.values))
    values = result.values
    if raw.numeric_cells is not None:
        values = np.where(np.isnan(raw.numeric_cells), values, raw.numeric_cells)
    signs = pc.replace_substring_regex(raw.values, r"^([<>=≤≥]*).*", r"\1").to_pylist()
    # With four decimals, the point cannot be a thousands separator.
    digits = (np.format_float_positional(value, min_digits=4) for value in values)
    cells = [f"{sign}{text} {raw.unit}".strip() for sign, text in zip(signs, digits, strict=True)]
    return result._replace(values=pd.Series(cells, dtype="str").mask(np.isnan(values)).array)


def _format_with_unit(value: float, unit: str) -> str | None:
    return None if np.isnan(value) else f"{np.format_float_positional(value, trim='-')} {unit}"


def _has_identifiers(strings: ArrowArray) -> bool:
    return any_matches(strings, _IDENTIFIER) and not any_matches(strings, r"\d[.,]\d")


def _cast_unformatted(raw: RawColumn, sample: list[str], decimal: str | None) -> ParseResult | None:
    """Fast path: parse unformatted numbers with an Arrow cast. Return None if it does not apply."""
    fractional = [text for text in sample if "." in text]
    strings = raw.values
    with suppress(pa.ArrowInvalid):
        try:
            floats = strings.cast(pa.float64())
        except pa.ArrowInvalid:
            strings = replace_na_tokens(strings)
            floats = strings.cast(pa.float64())
        if not all(map(_POSSIBLE_THOUSANDS.fullmatch, fractional)):
            notation = None if decimal else "."
            return ParseResult(np.asarray(floats), option="decimal", notation=notation)
        if not fractional:
            integers = strings.cast(pa.int64())
            # A string that does not round-trip, such as 007, is an identifier.
            round_trips = pc.all(pc.equal(integers.cast(pa.string()), strings)).as_py()
            if raw.kind or (
                round_trips and not (integers.null_count and _has_identifiers(strings))
            ):
                return ParseResult(np.asarray(integers))
    return None
