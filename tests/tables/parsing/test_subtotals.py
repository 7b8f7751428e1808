"""Subtotal rows inside a table."""

import numpy as np
import pandas as pd
import pytest

from marginkit.tables import Reading, blocks, load_table

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "region": np.repeat(["North", "South", "East", "West"], 12),
        "units": RNG.integers(1, 50, 48),
        "sales": RNG.integers(100, 9000, 48) + 0.25,
        "y": RNG.choice(["won", "lost"], 48),
    }
)


def write_subtotals(path, template):
    text = "region,units,sales,y\n"
    for region, rows in CLEAN.groupby("region", sort=False):
        sums = {"units": rows.units.sum(), "sales": rows.sales.sum(), "mean": rows.sales.mean()}
        text += rows.to_csv(index=False, header=False) + template.format(region, **sums) + "\n"
    path.write_text(text + f"Grand Total,{CLEAN.units.sum()},{CLEAN.sales.sum()},\n")
    return path


@pytest.mark.parametrize("block_rows", [20, 1000])
@pytest.mark.parametrize(
    "template",
    [
        "Subtotal,{units},{sales},",
        "Subtotal,12,{mean},",
        "{} Total,{units},{sales},",
        "Total {},{units},{mean},",
        "Итого,,{sales},",
        "{},{units},{sales},Total",
        "{},{units},{sales},",
        ",{units},{sales},",
    ],
)
def test_subtotals_are_skipped_and_reported(tmp_path, monkeypatch, template, block_rows):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    frame, _, notes = load_table(write_subtotals(tmp_path / "t", template))
    pd.testing.assert_frame_equal(frame, CLEAN)
    assert "subtotal rows, from line 14" in notes[-1]


def test_subtotals_can_be_kept(tmp_path):
    path = write_subtotals(tmp_path / "t", "Subtotal,{units},{sales},")
    assert len(load_table(path, Reading(skip_footer=0)).frame) == 53


@pytest.mark.parametrize("label", ["Total", "Total knee replacement", None])
@pytest.mark.parametrize("column", ["region", "y"])
def test_rows_that_hold_no_sums_are_data(tmp_path, column, label):
    frame = CLEAN.copy()
    frame.loc[[3, 9, 20, 21, 40], column] = label
    frame.to_csv(tmp_path / "t", index=False)
    pd.testing.assert_frame_equal(load_table(tmp_path / "t").frame, frame)


def test_incomplete_rows_between_subtotals_are_data(tmp_path):
    path = write_subtotals(tmp_path / "t", "Subtotal,{units},{sales},")
    path.write_text(path.read_text().replace(",won\n", ",\n", 3))
    assert len(load_table(path).frame) == 48


def test_subtotals_in_a_workbook(tmp_path):
    path = write_subtotals(tmp_path / "t", "{} Total,{units},{sales},")
    pd.read_csv(path).to_excel(tmp_path / "t.xlsx", index=False)
    pd.testing.assert_frame_equal(load_table(tmp_path / "t.xlsx").frame, CLEAN)
