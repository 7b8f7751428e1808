"""Separating the data rows from the footer, subtotals and repeated headers."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from marginkit.core.formatting import format_count
from marginkit.tables.blocks import NO_DATA_MESSAGE, Block, ReadRequest, TableSource
from marginkit.tables.parsing.empty_rows import EmptyRows
from marginkit.tables.parsing.header_detection import Header
from marginkit.tables.parsing.rows import DataProfile, Row, is_number_or_date
from marginkit.tables.parsing.strings import NA_TOKENS
from marginkit.tables.parsing.subtotals import TOTAL, SubtotalDetector, convert_to_floats

_MAX_FOOTER_ROWS = 30
_BLANKS_NOTE = "Blank rows are skipped, even in a one-column table. Write ? for a missing value."
_TOTAL = re.compile(TOTAL, re.IGNORECASE)
_MAX_SUMMED_COLUMNS = 3
_STATISTIC = re.compile(r"(average|avg|mean|median|count|min|max|std|sd|n):?", re.IGNORECASE)
_FOOTNOTE = re.compile(
    r"(sources?|notes?|quelle|fuente|totals?)\b ?:|(generated|exported|printed|created) (on|by|at)"
    r"|copyright |end of |©|\*+ ?\w+ |# |```|\(?\d+ (rows?|records?)\b|[-=_]{3}",
    re.IGNORECASE,
)


def iter_data_blocks(
    blocks: Iterable[Block], header: Header, request: ReadRequest, source: TableSource
) -> Iterator[Block]:
    """Yield the data rows: no footer, subtotal or repeated header. Validate the row lengths."""
    skip_footer, empty_rows = request.options.skip_footer, EmptyRows(request.keep_empty_rows)
    profile = DataProfile(header.data_sample)
    detector = SubtotalDetector(profile, len(header.cells))
    blocks = (
        empty_rows.remove_from(b.filter_rows(b.line_numbers > header.last_line)) for b in blocks
    )
    n_subtotals, first_subtotal = 0, None
    may_lose_rows = len(header.cells) == 1 and not request.keep_empty_rows
    for block in _drop_footer(blocks, header, profile, skip_footer, source):
        has_lost_rows = may_lose_rows and (np.diff(block.line_numbers) > 1).any()
        if has_lost_rows and _BLANKS_NOTE not in source.notes:
            source.notes.append(_BLANKS_NOTE)
        if skip_footer != 0 and (is_subtotal := detector.detect_subtotals(block)).any():
            first_subtotal = first_subtotal or _get_row(block, int(is_subtotal.argmax()))
            n_subtotals += int(is_subtotal.sum())
            block = block.filter_rows(~is_subtotal)
        if block.n_rows:
            yield empty_rows.restore_to(_check_row_lengths(block, header))
    if first_subtotal:
        source.notes.append(
            f"Skipped {format_count(n_subtotals, 'subtotal row')}, from line "
            f"{first_subtotal.line_number}: {first_subtotal}. If that is wrong, pass "
            "`skip_footer=0`."
        )


def _drop_footer(
    blocks: Iterable[Block],
    header: Header,
    profile: DataProfile,
    skip_footer: int | None,
    source: TableSource,
) -> Iterator[Block]:
    """Yield the nonempty blocks without the footer and repeated headers."""
    pending: list[Block] = []  # the blocks that the footer could extend into
    max_footer_rows = _MAX_FOOTER_ROWS if skip_footer is None else skip_footer
    typed_indices = [index for index in profile.typed_indices if index < len(header.cells)]
    earlier_sums = dict.fromkeys(typed_indices[-2 * _MAX_SUMMED_COLUMNS :], 0.0)  # before `pending`
    for block in blocks:
        block = _drop_repeated_headers(block, header.cells, source.notes)
        if block.n_rows:
            pending.append(block)
        while sum(later.n_rows for later in pending[1:]) > max_footer_rows:
            for index in earlier_sums:
                earlier_sums[index] += float(np.nansum(convert_to_floats(pending[0], index)))
            yield pending.pop(0)
    tail = slice(-max_footer_rows - 1, None)
    last_rows = [row for block in pending for row in _get_rows(block, tail)][tail]
    if skip_footer is None and last_rows:
        is_complete = pending[0].line_numbers[0] <= header.data_sample[0].line_number
        sums = dict.fromkeys(typed_indices, 0.0) if is_complete else earlier_sums
        skip_footer = _count_footer_rows(last_rows, header, pending, sums)
        if skip_footer:
            source.notes.append(
                f"Skipped {format_count(skip_footer, 'row')} below the table, from "
                f"{last_rows[-skip_footer]}. If that is wrong, pass `skip_footer`."
            )
    source.update_dialect(skip_footer=skip_footer)
    if skip_footer is None or skip_footer >= len(last_rows):
        raise ValueError(f"{NO_DATA_MESSAGE} Or check `header_rows` and `skip_footer`.")
    for block in pending:
        block = block.filter_rows(block.line_numbers <= last_rows[-skip_footer - 1].line_number)
        if block.n_rows:
            yield block


def _get_row(block: Block, index: int) -> Row:
    return _get_rows(block, slice(index, index + 1))[0]


def _get_rows(block: Block, rows: slice) -> list[Row]:
    columns = (column[rows].to_pylist() for column in block.columns)
    return [
        Row(int(line_number), [cell or "" for cell in cells[:length]])
        for line_number, length, *cells in zip(
            block.line_numbers[rows], block.row_lengths[rows], *columns, strict=True
        )
    ]


def _check_row_lengths(block: Block, header: Header) -> Block:
    n_columns = len(header.cells)
    # Separators after the last column that has a name, or a value, are optional.
    extent = max(
        row.extent for row in [header.data_sample[0], Row(0, header.cells)] if row.nonblank
    )
    invalid = (block.row_lengths > n_columns) | (block.row_lengths < min(extent, n_columns))
    if not invalid.any():
        return block
    index = int(invalid.argmax())
    row, length = _get_row(block, index), block.row_lengths[index]
    remedy = (
        "Put quotes around cells with a separator" if length > n_columns else "Complete the row"
    )
    raise ValueError(
        f"Line {row.line_number} has {format_count(length, 'cell')}, but the table has {n_columns} "
        f"columns: {row}. {remedy}, or check `separator`, `skip_rows` and `skip_footer`."
    )


def _drop_repeated_headers(block: Block, header_cells: list[str], notes: list[str]) -> Block:
    """Drop the repeated header rows that result from concatenating files."""
    named = [
        (cell, column) for cell, column in zip(header_cells, block.columns, strict=True) if cell
    ]
    if len(named) < 2 or all(is_number_or_date(name) for name, _ in named):
        return block
    is_header = np.ones(block.n_rows, dtype=bool)
    for name, column in named:
        is_header &= np.asarray(pc.equal(column, name).fill_null(False))
        if not is_header.any():
            return block
    notes.append(f"Skipped repeated header rows, from line {block.line_numbers[is_header][0]}.")
    return block.filter_rows(~is_header)


def _count_footer_rows(
    last_rows: list[Row], header: Header, blocks: list[Block], earlier_sums: dict[int, float]
) -> int:
    """Count the trailing rows that are totals or footnotes. An ambiguous row counts as data."""
    middle_line = last_rows[len(last_rows) // 2].line_number
    sample = [row for row in header.data_sample if row.line_number < middle_line] or last_rows[:1]
    profile = DataProfile(sample)
    # A blank line is evidence of a footer, unless the data rows have blank lines too.
    breaks = [] if _find_lines_after_blanks(sample) else _find_lines_after_blanks(last_rows)
    for count, row in enumerate(reversed(last_rows[1:])):
        is_detached = bool(breaks) and row.line_number >= breaks[0]
        is_footer = _is_footer_row(row, profile, len(header.cells), is_detached)
        if not (is_footer or _is_sum_row(row, profile, blocks, earlier_sums)):
            return count
    return len(last_rows) - 1


def _find_lines_after_blanks(rows: list[Row]) -> list[int]:
    line_numbers = [row.line_number for row in rows]
    return [current for previous, current in pairwise(line_numbers) if current > previous + 1]


def _is_footer_row(row: Row, profile: DataProfile, n_columns: int, is_detached: bool) -> bool:
    """Classify a row by its first nonblank cell. `is_detached`: a blank line precedes it."""
    index, label = next(((index, cell) for index, cell in enumerate(row.cells) if cell), (0, ""))
    column = profile.columns[index] if index < len(profile.columns) else []
    if label in column or label in NA_TOKENS or is_number_or_date(label):
        return False
    in_typed_column, has_blanks = index in profile.typed_indices, len(row.nonblank) < n_columns
    if _TOTAL.fullmatch(label):
        return in_typed_column or has_blanks or is_detached
    if _STATISTIC.fullmatch(label) and len(row.nonblank) > 1:
        # "Average" may be a category, in a row whose other cells look like data.
        lacks_category = has_blanks and not any(profile.match_categories(row)[1:])
        n_typed, _ = profile.count_matches(row)
        return in_typed_column or is_detached or (lacks_category and n_typed > 0)
    is_short = len(row.cells) < n_columns
    is_sparse = n_columns > 1 and len(row.nonblank) <= max(n_columns // 3, 1) and index == 0
    if _FOOTNOTE.match(label) or label.endswith(":"):
        return is_short or is_sparse or in_typed_column or is_detached
    is_prose = " " in label and (is_detached or not any(" " in cell for cell in column))
    return (is_short or is_sparse) and (in_typed_column or is_prose or (is_detached and is_short))


def _is_sum_row(
    row: Row, profile: DataProfile, blocks: list[Block], earlier_sums: dict[int, float]
) -> bool:
    """Return whether a row has none of the table's categories, and holds its column sums."""
    indices = [i for i in earlier_sums if i < len(row.cells) and is_number_or_date(row.cells[i])]
    if not indices or any(profile.match_categories(row)):
        return False
    is_complete = len(row.nonblank) == len(blocks[0].columns)
    if is_complete and not profile.has_type_mismatch(row) and len(indices) < 2:
        return False
    row_index = sum(np.count_nonzero(block.line_numbers < row.line_number) for block in blocks)
    for index in indices[-_MAX_SUMMED_COLUMNS:]:
        values = np.concatenate([convert_to_floats(block, index) for block in blocks])
        terms, total = np.append(values[:row_index], earlier_sums[index]), values[row_index]
        if np.count_nonzero(terms > 0) < 5 or not np.isclose(np.nansum(terms), total, rtol=1e-4):
            return False
    return True
