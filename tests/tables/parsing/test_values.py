"""Parsing strings as numbers, dates and labels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marginkit import TableEncoder, read_table
from marginkit.tables.parsing.dates import parse_dates
from marginkit.tables.parsing.numbers import parse_numbers


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(separator="\t", options=None, **columns):
        pd.DataFrame(columns).assign(k="z").to_csv(tmp_path / "t", sep=separator, index=False)
        return read_table(tmp_path / "t", **(options or {}))

    return read_columns


@pytest.mark.parametrize(
    "labels",
    [
        ["yes", "no"],
        ["None", "Mild"],
        ["007", "07"],
        ["+1", "-1"],
        ["NA", "EU"],
        ["true", "FALSE"],
        ["None", "None"],
        ["0x1F", "0x20"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_labels_are_kept_as_written(read_columns, labels):
    assert read_columns(y=labels * 3).y.tolist() == labels * 3


def test_equivalent_unicode_forms_make_one_label(read_columns):
    assert read_columns(y=["caf\u00e9", "cafe\u0301", "tea"]).y.tolist() == ["caf\u00e9"] * 2 + [
        "tea"
    ]
    assert read_columns(y=["cafe\u0301", "tea"]).y.tolist() == ["cafe\u0301", "tea"]


def test_text_columns_are_never_parsed(read_columns):
    labels = ["1.0", "1", "1.50"]
    assert read_columns(y=labels, options={"text_columns": ["Y"]}).y.tolist() == labels
    with pytest.raises(ValueError, match="no column named 'label'"):
        read_columns(y=labels, options={"text_columns": ["label"]})


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "?", "", " 3 ", "NA", "#N/A"], [1, np.nan, np.nan, 3, np.nan, np.nan]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1\u00a0234,5", "1'000", "0,125"], [1234.5, 1000, 0.125]),
        (["$1,200.50", "($3)", "-$4"], [1200.5, -3, -4]),
        (["50%", "2.5 %", "1e2"], [0.5, 0.025, 100]),
        (["\u22125", "\uff11\uff12", "3-"], [-5, 12, -3]),
        (["+1.5", "-2.25", "007.5"], [1.5, -2.25, 7.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
    ],
)
def test_formatted_numbers_are_parsed(read_columns, cells, numbers):
    np.testing.assert_allclose(read_columns(x=cells).x, numbers)


def test_ambiguous_decimal_separator_follows_other_columns_or_raises(read_columns):
    assert read_columns(x=["1.234", "5"], w=["0,5", "1"]).x.tolist() == [1234, 5]
    assert read_columns(x=["1,234", "5"], w=["0.5", "1"]).x.tolist() == [1234, 5]
    for separator, cell in (",", "1,234"), (";", "1.234"):
        with pytest.raises(ValueError, match=f"'x' has numbers such as '{cell}'.*`decimal="):
            read_columns(separator, x=[cell, "5"])
    assert read_columns(x=["1,234", "5"], options={"decimal": ","}).x.tolist() == [1.234, 5]


def test_decimal_option_that_contradicts_the_values_raises(read_columns):
    with pytest.raises(ValueError, match=r"'x' has '1\.5', but the decimal separator is ','"):
        read_columns(x=["1.5", "2"], options={"decimal": ","})


def test_decimal_separator_applies_to_numbers_with_units(read_columns):
    cells = ["1,500 kg", "2,250 kg", "3 kg"]
    assert read_columns(x=cells, options={"decimal": ","}).x.tolist() == [
        "1.5 kg",
        "2.25 kg",
        "3 kg",
    ]
    frame = read_columns(x=cells, w=["0.5", "1", "2"])
    assert frame.x.tolist() == ["1500 kg", "2250 kg", "3 kg"]
    assert TableEncoder().fit(frame).columns_[0].unit == "kg"


def test_ambiguous_date_order_follows_other_columns_or_raises(read_columns):
    days = ["01/02/2024", "03/04/2024"]
    with pytest.raises(ValueError, match=r"'d' has dates such as '01/02/2024'.*`date_order="):
        read_columns(d=days)
    assert read_columns(d=days, e=["13/01/2024", ""]).d.dt.month.tolist() == [2, 4]
    assert read_columns(d=days, options={"date_order": "mdy"}).d.dt.month.tolist() == [1, 3]


@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_round_trip(numbers, separators):
    formatted = [f"{number:,.2f}" for number in numbers]
    cells = pa.array([text.translate(str.maketrans(",.", separators)) for text in formatted])
    assert parse_numbers(cells).values.tolist() == [float(t.replace(",", "")) for t in formatted]


@given(
    st.lists(st.integers(0, 3 * 10**9), min_size=1),
    st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%SZ", None),
            ("%d.%m.%Y %H:%M:%S", "dmy"),
            ("%m/%d/%y %I:%M:%S %p", "mdy"),
            ("%d-%b-%Y %H:%M:%S", None),
            ("%B %d, %Y %H:%M:%S", None),
        ]
    ),
)
def test_formatted_dates_round_trip(seconds, style):
    date_format, order = style
    timestamps = pd.to_datetime(seconds, unit="s")
    dates = parse_dates(pa.array(timestamps.strftime(date_format).tolist()), order)
    assert (dates.values == timestamps).all()
