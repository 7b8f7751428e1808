"""The interface of every file format: named columns, read in blocks of rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Bools, Floats, Ints
from marginkit.tables.options import FileDialect, Reading
from marginkit.tables.parsing.strings import ArrowArray, normalize_category, set_null

BLOCK_ROWS = 50_000
BLOCK_CELLS = 1_000_000
EMPTY_FILE_MESSAGE = "The file is empty. Export the table again."
NO_DATA_MESSAGE = "The file has no rows of data. Export the table again."
_PADDING = " \t\r\n\0\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\ufeff"


class Block(NamedTuple):
    """Consecutive rows of a table, as one Arrow array for each column."""

    columns: list[ArrowArray]
    line_numbers: Ints  # of each row in the file, from 1
    row_lengths: Ints  # the number of cells that each row was written with
    # Workbooks only: shape (n_rows, n_columns), NaN where a cell is not stored as a number.
    numeric_cells: Floats | None = None

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.line_numbers)

    def filter_rows(self, mask: Bools) -> Block:
        """Return the rows where `mask` is true."""
        if mask.all():
            return self
        arrow_mask = pa.array(mask)
        columns = [column.filter(arrow_mask) for column in self.columns]
        numeric_cells = None if self.numeric_cells is None else self.numeric_cells[mask]
        return Block(columns, self.line_numbers[mask], self.row_lengths[mask], numeric_cells)


class ReadRequest(NamedTuple):
    """What the caller specifies or expects of a file."""

    options: Reading
    in_memory: bool = False  # whether all rows will be held at once, so that size limits apply
    expected_names: Sequence[str] = ()  # of columns
    training_dialect: FileDialect | None = None  # of the file that a model was trained on
    target: str | None = None  # the training column that this file may lack
    keep_empty_rows: bool = False  # whether an empty row inside the table is a row of data


@dataclass
class TableSource:
    """An open table. `dialect` and `notes` cover the footer once `blocks` is exhausted."""

    dialect: FileDialect
    blocks: Iterable[Block] = ()
    notes: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)  # the column types that the file declares
    generated_names: set[str] = field(default_factory=set)  # for blank header cells

    def update_dialect(self, **fields: Any) -> None:
        """Replace fields of `dialect`."""
        self.dialect = self.dialect._replace(**fields)

    def set_column_names(self, header: Sequence[str]) -> None:
        """Name the columns uniquely: `["", "age", "age"]` gives column_1, age and age_2."""
        names = [normalize_category(cell) or f"column_{i}" for i, cell in enumerate(header, 1)]
        used_names, counts = set(names), Counter[str]()
        for index, name in enumerate(names):
            counts[name] += 1
            if counts[name] > 1:
                while (new_name := f"{name}_{counts[name]}") in used_names:
                    counts[name] += 1
                names[index] = new_name
                used_names.add(new_name)
                self.notes.append(f"Column {index + 1} repeats {name!r}; renamed to {new_name!r}.")
        self.update_dialect(names=tuple(names))


def get_block_size(n_columns: int) -> int:
    """Return the number of rows in a block."""
    return min(BLOCK_ROWS, max(BLOCK_CELLS // max(n_columns, 1), 200))


def trim_strings(strings: ArrowArray) -> ArrowArray:
    """Strip the whitespace around each string, and replace empty strings with null."""
    strings = pc.utf8_trim(strings, _PADDING)
    return set_null(strings, pc.equal(strings, ""))


def trim_cells(cells: Iterable[str]) -> list[str]:
    """Strip the whitespace around each cell."""
    return [cell.strip(_PADDING) for cell in cells]


def build_block(cells: ArrowArray, line_numbers: Any, row_lengths: Any) -> Block:
    """Build a block from all its cells, in column-major order."""
    cells, n_rows = trim_strings(cells), len(line_numbers)
    columns = [cells.slice(start, n_rows) for start in range(0, len(cells), n_rows)]
    return Block(columns, np.asarray(line_numbers), np.broadcast_to(row_lengths, n_rows))


def build_ragged_block(rows: dict[int, list[str]], n_columns: int) -> Block:
    """Build a block from rows of any length, keyed by line number. Extra cells are dropped."""
    row_lengths = np.array([len(row) for row in rows.values()])
    cells = np.full((len(rows), n_columns), "", dtype=object)
    for index, row in enumerate(rows.values()):
        cells[index, : len(row)] = row[:n_columns]
        if len(row) > n_columns and not any(trim_cells(row[n_columns:])):
            row_lengths[index] = n_columns
    return build_block(pa.array(cells.ravel("F"), pa.string()), list(rows), row_lengths)


def iter_typed_blocks(batches: Iterable[list[ArrowArray]]) -> Iterator[Block]:
    """Yield a block for each list of typed columns, numbering the rows consecutively."""
    start = 1
    for columns in batches:
        n_rows = len(columns[0])
        yield Block(columns, start + np.arange(n_rows), np.broadcast_to(len(columns), n_rows))
        start += n_rows
