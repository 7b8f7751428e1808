"""Workbooks, Parquet, ARFF, KEEL and libsvm."""

import datetime
import decimal
import gzip
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from marginkit import TableEncoder, load_dataset, read_table
from marginkit.tables import Reading, detect_format, load_table, read_sparse, stream_sparse

ROWS = [["dose", "day", "y"]] + [
    [n + 0.125, datetime.date(2024, 2, n), "ab"[n % 2]] for n in (1, 2, 3)
]


def write_workbook(directory, merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(directory / "book.xlsx")
    return directory / "book.xlsx"


def write_text_file(directory, text):
    (directory / "table").write_text(text, encoding="utf-8")
    return directory / "table"


def test_sheet_is_detected_and_can_be_overridden(tmp_path):
    path = write_workbook(tmp_path, Notes=[["About"], ["this"]], Blank=[], Data=ROWS, Old=ROWS[:3])
    frame, dialect, notes = load_table(path)
    assert (dialect.sheet, len(frame)) == ("Data", 3)
    assert "'Notes', 'Old'" in notes[0]
    assert len(read_table(path, sheet="old")) == len(read_table(path, sheet=4)) == 2
    with pytest.raises(ValueError, match=r"`sheet='New'` does not exist\. Pass one of 'Notes'"):
        read_table(path, sheet="New")
    with pytest.raises(ValueError, match="empty"):
        read_table(path, sheet="Blank")


def test_a_table_anywhere_on_a_sheet(tmp_path):
    rows = [[], ["Results"], [], *ROWS, [], ["Total", None, None]]
    frame, dialect, _ = load_table(write_workbook(tmp_path, Data=[[None, *row] for row in rows]))
    assert (dialect.skip_rows, dialect.skip_footer) == (3, 1)
    assert frame.dose.tolist() == [1.125, 2.125, 3.125]
    assert frame.day.dt.day.tolist() == [1, 2, 3]


def test_numeric_cells_ignore_the_decimal_separator(tmp_path):
    path = write_workbook(tmp_path, Data=[["x", "y"], [1.234, 1], ["2,5", "007"], [3, True]])
    frame = read_table(path)
    assert frame.x.tolist() == [1.234, 2.5, 3]
    assert frame.y.tolist() == ["1", "007", "TRUE"]


def test_merged_cell_repeats_in_all_its_rows(tmp_path):
    assert read_table(write_workbook(tmp_path, "C2:C3", Data=ROWS)).y.tolist() == ["b", "b", "b"]


def test_error_cell_is_not_a_missing_value(tmp_path):
    frame = read_table(write_workbook(tmp_path, Data=[*ROWS, ["#DIV/0!", None, "a"]]))
    with pytest.raises(ValueError, match="'dose' holds numbers, but data row 4 has '#DIV/0!'"):
        TableEncoder().fit(frame)


def test_corrupt_binary_files_raise(tmp_path):
    pd.DataFrame({"a": range(99)}).to_parquet(tmp_path / "t.parquet")
    for path in write_workbook(tmp_path, Data=ROWS), tmp_path / "t.parquet":
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(ValueError, match=f"{path.name}: The file is truncated"):
            read_table(path)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "a,b\n1,2\n")
    with pytest.raises(ValueError, match="zip archive"):
        read_table(tmp_path / "t.zip")
    with pytest.raises(ValueError, match="directory"):
        read_table(tmp_path)


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "price": [decimal.Decimal("1.25"), None, decimal.Decimal(3)],
        "day": [datetime.date(2024, 2, 1), None, datetime.date(2025, 3, 4)],
        "at": pa.array([0, 10**9, None], pa.timestamp("s", "Europe/Oslo")),
        "grade": pa.array(["1", "2", "3"]).dictionary_encode(),
        "flag": [True, None, False],
        "y": [2**60 + 1, None, 1],
        "__index_level_0__": [7, 8, 9],
    }
    pq.write_table(pa.table(columns), tmp_path / "t", row_group_size=2)
    frame = read_table(tmp_path / "t", ["y"])
    assert frame.pop("y").fillna("").tolist() == [str(2**60 + 1), "", "1"]
    kinds = [column.kind for column in TableEncoder().fit(frame).columns_]
    assert kinds == ["number", "date", "date", "category", "category"]
    assert frame.price[0] == 1.25


def test_arff_dense_and_sparse(tmp_path):
    text = r"""% A comment, with commas
@RELATION 'a b'
@ATTRIBUTE 'body mass' NUMERIC
@attribute said string
@attribute day date "yyyy-MM-dd"
@attribute y {'+1', "-1"}
@data
1.234, 'it\'s, café', 2024-02-01, '+1'
% another
?,"a, b",?,-1
{1 'c, d', 2 ?}
"""
    frame = read_table(write_text_file(tmp_path, text))
    np.testing.assert_array_equal(frame["body mass"], [1.234, np.nan, 0])
    assert frame.said.tolist() == ["it's, café", "a, b", "c, d"]
    assert frame.y.tolist() == ["+1", "-1", "+1"]
    assert frame.day[0] == pd.Timestamp("2024-02-01")
    with pytest.raises(ValueError, match="Line 12 has 2 cells"):
        read_table(write_text_file(tmp_path, text + "1,2\n"))


