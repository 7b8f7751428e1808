"""Streaming inference data with the training column types, and size limits."""

import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from marginkit import TableEncoder, read_table
from marginkit.runtime.memory import TooLargeError
from marginkit.tables import blocks, limits, load_table, stream_table

TRAINING = "id;code;y;mass;day\n" + "".join(
    f"{n:03};{['07', '7', 'x'][n % 3]};{'ab'[n % 2]};{n},5;{n + 1}/02/2024\n" for n in range(24)
)


@pytest.fixture
def read_inference_data(tmp_path):
    (tmp_path / "training").write_text(TRAINING)
    frame, dialect, _ = load_table(tmp_path / "training", text_columns=["y"])
    columns = TableEncoder().fit(frame.drop(columns="y")).columns_

    def read_inference_data(text):
        (tmp_path / "inference").write_text(text)
        options = {"columns": columns, "like": dialect, "target": "y", "text_columns": ["id"]}
        return pd.concat(stream_table(tmp_path / "inference", **options))

    return read_inference_data


def test_streamed_blocks_equal_the_loaded_table(read_inference_data, monkeypatch, tmp_path):
    expected = read_table(tmp_path / "training")[["code", "mass", "day", "id"]]
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 5)
    pd.testing.assert_frame_equal(read_inference_data(TRAINING + "Total;;;288,0;\n"), expected)


@pytest.mark.parametrize(
    "text",
    [
        "Day;extra;MASS;code\n01/02/2024;1,2,3;1,500;7\n",
        "New cases\n\nday;mass;code\n01/02/2024;1,500;7\n",
        "001;7;a;1,500;01/02/2024\n",
        "001;7;1,500;01/02/2024\n",
        "001;7;a;1,500;01/02/2024;\n",
        "day,mass,code\n2024-02-01,1.500,7\n",
    ],
)
def test_one_row_is_read_as_in_training(read_inference_data, text):
    row = read_inference_data(text)[["code", "mass", "day"]].to_numpy().tolist()
    assert row == [["7", 1.5, pd.Timestamp("2024-02-01")]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code;day\n7;01/02/2024\n", "no column named 'mass'"),
        (
            TRAINING + "9;7;a;heavy;01/02/2024\n",
            "'mass' holds numbers, but data row 25 has 'heavy'",
        ),
        (TRAINING + "9;7;a;1;31/02/2024\n", "'day' holds dates, but data row 25"),
        ("7;1,5;01/02/2024\n", "3 columns and no header"),
        ("code;mass;day\n" + "7;1;01/02/2024\n" * 9 + "7;1;01/13/2024\n", "`date_order='mdy'`"),
    ],
    ids=lambda value: value[-12:],
)
def test_incompatible_table_raises(read_inference_data, monkeypatch, text, message):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 5)
    with pytest.raises(ValueError, match=message):
        read_inference_data(text)


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 2000)
    columns = TableEncoder().fit(pd.DataFrame({"x": [0.5, 1], "c": ["u", "v"]})).columns_
    peaks = []
    for n_rows in 40_000, 160_000:
        (tmp_path / "t").write_text("x,c\n" + "1.25,some longer words\n" * n_rows)
        tracemalloc.start()
        frames = stream_table(tmp_path / "t", columns=columns)
        sizes, allocated_bytes = np.array(
            [(len(frame), pa.total_allocated_bytes()) for frame in frames]
        ).T
        peaks.append(tracemalloc.get_traced_memory()[1] + allocated_bytes.max())
        tracemalloc.stop()
        assert sizes.sum() == n_rows
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_ROWS", "rows"),
        ("MAX_CELLS", "cells"),
        ("MAX_UNCOMPRESSED_BYTES", "uncompressed bytes"),
    ],
)
def test_limits_apply_only_to_tables_read_into_memory(tmp_path, monkeypatch, limit, message):
    path = tmp_path / "t.gz"
    path.write_bytes(gzip.compress(b"x,c\n" + b"1.5,u\n2.5,v\n" * 1000))
    columns = TableEncoder().fit(read_table(path)).columns_
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(TooLargeError, match=rf"t\.gz: .*{message}; the limit is 1,000"):
        read_table(path)
    assert sum(map(len, stream_table(path, columns=columns))) == 2000


def test_too_many_columns_or_an_overlong_line(tmp_path):
    (tmp_path / "wide").write_text(("1," * limits.MAX_COLUMNS + "1\n") * 2)
    with pytest.raises(TooLargeError, match="20,001 columns"):
        read_table(tmp_path / "wide")
    (tmp_path / "long").write_bytes(gzip.compress(b"a" * 2 * limits.MAX_LINE_LENGTH, 1))
    with pytest.raises(TooLargeError, match="characters in a line"):
        read_table(tmp_path / "long")


def test_an_isolated_cell_in_the_far_corner_of_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(TooLargeError, match="stray cells"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("block_rows", [2, 1000])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_an_empty_row_inside_the_table_is_streamed(tmp_path, monkeypatch, suffix, block_rows):
    frame = pd.DataFrame({"x": np.arange(60) + 0.5, "c": ["u", "v"] * 30})
    frame.loc[[0, 7, 8, 9, 10, 58]] = None
    columns, path = TableEncoder().fit(frame).columns_, tmp_path / f"t.{suffix}"
    if suffix == "csv":  # blank lines, and empty rows below the table, are not rows
        path.write_text(frame.to_csv(index=False).replace("u\n", "u\n\n") + ",\n,\n")
    else:
        frame.to_excel(path, index=False)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 4 * block_rows)
    pd.testing.assert_frame_equal(pd.concat(stream_table(path, columns=columns)), frame)
    assert len(read_table(path)) == 54


def test_a_blank_line_of_a_one_column_table_is_streamed(tmp_path):
    (tmp_path / "t").write_text('x\n1.5\n\n""\n2.5\n\n')
    columns = TableEncoder().fit(pd.DataFrame({"x": [0.5, 1]})).columns_
    [frame] = stream_table(tmp_path / "t", columns=columns)
    np.testing.assert_array_equal(frame.x, [1.5, np.nan, np.nan, 2.5])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["<0,50", "2,5"], ["<0,50", "2,5"]),
        (["<1,500", "2"], ["<1.5000", "2.0000"]),
        (["01:02:03", "1h 30m"], ["01:02:03", "1h 30m"]),
    ],
)
def test_censored_numbers_and_durations_are_streamed_as_text(read_inference_data, cells, expected):
    text = "code;mass;day\n" + "".join(f"7;{cell};01/02/2024\n" for cell in cells)
    assert read_inference_data(text).mass.tolist() == expected


def test_two_digit_years_are_streamed_in_the_century_of_training(tmp_path):
    (tmp_path / "t").write_text("day,x\n25/03/55,1\n15/03/69,2\n")
    columns = TableEncoder().fit(read_table(tmp_path / "t")).columns_
    (tmp_path / "t").write_text("day,x\n25/03/26,1\n")
    [frame] = stream_table(tmp_path / "t", columns=columns)
    assert frame.day[0] == pd.Timestamp("1926-03-25")
