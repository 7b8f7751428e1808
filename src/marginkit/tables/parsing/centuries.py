"""Resolving two-digit years. A column's years lie in one window of 100, named by its last year."""

import re

import numpy as np

from marginkit.runtime.types import Array, Ints

STRPTIME_LAST_YEAR = 2068
_MAX_FUTURE_YEARS = 30
_BIRTH_NAME = re.compile(
    r"birth|born|(?<![a-z])(dob|bday|geb)(?![a-z])|geburt|geboorte|naissance|nacimiento|nascita"
    r"|nascimento|рожд",
    re.IGNORECASE,
)
_FUTURE_NAME = re.compile(r"expir|matur|deadline|renew|until|(?<![a-z])due", re.IGNORECASE)


def get_today() -> np.datetime64:
    """Return the current date."""
    return np.datetime64("today")


def get_years(dates: Array) -> Ints:
    """Return the year of each date."""
    return dates.astype("M8[Y]").astype(np.int64) + 1970


def is_birth_column(name: str) -> bool:
    """Return whether a column's name indicates that it holds birth dates."""
    return _BIRTH_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) is not None


def compute_last_year(dates: Array) -> int:
    """Return the last year of the window that is centered on a column's training dates.

    >>> compute_last_year(np.array(["1955-03-25", "1969-03-15"], "M8[us]"))
    2012
    """
    years = get_years(dates[~np.isnat(dates)])
    if not len(years):
        return STRPTIME_LAST_YEAR
    center = (years.min() + years.max()) // 2 if np.ptp(years) < 100 else np.median(years)
    return int(center) + 50


def infer_last_year(short_years: Ints, current_year: int, name: str) -> int | None:
    """Return the last year of the window for these two-digit years, or None if it is ambiguous.

    The window ends at `current_year`, unless the years clearly continue across it.

    >>> [infer_last_year(np.array(years), 2027, "") for years in ([55, 69], [25, 27, 31], [31])]
    [2027, 2031, None]
    """
    years_ahead = np.unique((short_years - current_year - 1) % 100 + 1)  # from 1 to 100
    gaps = np.diff(years_ahead, append=years_ahead[0] + 100)  # the last spans `current_year`
    largest, is_birth = int(gaps.argmax()), is_birth_column(name)
    is_future = not is_birth and _FUTURE_NAME.search(name) is not None
    if gaps[-1] > 1 and gaps[largest] <= 2 * gaps[-1]:
        if is_future and years_ahead[0] <= _MAX_FUTURE_YEARS:
            return current_year + 50
        return current_year if is_birth or years_ahead[-1] > _MAX_FUTURE_YEARS else None
    if gaps[largest] < max(4 * gaps[-1], 10) and not is_future:
        return None
    last_year = current_year + int(years_ahead[largest])
    is_past = is_birth or (last_year - current_year > _MAX_FUTURE_YEARS and not is_future)
    return last_year - 100 if is_past else last_year
