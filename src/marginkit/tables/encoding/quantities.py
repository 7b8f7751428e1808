"""Numbers that are written as text: censored measurements, durations and booleans."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from marginkit.runtime.types import Bools, Floats
from marginkit.tables.parsing.strings import NA_TOKENS, ArrowArray, ParseResult

BOOLEAN_DIGITS = {"false": "0", "true": "1"}
CENSORING_PARTS = ("below limit", "above limit")
_CENSORING_SIGNS = ("<≤", ">≥")
_CLOCK = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d))?(\.\d+)? ?([ap]m)?", re.IGNORECASE)
_TIME_UNIT = r"(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?|ms)"
_DURATION = re.compile(
    rf"-?\d+ days?,? \+?\d+:\d\d:\d\d(\.\d+)?|-?(\d+(\.\d+)? ?{_TIME_UNIT},? ?)+"
    r"|P(?=.*\d)(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?"
)


def strip_censoring(strings: ArrowArray) -> tuple[ArrowArray, Bools]:
    """Strip signs such as `<`. Also return the `CENSORING_PARTS`, of shape (2, n_strings)."""
    pattern = r"^[{}]=? ?(.*\d)"
    flags = np.array(
        [pc.match_substring_regex(strings, pattern.format(signs)) for signs in _CENSORING_SIGNS],
        dtype=bool,
    )
    if flags.any():
        any_sign = pattern.format("".join(_CENSORING_SIGNS))
        strings = pc.replace_substring_regex(strings, any_sign, r"\1")
    return strings, flags


def looks_like_duration(text: str) -> bool:
    """Return whether a string has the form of a duration or a time of day."""
    return bool(_CLOCK.fullmatch(text) or _DURATION.fullmatch(text))


def infer_clock_notation(strings: list[str]) -> str:
    """Return the meaning of a time with two fields: "m:s" for 59:30 beside 1:02:03, or "h:m"."""
    clocks = [match for match in map(_CLOCK.fullmatch, strings) if match]
    has_minutes = any(not match[4] and int(match[2]) > 24 for match in clocks)
    return "m:s" if has_minutes and any(match[4] for match in clocks) else "h:m"


def parse_durations(strings: list[str], notation: str | None) -> ParseResult:
    """Parse durations and times of day as seconds.

    >>> parse_durations(["01:02:03", "1:30 PM", "1h 30m", "1 day, 0:00:01"], "h:m").values.tolist()
    [3723.0, 48600.0, 5400.0, 86401.0]
    """
    seconds: Floats = np.array([_parse_duration(string, notation) for string in strings])
    is_present = np.array([string not in NA_TOKENS for string in strings], dtype=bool)
    return ParseResult(seconds, np.isnan(seconds) & is_present)


def _parse_duration(text: str, notation: str | None) -> float:
    if match := _CLOCK.fullmatch(text):
        sign, hours, minutes, seconds, fraction, am_pm = match.groups("")
        if not (seconds or am_pm) and (fraction or notation == "m:s"):
            hours, minutes, seconds = "0", hours, minutes
        hour = int(hours) % 12 + 12 * (am_pm.lower() == "pm") if am_pm else int(hours)
        total = 3600 * hour + 60 * int(minutes) + float(f"0{seconds}{fraction}")
        return -total if sign else total
    if not _DURATION.fullmatch(text):
        return np.nan
    singular = re.sub(r"(hr|min|sec)s", r"\1", text)
    return float(pd.to_timedelta(singular, errors="coerce").total_seconds())
