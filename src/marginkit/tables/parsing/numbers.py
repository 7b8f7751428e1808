"""Parsing formatted numbers: 1,234.5, 1.234,5, (12), 12-, $3, 45%."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Floats
from marginkit.tables.parsing.strings import (
    ArrowArray,
    ParseResult,
    any_matches,
    replace_na_tokens,
    select_notation,
)

_CURRENCY = "[$€£¥₹₩₽₺]"
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[\d.,' ]*\d ?(?P<unit>(?:[^\W\d_]|°)[^\s,;]{0,11})")
_AFFIX_FACTORS = {r"^\(([^-+].*)\)$": -1, r"^([^-+].*)-$": -1, r"^(.+?) ?%$": 0.01}


def parse_numbers(strings: ArrowArray, decimal: str | None = None, unit: str = "") -> ParseResult:
    """Parse trimmed strings with the separator `decimal`, or else with the one that fits best.

    >>> parse_numbers(pa.array(["1.234,5", "(2)", "?", "50%"])).values.tolist()
    [1234.5, -2.0, nan, 0.5]
    """
    strings = replace_na_tokens(strings)
    digits, factors = _strip_affixes(strings, unit)
    values = {option: _parse_digits(digits, option) * factors for option in decimal or ".,"}
    return select_notation(strings, values, "decimal")


def find_common_unit(strings: list[str]) -> str:
    """Return the unit that follows the number in every string, or "".

    >>> find_common_unit(["12 kg", "3.5kg"]), find_common_unit(["1st", "2nd"])
    ('kg', '')
    """
    units = set()
    for match in map(_NUMBER_WITH_UNIT.fullmatch, strings):
        units.add(match["unit"] if match else "")
        if "" in units or len(units) > 1:
            return ""
    return units.pop() if units else ""


def _strip_affixes(strings: ArrowArray, unit: str) -> tuple[ArrowArray, Floats]:
    """Strip units, currency, percent signs and accounting negatives; return the factors too."""
    if unit:
        strings = pc.replace_substring_regex(strings, rf"(\d) ?\Q{unit}\E$", r"\1")
    factors = np.ones(len(strings))
    if not any_matches(strings, r"[^-+\d.,eE]|-$"):
        return strings, factors
    if not any_matches(strings, r"\p{No}"):  # NFKC would turn 10² into 102
        strings = pc.utf8_normalize(strings, "NFKC")
    strings = pc.replace_substring_regex(strings, "[\N{MINUS SIGN}\N{EN DASH}]", "-")
    currencies = pc.extract_regex(strings, f"(?P<symbol>{_CURRENCY})").drop_null()
    if pc.count_distinct(pc.struct_field(currencies, "symbol")).as_py() == 1:
        currency_affix = rf"^([-+(]?){_CURRENCY} ?| ?{_CURRENCY}$"
        strings = pc.replace_substring_regex(strings, currency_affix, r"\1")
    for pattern, factor in _AFFIX_FACTORS.items():
        matches = np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False))
        if matches.any():
            strings = pc.replace_substring_regex(strings, pattern, r"\1")
            factors[matches] *= factor
    return strings, factors


def _parse_digits(strings: ArrowArray, decimal: str) -> Floats:
    """Parse numbers without affixes with one decimal separator. Other strings give NaN."""
    group = "[{} '\N{RIGHT SINGLE QUOTATION MARK}]".format("," if decimal == "." else ".")
    # The last alternative is Indian digit grouping, as in 12,34,567.
    integer = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    mantissa = rf"({integer}([{decimal}]\d*)?|[{decimal}]\d+)"
    number = rf"^[-+]?({mantissa}([eE][-+]?\d+)?|(?i:inf(inity)?))$"
    strings = pc.if_else(pc.match_substring_regex(strings, number), strings, None)
    if any_matches(strings, group):
        strings = pc.replace_substring_regex(strings, group, "")
    return np.asarray(pc.replace_substring(strings, ",", ".").cast(pa.float64()))