def test_keel(tmp_path):
    text = (
        "@relation r\n@attribute a real[0.0, 9]\n@attribute y{0, 1}\n@inputs a\n@outputs y\n@data\n"
    )
    frame = read_table(write_text_file(tmp_path, text + "2.5, 1 \n<null>, 0\n"))
    np.testing.assert_array_equal(frame.a, [2.5, np.nan])
    assert frame.y.tolist() == ["1", "0"]


def test_libsvm_dense_and_sparse(tmp_path):
    text = "# comment\n+1 1:0.5 3:2 \n-1\n\n-1 2:1e-1 # remark\n"
    path = tmp_path / "t.gz"
    path.write_bytes(gzip.compress(text.encode()))
    X, labels = read_sparse(path)
    frame = read_table(path)
    assert labels.tolist() == frame.pop("target").tolist() == ["+1", "-1", "-1"]
    assert X.toarray().tolist() == [[0, 0.5, 0, 2], [0, 0, 0, 0], [0, 0, 0.1, 0]]
    assert frame.columns.tolist() == ["x1", "x2", "x3"]
    np.testing.assert_array_equal(frame, X.toarray()[:, 1:])
    assert read_sparse(path, n_features=6)[0].shape == (3, 6)
    assert next(stream_sparse(path, None, 2))[0].toarray().tolist() == [[0, 0.5], [0, 0], [0, 0]]


def test_libsvm_names_a_bad_line(tmp_path):
    with pytest.raises(ValueError, match="Line 3 is not a label and index:value pairs"):
        read_sparse(write_text_file(tmp_path, "1 1:1\n0 2:1\n1 1:x\n0 1:1\n"))


def test_wide_libsvm_is_read_only_sparse(tmp_path):
    path = write_text_file(tmp_path, "1 1:1\n0 5000000:1\n")
    assert read_sparse(path)[0].shape == (2, 5_000_001)
    with pytest.raises(ValueError, match="`model='svm'`"):
        read_table(path)


def test_times_of_day_are_not_libsvm(tmp_path):
    path = write_text_file(tmp_path, "n at\n1 10:30\n2 11:45\n")
    assert detect_format(path) == "csv"
    assert detect_format(path, Reading(format="libsvm")) == "libsvm"


