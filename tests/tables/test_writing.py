import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from marginkit.cli.output import write_rows
from marginkit.tables import writing
from marginkit.tables.writing import format_csv


def round_trip(frame):
    return list(csv.reader(io.StringIO(format_csv(frame), newline="")))


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+A1", "-1+2", " =1", "\t=1", "\r=1"])
def test_a_formula_stays_text(text, dtype):
    assert round_trip(pd.DataFrame({text: pd.Series([text], dtype=dtype)})) == [[f"'{text}"]] * 2


@pytest.mark.parametrize("text", ["+1", "-1", "-0.5", "007", "a,b", 'a"b', "a\nb", "a\r=1", "None"])
def test_anything_else_is_unchanged(text):
    assert round_trip(pd.DataFrame({"a": [text], "b": [0.1 + 0.2]}))[1:] == [[text, str(0.1 + 0.2)]]


def test_workbook_columns_fit_their_text_up_to_a_limit(tmp_path):
    frame = pd.DataFrame({"a": ["x" * 40], "b": [0.5], "c": ["x" * 500]})
    writing.write_workbook([frame], tmp_path / "out.xlsx")
    dimensions = openpyxl.load_workbook(tmp_path / "out.xlsx").active.column_dimensions
    assert [int(dimensions[letter].width) for letter in "ABC"] == [42, 12, 80]


TEXTS = ["=1+1", "{=A1}", "https://example.org", "007", "<r><t>a</t></r>", "<r>&</r>", "#N/A"]


def test_workbook_keeps_text_as_text(tmp_path):
    frame = pd.DataFrame({"=id": TEXTS, "p": 0.25, "flagged": True, "n": 2**60, "x": np.nan})
    write_rows([frame[:2], frame[2:]], tmp_path / "t.xlsx", as_json=False)
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(c.value, c.data_type, c.hyperlink) for c in sheet["A"]] == [
        (text, "s", None) for text in ["=id", *TEXTS]
    ]
    assert [cell.value for cell in sheet[8]] == ["#N/A", 0.25, True, str(2**60), None]


def test_parquet_schema_does_not_depend_on_the_first_batch(tmp_path):
    first = pd.DataFrame({"id": [None], "p": [0.5], "reasons": [[]]})
    second = pd.DataFrame({"id": ["007"], "p": [0.1], "reasons": [["a", "b"]]})
    write_rows([first, second], tmp_path / "t.parquet", as_json=False)
    rows = pd.read_parquet(tmp_path / "t.parquet").fillna("").to_numpy().tolist()
    assert rows == [["", 0.5, ""], ["007", 0.1, "a; b"]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["a"] * 3, "at least 4 rows"), (["a" * 40_000], "40,000 characters in data row 2 .* 'id'")],
)
def test_exceeding_an_excel_limit_keeps_the_old_file(tmp_path, monkeypatch, cells, message):
    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 3)
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(ValueError, match=message):
        writing.write_workbook([pd.DataFrame({"id": ["a"]}), pd.DataFrame({"id": cells})], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
