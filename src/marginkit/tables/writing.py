"""Writing frames as CSV, xlsx and Parquet. Text stays text, and is never a formula or a link."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError

from marginkit.runtime.archives import FilePath, atomic_write

MAX_SHEET_ROWS = 2**20 - 1  # below the header
MAX_SHEET_COLUMNS = 2**14
MAX_CELL_CHARACTERS = 2**15 - 1
_MAX_EXCEL_INTEGER = 10**15 - 1  # Excel keeps 15 digits
_MIN_WIDTH, _MAX_WIDTH, _N_MEASURED_ROWS = 10, 80, 1000
_FORMULA = r"^(?:[\pZ\t-\r\x1c-\x1f\x85]*[=+\-@]|[\t\r])"  # after any Unicode whitespace
_NUMBER_OR_SIGNS = r" *(?:[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?%?|[+-]+) *"


def format_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Return CSV in which a leading apostrophe escapes text that a spreadsheet would evaluate.

    >>> print(format_csv(pd.DataFrame({"@a": ["=1+1", "+1", "-1", "-", "-1+2"]})), end="")
    '@a
    '=1+1
    +1
    -1
    -
    '-1+2
    """
    names = _format_column(pd.Series(frame.columns, dtype=object)).to_pylist()
    columns = (_format_column(column) for _, column in frame.items())
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace").to_pylist()
    return "\n".join([",".join(names), *lines, ""] if header else [*lines, ""])


def _format_column(column: pd.Series) -> pa.Array:
    """Format a column as CSV fields. pandas' writer is slow, and does not quote a bare CR."""
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.string())
    text = pa.array(column.astype("str"), pa.string())
    is_number = pc.match_substring_regex(text, f"^(?:{_NUMBER_OR_SIGNS})$")
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), is_number)
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",\r\n]'), quoted, text)


def write_parquet(frames: Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write one or more frames with the same columns atomically, each as a row group."""
    tables = map(_convert_to_arrow, frames)
    first = next(tables)
    with atomic_write(path) as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _convert_to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert object columns to text, so that the schema does not depend on a batch's values."""
    columns = [c.astype("str") if c.dtype.kind == "O" else c for _, c in frame.items()]
    return pa.table(list(map(pa.array, columns)), names=list(map(str, frame.columns)))


def write_workbook(frames: Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write frames with the same columns atomically, as the only sheet of an xlsx file."""
    with create_workbook(path) as workbook:
        write_sheet(workbook, "Sheet1", frames)


@contextmanager
def create_workbook(path: FilePath) -> Iterator[Workbook]:
    """Open an XlsxWriter workbook that replaces `path` on success. Write its rows in order."""
    options = {
        "constant_memory": True,
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "use_zip64": True,
    }
    with atomic_write(path) as file, TemporaryDirectory() as directory:
        try:
            with Workbook(file, options | {"tmpdir": directory}) as workbook:
                yield workbook
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps


def write_sheet(workbook: Workbook, name: str, frames: Iterable[pd.DataFrame]) -> Any:
    """Add a sheet with a frozen header and a filter, and return it for further formatting."""
    sheet, n_rows, names = workbook.add_worksheet(name), 0, []
    for index, frame in enumerate(frames):
        _check_sheet_limit(n_rows + len(frame), MAX_SHEET_ROWS, "rows")
        if not index:
            names = list(map(str, frame.columns))
            _check_sheet_limit(len(names), MAX_SHEET_COLUMNS, "columns")
            sheet.set_row(0, None, workbook.add_format({"bold": True}))
            for column, text in enumerate(names):
                sheet.set_column(column, column, _get_column_width(text, frame.iloc[:, column]))
                _write_cell(sheet, 0, column, text, text)
        for row in frame.astype(object).where(frame.notna(), None).to_numpy().tolist():
            n_rows += 1
            for column, value in enumerate(row):
                if value is not None:
                    _write_cell(sheet, n_rows, column, value, names[column])
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, n_rows, max(len(names) - 1, 0))
    return sheet


def _get_column_width(name: str, column: pd.Series) -> int:
    """Return a width, in characters, that fits the name and the first rows' text."""
    lengths = [len(value) for value in column.iloc[:_N_MEASURED_ROWS] if isinstance(value, str)]
    return min(max(len(name) + 2, _MIN_WIDTH, *lengths) + 2, _MAX_WIDTH)


def _write_cell(sheet: Any, row: int, column: int, value: Any, column_name: str) -> None:
    """Write a boolean, a number that Excel stores exactly, or else text."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) <= _MAX_EXCEL_INTEGER
    ):
        sheet.write_number(row, column, value)
    else:
        text = str(value)
        if len(text) > MAX_CELL_CHARACTERS:
            unit = f"characters in data row {row} of column {column_name!r}"
            _check_sheet_limit(len(text), MAX_CELL_CHARACTERS, unit)
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it as XML
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text)


def _check_sheet_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ValueError(
            f"The output has at least {count:,} {unit}, and Excel's limit is {limit:,}. "
            "Write a .csv or .parquet file."
        )