def test_libsvm_labels_that_are_equal_numbers_are_one_class(tmp_path):
    path = write_text_file(tmp_path, "+1 1:1\n-1 1:2\n1 1:3\n1.0 1:4\n-1e0 1:5\n")
    assert read_sparse(path)[1].tolist() == ["+1", "-1", "+1", "+1", "-1"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([12345678901, 7], pa.decimal128(38, 0)), ["12345678901", "7"]),
        (pa.array([10**30 + 1, 10**30], pa.decimal256(50, 0)), [str(10**30 + 1), str(10**30)]),
        (pa.array([decimal.Decimal("1e-9")], pa.decimal64(12, 9)), ["0.000000001"]),
        (pa.array([12345678901.0, 0.1]), ["12345678901", "0.1"]),
        (pa.array([0.1], pa.float32()), ["0.1"]),
        (pa.array(np.array([1.5], np.float16)), ["1.5"]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array(["é".encode(), b"\xff\x00"]), ["é", "0xff00"]),
        (pa.array([bytes(16)], pa.uuid()), ["00000000-0000-0000-0000-000000000000"]),
        (pa.array([[1, 2], []]), ["[1, 2]", "[]"]),
        (pa.array([{"a": 1}]), ['{"a": 1}']),
        (pa.array(['{"a": 1}'], pa.json_()), ['{"a": 1}']),
        (pa.array([datetime.time(1, 2, 3)]), ["01:02:03"]),
        (pa.array(pd.Series(pd.period_range("2024-01", periods=1, freq="M"))), ["2024-01"]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_parquet_values_are_exact_as_text(tmp_path, values, expected):
    values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    pq.write_table(pa.table({"x": values, "typed": values}), tmp_path / "t")
    frame = read_table(tmp_path / "t", ["x"])
    assert frame.x.fillna("null").tolist() == [*expected, "null"]
    assert frame.typed.nunique() == len(expected)


def test_parquet_types_are_never_inferred(tmp_path):
    columns = {
        "version": ["1.10", "1.1"],
        "code": ["12", "13"],
        "id": pa.array([12345678901, 2**60 + 1], pa.decimal128(38, 0)),
        "count": [2**60 + 1, None],
        "__null_dask_index__": [0, 1],
    }
    pq.write_table(pa.table(columns), tmp_path / "t")
    frame = read_table(tmp_path / "t")
    assert frame.columns.tolist() == ["version", "code", "id", "count"]
    assert [frame[name][0] for name in frame] == ["1.10", "12", 12345678901, 2**60 + 1]
    assert TableEncoder().fit(frame[["version"]]).columns_[0].kind == "category"


def test_parquet_keeps_a_named_index_and_categorical_numbers(tmp_path):
    frame = pd.DataFrame({"grade": pd.Categorical([1, 2])}, pd.Index(["a", "b"], name="id"))
    frame.to_parquet(tmp_path / "t")
    frame = read_table(tmp_path / "t")
    assert (frame.grade.dtype, frame.id.tolist()) == ("category", ["a", "b"])


def test_parquet_strings_can_be_the_time_column(tmp_path):
    days = pd.date_range("2024-01-01", periods=20)
    frame = pd.DataFrame({"day": days.astype("str"), "x": np.arange(20) % 3, "y": ["a", "b"] * 10})
    frame.to_parquet(tmp_path / "t")
    assert load_dataset(tmp_path / "t", "y", time="day").times.tolist() == days.tolist()


def load_arff(directory, declared_type, rows):
    header = f"@relation r\n@attribute\tn\tREAL % first\n@attribute x {declared_type} % x\n@data\n"
    return load_table(write_text_file(directory, header + rows))


@pytest.mark.parametrize(
    ("declared_type", "rows", "expected"),
    [
        ("{yes,no}", "1,yes % checked\n2\tno\n3 yes%\n4,no,\n", ["yes", "no", "yes", "no"]),
        ("{yes no}", "{0 1} % default\n{0 2 1 no}\n{}\n", ["yes", "no", "yes"]),
        ("{'5%', '{a}'}", "1,'5%'\n{1 \"{a}\"}\n", ["5%", "{a}"]),
        ("{a b, O'Neil}", "1,a b\n2, O'Neil\n", ["a b", "O'Neil"]),
        ("string", "1,12\n2,1.10\n3,'?'\n", ["12", "1.10", "?"]),
        ("string", r"1,'a\tb\n\101\\\%'", ["a\tb\nA\\%"]),
        ("integer", "1,007\n2,1.5e1\n3,2d\n", [7, 15, 2]),
        ("date 'yy-MM-dd'", "1,01-02-03\n", [pd.Timestamp("2001-02-03")]),
        ("date yyyyMMdd", "1,20010203\n", [pd.Timestamp("2001-02-03")]),
        ("date 'MM/dd/yyyy'", "1,02/03/2001\n", [pd.Timestamp("2001-02-03")]),
        ("date 'd MMMM yyyy h a'", "1,'3 March 2001 12 AM'\n", [pd.Timestamp("2001-03-03")]),
        ("date 'yyyy-D HH:mmZ'", "1,'2001-32 10:00+0100'\n", [pd.Timestamp("2001-02-01 09:00Z")]),
        ("date", "1,2001-02-03T04:05:06\n", [pd.Timestamp("2001-02-03 04:05:06")]),
    ],
)
def test_arff_syntax(tmp_path, declared_type, rows, expected):
    assert load_arff(tmp_path, declared_type, rows).frame.x.tolist() == expected


def test_arff_row_weights_give_a_note(tmp_path):
    frame, _, [note] = load_arff(tmp_path, "{a,b}", "1,b,{2}\n{0 3}, {0.5}\n")
    assert frame.to_numpy().tolist() == [[1, "b"], [3, "a"]]
    assert "weights" in note


@pytest.mark.parametrize(
    ("declared_type", "row", "message"),
    [
        ("{a,b}", "1,c", "Line 5 has 'c' in column 'x', which is not a declared value"),
        ("real", "1,2x", "not a number"),
        ("date yyyy-MM-dd", "1,2001-02-30", "not a date in 'yyyy-MM-dd'"),
        ("real", "{2 1}", "an index below 2"),
        ("relational", "", "Line 3 is not"),
    ],
)
def test_invalid_arff_raises(tmp_path, declared_type, row, message):
    with pytest.raises(ValueError, match=message):
        load_arff(tmp_path, declared_type, row)


def test_a_formatted_empty_cell_does_not_extend_a_sheet(tmp_path):
    book = openpyxl.load_workbook(path := write_workbook(tmp_path, Data=ROWS))
    book.active["AZ1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    assert read_table(path).shape == (3, 3)


@pytest.mark.parametrize("dimension", [b"", b'<dimension ref="A1:C4"/>'])
def test_sheet_size_does_not_depend_on_its_dimension(tmp_path, dimension):
    book = openpyxl.load_workbook(path := write_workbook(tmp_path, Data=ROWS))
    book.active["AZ1048576"] = 1
    book.save(path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "t", "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb"<dimension[^>]*>", dimension, source.read(name)))
    with pytest.raises(ValueError, match=r"54,525,952 cells.*stray cells"):
        read_table(tmp_path / "t")
