"""Workbooks: xlsx, xls, xlsb and ods."""

import datetime
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import batched, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy import python_calamine as calamine
lazy from python_calamine import CalamineSheet, CalamineWorkbook

from marginkit.core.formatting import format_list
from marginkit.runtime.memory import require_memory
from marginkit.tables import limits
from marginkit.tables.blocks import (
    Block,
    ReadRequest,
    TableSource,
    build_ragged_block,
    get_block_size,
)
from marginkit.tables.column_names import normalize_name
from marginkit.tables.formats.errors import report_corruption
from marginkit.tables.options import FileDialect
from marginkit.tables.parsing.footer_detection import iter_data_blocks
from marginkit.tables.parsing.header_detection import MAX_PREAMBLE_ROWS, detect_header
from marginkit.tables.parsing.rows import sample_rows

# The start tag of a cell with content. A cell that is only formatted takes no memory.
_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]+)(\d+)["'][^<>]*+(?<!/)>\s*+<(?!/|v\s*/)""")
_CHUNK_BYTES = 2**22
_MAX_TAG_BYTES = 1024
_BYTES_PER_CELL = 32
_SIZE_REMEDY = "Delete any stray cells far from the table, or save the sheet as CSV."
_READ_ERRORS = calamine.CalamineError, zipfile.BadZipFile, zlib.error


@contextmanager
def open_source(path: Path, request: ReadRequest) -> Iterator[TableSource]:
    """Open one sheet of a workbook."""
    source, options = TableSource(FileDialect("excel")), request.options
    with report_corruption("a workbook without a password", *_READ_ERRORS):
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _load_sheet(workbook, _select_sheet(workbook, request, source.notes))
    source.update_dialect(sheet=sheet.name)
    rows = _iter_rows(sheet, skip_rows=options.skip_rows or 0)
    sample = sample_rows((number, map(_format_cell, cells)) for number, cells in rows)
    header = detect_header(sample, request, source)
    blocks = _iter_blocks(sheet, skip_rows=header.resume_line - 1)
    source.blocks = iter_data_blocks(blocks, header, request, source)
    yield source


def _check_workbook_size(path: Path) -> None:
    """Reject a workbook that would exhaust the memory. A sheet is loaded as a dense grid."""
    with zipfile.ZipFile(path) as archive:
        if not any(name.startswith(("xl/", "content.xml")) for name in archive.namelist()):
            raise ValueError("The file is a zip archive, not a workbook. Extract the table first.")
        n_bytes, n_cells = sum(entry.file_size for entry in archive.infolist()), 0
        limits.check_limit(n_bytes, limits.MAX_WORKBOOK_BYTES, "uncompressed bytes", _SIZE_REMEDY)
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as entry:
                    n_cells = max(n_cells, _count_range_cells(entry))
    limits.check_limit(n_cells, limits.MAX_SHEET_CELLS, "cells in a sheet's range", _SIZE_REMEDY)
    require_memory(2 * n_bytes + _BYTES_PER_CELL * n_cells, "Opening the workbook", _SIZE_REMEDY)


def _count_range_cells(sheet_xml: IO[bytes]) -> int:
    """Return the size of the range that holds all values. A sheet's <dimension> is unreliable."""
    letters: set[bytes] = set()
    row_bounds: list[int] = []
    text = b""
    while chunk := sheet_xml.read(_CHUNK_BYTES):
        text = text[-_MAX_TAG_BYTES:] + chunk
        if cells := _CELL.findall(text):
            letters.update(column for column, _ in cells)
            rows = list(map(int, {row for _, row in cells}))
            row_bounds += min(rows), max(rows)
    if not letters:
        return 0
    columns = [
        reduce(lambda n, letter: 26 * n + letter - ord("A") + 1, name, 0) for name in letters
    ]
    return (max(columns) - min(columns) + 1) * (max(row_bounds) - min(row_bounds) + 1)


def _select_sheet(workbook: CalamineWorkbook, request: ReadRequest, notes: list[str]) -> str:
    """Return the name of the requested sheet, or else of the first that holds the table."""
    sheets = [s for s in workbook.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if (requested := request.options.sheet) is not None:
        aliases = {str(number): name for number, name in enumerate(names, 1)}
        aliases |= {name.casefold(): name for name in names}
        if (alias := str(requested).casefold()) in aliases:
            return aliases[alias]
        raise ValueError(
            f"`sheet={requested!r}` does not exist. Pass one of {format_list(names, 25)}."
        )
    names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible] or names
    if not names:
        raise ValueError("The workbook has no worksheet. Export the table again.")
    if len(names) == 1:
        return names[0]
    keys = set(map(normalize_name, request.expected_names))
    n_matches, sizes = {}, {}
    for name in names:
        sheet = _load_sheet(workbook, name)
        rows = islice(_iter_rows(sheet), MAX_PREAMBLE_ROWS if keys else 0)
        matches = (keys & {normalize_name(str(cell)) for cell in cells} for _, cells in rows)
        n_matches[name] = max(map(len, matches), default=0)
        # A single column, which is usually prose, counts for almost nothing.
        sizes[name] = sheet.height * (sheet.width - 0.99) if sheet.width else 0
    candidates = [name for name in names if n_matches[name] == max(n_matches.values())]
    max_size = max(sizes[name] for name in candidates)
    selected = next(name for name in candidates if sizes[name] >= max_size / 4)
    if others := [name for name in names if name != selected and sizes[name]]:
        notes.append(f"Read sheet {selected!r}. For {format_list(others)}, pass `sheet`.")
    return selected


def _load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # in ods
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _iter_rows(sheet: CalamineSheet, skip_rows: int = 0) -> Iterator[tuple[int, list[Any]]]:
    """Yield row numbers, from 1, and cells. A vertically merged cell repeats in each row."""
    if sheet.start is None:
        return
    _, first_column = sheet.start
    merges_by_top: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    with suppress(calamine.MergedCellsNotLoaded, calamine.MergedCellsNotSupported):
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            if left == right and 0 <= left - first_column < sheet.width:
                merges_by_top[top].append((left - first_column, bottom))
    active: list[tuple[int, int, Any]] = []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, cells in enumerate(rows):
        active = [(column, bottom, value) for column, bottom, value in active if bottom >= index]
        active += [
            (column, bottom, cells[column]) for column, bottom in merges_by_top.get(index, ())
        ]
        for column, _, value in active:
            cells[column] = value
        if index >= skip_rows:
            yield index + 1, cells


def _iter_blocks(sheet: CalamineSheet, skip_rows: int) -> Iterator[Block]:
    for rows in batched(
        _iter_rows(sheet, skip_rows), get_block_size(sheet.width) // 4, strict=False
    ):
        numbers = [[c if type(c) in (int, float) else np.nan for c in cells] for _, cells in rows]
        text_rows = {number: list(map(_format_cell, cells)) for number, cells in rows}
        block = build_ragged_block(text_rows, sheet.width)
        yield block._replace(numeric_cells=np.array(numbers, dtype=np.float64))


def _format_cell(cell: Any) -> str:
    """Format a cell as a spreadsheet displays it by default."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.timedelta):
        return _format_cell(cell.total_seconds())
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
