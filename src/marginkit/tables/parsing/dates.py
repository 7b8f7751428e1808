"""Parsing formatted dates and times."""

import re
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Array, Floats
from marginkit.tables.parsing import centuries
from marginkit.tables.parsing.strings import (
    ArrowArray,
    ParseResult,
    replace_na_tokens,
    select_notation,
)

type LastYear = int | Literal["infer"] | None

NAT = np.datetime64("NaT", "us")
_DAY = np.timedelta64(1, "D")
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
_TIME = (
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<am_pm>[ap]m)? ?(?P<zone>z|utc|(?P<zone_hours>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
# The date order decides which of `first`, `middle` and `last` is the year, month and day.
_DATE = re.compile(
    rf"^(?P<first>\d{{4}}|\d\d?|{_MONTH})(?P<separator>[-/. ] ?)(?P<middle>\d\d?|{_MONTH})"
    rf"(?P<last_separator>[-/., ] ?)(?P<last>\d{{4}}|\d\d?){_TIME}$",
    re.IGNORECASE | re.ASCII,
)


def looks_like_date(text: str) -> bool:
    """Return whether a string has the form of a date. 1.2.3 and 10.11.12 are version numbers."""
    if not (match := _DATE.match(text)):
        return False
    first, middle, last, separator = match.group("first", "middle", "last", "separator")
    if not (first + middle).isdigit():
        return len(last) > 1 or len(first) == 4
    full_year = 4 in (len(first), len(last)) and "1000" < max(first, last, key=len) < "3000"
    short_year = len(first) <= len(last) == 2 and (separator == "/" or len(first + middle) == 4)
    return separator == match["last_separator"] and (full_year or (short_year and separator != "."))


def parse_dates(
    strings: ArrowArray, order: str | None = None, *, name: str = "", last_year: LastYear = "infer"
) -> ParseResult:
    """Parse the trimmed strings of column `name` as datetime64[us], in UTC if they have a zone.

    `order` applies to dates that do not begin with a four-digit year. Two-digit years lie in the
    100 years up to `last_year`, and a birth date is never in the future. None is strptime's rule.

    >>> parse_dates(pa.array(["31/01/2024", "2 Feb 2024 1:30 PM"])).values.astype("M8[m]").tolist()
    [datetime.datetime(2024, 1, 31, 0, 0), datetime.datetime(2024, 2, 2, 13, 30)]
    """
    strings = replace_na_tokens(strings)
    try:
        return ParseResult(
            np.asarray(strings.cast(pa.timestamp("us"))), np.zeros(len(strings), bool)
        )
    except pa.ArrowInvalid:
        pass  # not all are ISO 8601 without a zone
    indices, uniques = pd.array(strings, dtype="str").factorize()
    fields = pc.extract_regex(pc.utf8_lower(pa.array(uniques)), _DATE.pattern)
    orders = [order] if order else ["dmy", "mdy"]
    dates = {order: _build_dates(fields, order, name, last_year) for order in orders}
    values = {order: np.append(dates[order], NAT)[indices] for order in orders}
    result = select_notation(strings, values, "date_order")
    is_valid = ~np.isnat(dates[result.notation or orders[0]])
    is_aware = np.asarray(pc.struct_field(fields, "zone").fill_null("")) != ""
    aware, naive = uniques[is_valid & is_aware], uniques[is_valid & ~is_aware]
    if len(aware) and len(naive) and last_year is not None:
        raise ValueError(
            f"Column {name!r} has dates with a time zone, such as {aware[0]!r}, and without, such "
            f"as {naive[0]!r}. Write the zone in all of them or in none."
        )
    return result._replace(has_zone=len(aware) > 0)


def _build_dates(fields: ArrowArray, order: str, column_name: str, last_year: LastYear) -> Array:
    """Build dates from the groups of `_DATE`. A day or time that does not exist gives NaT."""

    def get_text(name: str) -> ArrowArray:
        return pc.struct_field(fields, name).fill_null("")

    def get_number(name: str) -> Floats:
        is_numeric = pc.match_substring_regex(get_text(name), r"\d")
        return np.asarray(pc.if_else(is_numeric, get_text(name), "0").cast(pa.float64()))

    def get_named_month(name: str) -> Array:
        prefix = pc.utf8_slice_codeunits(get_text(name), 0, 3)
        return np.asarray(pc.add(pc.index_in(prefix, pa.array(MONTHS)), 1).fill_null(0))

    first_month, middle_month = get_named_month("first"), get_named_month("middle")
    first, middle = get_number("first") + first_month, get_number("middle") + middle_month
    last = get_number("last")
    year_first = (first > 999) | ((order == "ymd") & (last < 100) & (first_month == 0))
    month_first = ~year_first & ((first_month > 0) | ((order == "mdy") & (middle_month == 0)))
    year, month = np.where(year_first, first, last), np.where(month_first, first, middle)
    day = np.where(year_first, last, np.where(month_first, middle, first))
    hour, minute, second, zone_hours = map(get_number, ("hour", "minute", "second", "zone_hours"))
    am_pm = np.asarray(get_text("am_pm"))
    hour = np.where(am_pm == "", hour, hour % 12 + 12 * (am_pm == "pm"))
    utc_offset = 60 * zone_hours + np.copysign(get_number("zone_minutes"), zone_hours)
    seconds = 60 * (60 * hour + minute - utc_offset) + second
    time = np.round(seconds * 1e6).astype(np.int64).astype("m8[us]")
    valid = (month >= 1) & (month <= 12) & (hour <= 24) & (minute < 60) & (second < 61)

    def combine(years: Array) -> Array:
        months = (12 * (years - 1970) + month - 1).astype(np.int64).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype(np.int64).astype("m8[D]")
        return np.where(valid & (days.astype("M8[M]") == months), days + time, NAT)

    year_text = np.where(year_first, np.asarray(get_text("first")), np.asarray(get_text("last")))
    is_short = (np.strings.str_len(year_text.astype("U4")) < 4) & ~np.isnat(combine(year + 2000))
    if not is_short.any():
        return combine(year)

    def expand_years(last_year: int) -> Array:
        return np.where(is_short, last_year - (last_year - year) % 100, year)

    if last_year is None:
        return combine(expand_years(centuries.STRPTIME_LAST_YEAR))
    today, is_birth = centuries.get_today(), centuries.is_birth_column(column_name)
    if last_year == "infer":
        current_year = int(centuries.get_years(np.asarray(today)))
        if is_birth and (is_short & (combine(expand_years(current_year)) >= today + _DAY)).any():
            current_year -= 1
        last_year = centuries.infer_last_year(year[is_short].astype(int), current_year, column_name)
        if last_year is None:
            example = int(expand_years(current_year)[is_short].min())
            raise ValueError(
                f"Column {column_name!r} has two-digit years such as '{example % 100:02}', which "
                f"could be {example} or {example + 100}. Write the years with four digits."
            )
    years = expand_years(last_year)
    return combine(years - 100 * (is_birth & is_short & (combine(years) >= today + _DAY)))
