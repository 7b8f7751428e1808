"""Two-digit years and time zones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from marginkit import read_table
from marginkit.tables.parsing import centuries
from marginkit.tables.parsing.dates import parse_dates


@pytest.fixture(autouse=True)
def fix_today(monkeypatch):
    monkeypatch.setattr(centuries, "get_today", lambda: np.datetime64("2027-01-07"))


def parse_years(years, **options):
    dates = parse_dates(pa.array([f"25/03/{year % 100:02}" for year in years]), **options)
    return centuries.get_years(dates.values).tolist()


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", [1955, 1969]),
        ("x", range(1935, 2010)),
        ("x", range(1920, 2000)),
        ("x", [1998, 2005, 2024]),
        ("x", range(2020, 2036)),
        ("DateOfBirth", [1930, 1945]),
        ("dob", range(1915, 1950)),
        ("born", [1927, 1950, 1980]),  # March 2027 is in the future
        ("born", [2024, 2026]),
        ("expiry", [2029, 2033]),
    ],
)
def test_a_column_has_one_century_rule(name, years):
    assert parse_years(years, name=name) == list(years)


@pytest.mark.parametrize("years", [[30, 45], range(100)])
def test_an_ambiguous_century_raises(years):
    with pytest.raises(ValueError, match=r"'x' has two-digit years.*could be 19\d\d or 20\d\d"):
        parse_years(years, name="x")


def test_a_fitted_century_rule_does_not_depend_on_the_batch():
    assert parse_years([30], last_year=2012) == [1930]
    assert parse_years([26, 45], last_year=2047, name="born") == [2026, 1945]
    assert parse_years([55, 69], last_year=None, name="born") == [2055, 1969]


def test_a_time_zone_gives_an_aware_dtype(tmp_path):
    (tmp_path / "t").write_text("aware,naive\n2024-01-31T10:00+02:00,2024-01-31T10:00\n?,?\n")
    frame = read_table(tmp_path / "t")
    assert frame.aware[0] == pd.Timestamp("2024-01-31 08:00Z")
    assert frame.naive[0] == pd.Timestamp("2024-01-31 10:00")


def test_dates_with_and_without_a_zone_raise():
    with pytest.raises(ValueError, match="'x' has dates with a time zone"):
        parse_dates(pa.array(["2024-01-31T10:00Z", "2024-01-31T10:00"]), name="x")
