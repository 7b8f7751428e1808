"""String columns: missing-value tokens, normalization, and the result of parsing a column."""

import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.core.formatting import truncate_text
from marginkit.runtime.types import Array, Bools, Ints

type ArrowArray = Any  # a pyarrow Array or ChunkedArray; pyarrow ships no types

#: These are missing values in a numeric or date column, and ordinary strings in any other.
NA_TOKENS = frozenset(
    spelling
    for token in ("na", "n/a", "n.a.", "nan", "null", "none", "nat", "#n/a", "<na>", "missing")
    for spelling in (token, token.upper(), token.title())
) | {"", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "NaN", "NaT", "\\N"}
_NA_TOKEN_ARRAY = pa.array(sorted(NA_TOKENS))
_NULL = pa.scalar(None, pa.string())


class ParseResult(NamedTuple):
    """A parsed column, and what it shows of its notation: the decimal separator or date order."""

    values: Any  # NaN or NaT where a string is missing or invalid
    invalid: Bools = np.zeros(0, dtype=bool)  # empty if no string can be invalid
    option: str = ""  # the read option that sets the notation: "decimal" or "date_order"
    notation: str | None = None  # set if it parses more strings than the alternative does
    ambiguous_value: str | None = None  # a string that the notations parse to different values
    has_zone: bool = False  # whether dates were written with a time zone; they are then in UTC


def select_notation(strings: ArrowArray, candidates: dict[str, Array], option: str) -> ParseResult:
    """Select the notation that parses most strings. `candidates` has each notation's values."""
    n_unparsed = {notation: pd.isna(values).sum() for notation, values in candidates.items()}
    best = min(candidates, key=n_unparsed.__getitem__)
    values, unparsed = candidates[best], pd.isna(candidates[best])
    result = ParseResult(values, np.asarray(strings.is_valid()) & unparsed, option)
    for alternative in candidates.keys() - {best}:
        if n_unparsed[alternative] > n_unparsed[best]:
            return result._replace(notation=best)
        if (differs := (candidates[alternative] != values) & ~unparsed).any():
            return result._replace(ambiguous_value=strings[int(differs.argmax())].as_py())
    return result


def set_null(strings: ArrowArray, mask: ArrowArray) -> ArrowArray:
    """Replace the strings with null where `mask` is true."""
    return pc.if_else(mask, _NULL, strings) if pc.any(mask).as_py() else strings


def replace_na_tokens(strings: ArrowArray) -> ArrowArray:
    """Replace `NA_TOKENS` with null."""
    return set_null(strings, pc.is_in(strings, _NA_TOKEN_ARRAY))


def any_matches(strings: ArrowArray, pattern: str) -> bool:
    """Return whether any string contains a match of the regular expression."""
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def normalize_category(value: Any) -> str:
    """Convert a value to a string, so that 1 and 1.0, or two Unicode normal forms, are equal."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return " ".join(unicodedata.normalize("NFC", text).split())


def factorize_strings(column: pd.Series) -> tuple[Ints, list[str]]:
    """Return each row's index into a list of normalized strings, in which "" means missing."""
    try:
        indices, uniques = column.array.factorize()
    except TypeError, pa.ArrowNotImplementedError:  # unhashable values, such as lists
        indices, uniques = column.map(str, na_action="ignore").array.factorize()
    strings = [normalize_category(value) for value in uniques.tolist()]
    return indices, ["" if string == "?" else string for string in strings] + [""]


def make_invalid_value_error(name: str, row_label: Any, value: Any, expected: str) -> ValueError:
    """Build the error for a value that does not have its column's type."""
    is_position = isinstance(row_label, int | np.integer)
    row = f"data row {row_label + 1}" if is_position else f"row {row_label!r}"
    return ValueError(
        f"Column {name!r} holds {expected}, but {row} has {truncate_text(value)!r}. "
        "Correct that value or leave it blank."
    )


def make_ambiguity_error(name: str, result: ParseResult) -> ValueError:
    """Build the error for a column that both notations parse, to different values."""
    if result.option == "decimal":
        return ValueError(
            f"Column {name!r} has numbers such as {result.ambiguous_value!r}, whose separator "
            "could mark decimals or thousands. Pass `decimal='.'` or `decimal=','`."
        )
    return ValueError(
        f"Column {name!r} has dates such as {result.ambiguous_value!r}, which could start with "
        "the day or the month. Pass `date_order='dmy'` or `date_order='mdy'`."
    )
