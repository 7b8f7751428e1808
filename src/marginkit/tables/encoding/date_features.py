"""The numeric features of a date."""

import calendar

import numpy as np

from marginkit.runtime.types import Array, Floats

DATE_PARTS = ("time", "season_sin", "season_cos", "weekday", "hour_sin", "hour_cos")


def compute_date_parts(dates: Array) -> Floats:
    """Return the `DATE_PARTS` of each date, of shape (6, n_rows), with NaN for NaT."""
    one_day, midnight = np.timedelta64(1, "D"), dates.astype("M8[D]")
    epoch_days = (midnight - np.datetime64(0, "D")) / one_day
    day_fraction = (dates - midnight) / one_day
    season = _encode_cycle((midnight - dates.astype("M8[Y]")) / one_day / 365.25)
    weekday = (epoch_days + calendar.THURSDAY) % 7
    return np.array([epoch_days + day_fraction, *season, weekday, *_encode_cycle(day_fraction)])


def _encode_cycle(fraction: Floats) -> Floats:
    # Rounded, so that the sine at noon equals the sine at midnight exactly.
    return np.array([np.sin(2 * np.pi * fraction), np.cos(2 * np.pi * fraction)]).round(12)
