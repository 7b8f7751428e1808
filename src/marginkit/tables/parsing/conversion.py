"""Converting Arrow columns to pandas without losing digits."""

import unicodedata
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.tables.parsing.strings import ArrowArray, set_null

_MAX_EXACT_INTEGER = 2**53  # in float64


def to_pandas_array(values: ArrowArray) -> Any:
    """Convert a typed column. Decimals that no numeric dtype can distinguish become text."""
    if pa.types.is_decimal(values.type):
        values = _convert_decimals(values)
    becomes_float = pa.types.is_integer(values.type) and 0 < values.null_count < len(values)
    if becomes_float and max(map(abs, pc.min_max(values).as_py().values())) > _MAX_EXACT_INTEGER:
        dtype = pd.UInt64Dtype() if values.type == pa.uint64() else pd.Int64Dtype()
        return values.to_pandas(types_mapper=lambda _: dtype).array
    return values.to_pandas().array


def to_pandas_strings(values: ArrowArray) -> Any:
    """Convert a column of any type to text."""
    if pa.types.is_decimal(values.type):
        values = _format_decimals(values)
    elif pa.types.is_integer(values.type):
        values = values.cast(pa.string())
    elif pa.types.is_floating(values.type):
        values = _format_floats(values)
    elif values.type != pa.string():
        return values.to_pandas().astype("str").array
    return pd.array(_merge_unicode_forms(values), dtype="str")


def _convert_decimals(values: ArrowArray) -> ArrowArray:
    if values.type.scale <= 0:
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    else:
        strings = values.cast(pa.string())
        floats = strings.cast(pa.float64())
        if len(pc.unique(floats)) == len(pc.unique(strings)):
            return floats
    return _format_decimals(values)


def _format_decimals(values: ArrowArray) -> ArrowArray:
    """Format decimals positionally. Arrow's cast gives small ones an exponent."""
    return pa.array([v if v is None else f"{v:f}" for v in values.to_pylist()], pa.string())


def _format_floats(values: ArrowArray) -> ArrowArray:
    """Format floats, and those that are integers without an exponent."""
    is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    integers = pc.if_else(is_integer, values, None).cast(pa.int64()).cast(pa.string())
    return set_null(pc.coalesce(integers, values.cast(pa.string())), pc.is_nan(values))


def _merge_unicode_forms(strings: ArrowArray) -> ArrowArray:
    """Replace canonically equivalent strings with the form that occurs first."""
    if pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        return strings
    uniques = pc.unique(strings).drop_null()
    forms: dict[str, str] = {}
    merged = [forms.setdefault(unicodedata.normalize("NFC", s), s) for s in uniques.to_pylist()]
    return strings if len(forms) == len(uniques) else pc.take(merged, pc.index_in(strings, uniques))
