"""Rows of text, and the profile of the data rows that header and footer detection compare with."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice, zip_longest
from typing import NamedTuple

from marginkit.core.formatting import truncate_text
from marginkit.tables.blocks import trim_cells
from marginkit.tables.parsing.dates import looks_like_date
from marginkit.tables.parsing.strings import NA_TOKENS

SAMPLE_ROWS = 100  # the number of nonblank rows that detection looks at
MAX_VALUE_LENGTH = 50  # of a number or a date
_PROFILED_COLUMNS = 40  # at each end of a wide table
_NUMBER = re.compile(r"[-+\u2212($€£¥ ]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%$€£¥ ]*|[-+]?[iI]nf")


class Row(NamedTuple):
    """A nonblank row."""

    line_number: int  # of its first line, from 1
    cells: list[str]

    @property
    def nonblank(self) -> list[str]:
        """The cells that are not blank."""
        return list(filter(None, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells up to the last nonblank one."""
        return next(size for size in range(len(self.cells), 0, -1) if self.cells[size - 1])

    def __str__(self) -> str:
        return repr(truncate_text(", ".join(self.nonblank[:20])))


def sample_rows(numbered_rows: Iterable[tuple[int, Iterable[str]]]) -> list[Row]:
    """Return the first `SAMPLE_ROWS` nonblank rows, trimmed."""
    rows = (Row(line_number, trim_cells(cells)) for line_number, cells in numbered_rows)
    return list(islice((row for row in rows if any(row.cells)), SAMPLE_ROWS))


def is_number_or_date(cell: str) -> bool:
    """Return whether a cell has the form of a number or a date."""
    if cell.replace(".", "", 1).isdecimal():
        return True
    return len(cell) < MAX_VALUE_LENGTH and bool(_NUMBER.fullmatch(cell) or looks_like_date(cell))


class DataProfile:
    """The columns of a sample of data rows. A typed column holds mostly numbers or dates."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.columns = list(zip_longest(*(row.cells for row in rows), fillvalue=""))
        indices = range(len(self.columns))
        self._profiled = sorted({*indices[:_PROFILED_COLUMNS], *indices[-_PROFILED_COLUMNS:]})

    @cached_property
    def typed_indices(self) -> list[int]:
        """The indices of the typed columns."""
        return [index for index in self._profiled if self._is_typed(index)]

    def count_matches(self, row: Row) -> tuple[int, int]:
        """Count the row's cells in typed columns that are, and that are not, numbers or dates."""
        cells = [row.cells[index] for index in self.typed_indices if index < len(row.cells)]
        matches = [is_number_or_date(cell) for cell in cells if cell not in NA_TOKENS]
        return matches.count(True), matches.count(False)

    def has_type_mismatch(self, row: Row) -> bool:
        """Return whether the row has other text in a typed column."""
        _, n_mismatches = self.count_matches(row)
        return n_mismatches > 0

    def match_categories(self, row: Row) -> list[bool]:
        """Return whether each of the row's cells in a categorical column occurs in the sample."""
        return [
            row.cells[index] in self.columns[index]
            for index in self._profiled
            if index < len(row.cells) and row.cells[index] and index not in self.typed_indices
            if len(set(self.columns[index])) <= 0.7 * len(self.columns[index])
        ]

    def _is_typed(self, index: int) -> bool:
        cells = [cell for cell in self.columns[index] if cell not in NA_TOKENS][-15:]
        return sum(map(is_number_or_date, cells)) > len(cells) / 2
