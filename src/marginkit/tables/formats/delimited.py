"""Delimited text, such as CSV and TSV. Arrow parses regular batches, and `csv` all others."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from marginkit.core.formatting import truncate_text
from marginkit.tables.blocks import (
    Block,
    ReadRequest,
    TableSource,
    build_block,
    build_ragged_block,
    get_block_size,
)
from marginkit.tables.formats.text import LineReader, open_text
from marginkit.tables.limits import MAX_LINE_LENGTH
from marginkit.tables.options import SEPARATORS
from marginkit.tables.parsing.footer_detection import iter_data_blocks
from marginkit.tables.parsing.header_detection import detect_header
from marginkit.tables.parsing.rows import SAMPLE_ROWS, sample_rows

_SAMPLE_LINES = 2000
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(?P<separator>.)"?[,;\t]*\s*')
_SEPARATOR_WEIGHTS = {",": 0.999, " ": 0.7}  # these are also common inside cells
_FIELD_LIMIT_LOCK = threading.RLock()


class _Record(NamedTuple):
    start_line: int
    end_line: int  # exclusive; a quoted cell may span lines
    cells: list[str]


@contextmanager
def open_source(path: Path, request: ReadRequest) -> Iterator[TableSource]:
    """Open a file of delimited text."""
    options = request.options
    with open_text(path, request) as reader:
        first_line = 1 + sum(1 for _ in islice(reader, options.skip_rows or 0))
        sample, separator = reader.read_batch(_SAMPLE_LINES), options.delimiter
        if sample and (directive := _SEPARATOR_DIRECTIVE.fullmatch(sample[0])):
            separator = separator or directive["separator"]
            sample, first_line = sample[1:], first_line + 1
        separator = separator or detect_separator(sample)
        source = reader.create_source("csv", separator=separator)
        reader.push_back(sample)
        consumed: list[str] = []
        records = _iter_records(_track_lines(reader, consumed), separator, first_line)
        records = takewhile(lambda r: r.start_line <= first_line + len(sample) + 1, records)
        header = detect_header(
            sample_rows((r.start_line, r.cells) for r in records), request, source
        )
        reader.push_back(consumed[header.resume_line - first_line :])
        blocks = _iter_blocks(reader, separator, header.resume_line, len(header.cells))
        source.blocks = iter_data_blocks(blocks, header, request, source)
        yield source


def detect_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells.

    >>> detect_separator(["Sales, 2024", "price;count", "1,5;2", "2,5;3"])
    ';'
    """
    lines = [line for line in lines if line.strip()][:SAMPLE_ROWS]
    scores = {}
    for separator in SEPARATORS.values():
        if not any(separator in line for line in lines):
            continue
        lengths: Counter[int] = Counter()
        with suppress(csv.Error):
            lengths.update(len(row) for row in _split_lines(lines, separator))
        n_regular = max((count for length, count in lengths.items() if length > 1), default=0)
        fraction = n_regular / max(lengths.total(), 1)
        if fraction > (0.6 if separator == " " else 0.2):
            scores[separator] = _SEPARATOR_WEIGHTS.get(separator, 1.0) * fraction
    return max(scores, key=scores.__getitem__, default=",")


def _split_lines(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    while True:
        with _FIELD_LIMIT_LOCK:  # the limit is global to the process, so it is restored
            previous_limit = csv.field_size_limit(MAX_LINE_LENGTH)
            try:
                cells = next(reader, None)
            finally:
                csv.field_size_limit(previous_limit)
        if cells is None:
            return
        yield cells


def _track_lines(lines: Iterable[str], consumed: list[str]) -> Iterator[str]:
    for line in lines:
        consumed.append(line)
        yield line


def _iter_records(lines: Iterable[str], separator: str, line_number: int) -> Iterator[_Record]:
    consumed: list[str] = []
    try:
        for cells in _split_lines(_track_lines(lines, consumed), separator):
            if len(consumed) > 1:  # an unbalanced quote would merge the following rows into this
                list(_split_lines(consumed, separator, strict=True))
            yield _Record(line_number, line_number + len(consumed), cells)
            line_number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise ValueError(
            f"Line {line_number} opens a quote that is not closed, or has a cell of over "
            f"{MAX_LINE_LENGTH:,} characters: {truncate_text(consumed[0].strip())!r}. "
            "Correct that line."
        ) from error


def _iter_blocks(reader: LineReader, separator: str, start: int, n_columns: int) -> Iterator[Block]:
    while batch := reader.read_batch(get_block_size(n_columns)):
        end = start + len(batch)
        if (cells := _parse_with_arrow(batch, separator, n_columns)) is not None:
            block = build_block(cells, np.arange(start, end), n_columns)
            if all(column.null_count for column in block.columns):  # Arrow pads blank lines
                has_cells = np.array([bool(line.strip("\r\n")) for line in batch])
                block = block._replace(row_lengths=has_cells * n_columns)
        else:
            rows = {}
            for record in _iter_records(chain(batch, reader), separator, start):
                rows[record.start_line] = record.cells
                if record.end_line >= end:
                    end = record.end_line
                    break
            block = build_ragged_block(rows, n_columns)
        yield block
        start = end


def _parse_with_arrow(lines: list[str], separator: str, n_columns: int) -> pa.Array | None:
    """Return all cells in column-major order, if every line is one row of `n_columns` cells."""
    text = "".join(lines)
    if separator == " " or not separator.isascii() or lines[-1].count('"') % 2:
        return None
    if '"' in text and re.search(rf'(?:{re.escape(separator)}|\n) +"', "\n" + text):
        return None  # Arrow treats a quote after a space as a literal character
    data, schema = text.encode(), {str(index): pa.string() for index in range(n_columns)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=schema),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=schema),
        )
    except pa.ArrowInvalid:
        return None
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    return pa.concat_arrays(chunks) if len(table) == len(lines) else None
