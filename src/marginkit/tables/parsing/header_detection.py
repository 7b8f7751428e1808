"""Detecting where a table starts in the first rows of a file, and whether it has a header.

A row's length counts all its cells, and its size the nonblank ones. A typed column holds numbers
or dates: `n_typed` counts a row's cells there that are such values, and `n_text` the others.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from marginkit.core.formatting import format_count
from marginkit.tables.blocks import EMPTY_FILE_MESSAGE, ReadRequest, TableSource
from marginkit.tables.column_names import normalize_name
from marginkit.tables.limits import MAX_COLUMNS, check_limit
from marginkit.tables.options import FileDialect
from marginkit.tables.parsing.rows import DataProfile, Row, is_number_or_date

MAX_PREAMBLE_ROWS = 30
_UNIT_CELL = re.compile(r"[(\[].*[)\]]|[-\u2013\u2014=+:]+")  # [kg], a dash or a horizontal rule


class Header(NamedTuple):
    """The header of a table, and the rows that follow it."""

    cells: list[str]  # as written; blank if there is no header
    last_line: int  # on which the last header row starts; 0 if there is no header
    resume_line: int  # from which to read the data rows and any empty rows above them
    data_sample: list[Row]


def detect_header(rows: list[Row], request: ReadRequest, source: TableSource) -> Header:
    """Find the header in the first rows, and record the result in the dialect of `source`."""
    if not rows:
        raise ValueError(EMPTY_FILE_MESSAGE)
    check_limit(len(rows[-1].cells), MAX_COLUMNS, "columns")
    start, n_header_rows = _locate_table(rows, request)
    first_row, sample = rows[start], rows[start + n_header_rows :]
    if not sample:
        raise ValueError(
            f"The file has a header, {first_row}, but no rows of data. Export it again."
        )
    # Select the row length that accounts for the most cells.
    lengths = Counter(len(row.cells) for row in sample)
    n_columns = max(lengths, key=lambda length: (lengths[length] * length, length))
    cells = [""] * n_columns
    if n_header_rows:
        cells = _get_header_cells(rows[: start + 1], sample, n_columns, source.dialect.separator)
        if len(cells) > n_columns >= first_row.extent:  # only the header has trailing separators
            cells = cells[:n_columns]
    source.set_column_names(cells)
    source.update_dialect(skip_rows=first_row.line_number - 1, header_rows=n_header_rows)
    if start:
        source.notes.append(
            f"Skipped {format_count(start, 'row')} above the table, from {rows[0]}. If that is "
            "wrong, pass `skip_rows`."
        )
    if n_header_rows > 1 and request.options.header_rows is None:
        source.notes.append(
            f"Skipped {rows[start + 1]} below the header, as units. If it is data, pass "
            "`header_rows=1`."
        )
    if not n_header_rows and request.training_dialect:
        _apply_training_names(source, sample, request.training_dialect, request.target)
    elif not n_header_rows and request.options.header_rows is None:
        source.notes.append(
            f"No header was found, so the columns are named column_1 to column_{n_columns}. If "
            f"{first_row} is one, pass `header_rows=1`."
        )
    named_cells = zip(source.dialect.names, cells, strict=False)
    source.generated_names = {name for name, cell in named_cells if not cell}
    last_line = rows[start + n_header_rows - 1].line_number if n_header_rows else 0
    has_empty_rows = request.keep_empty_rows and 0 < last_line < sample[0].line_number - 1
    return Header(cells, last_line, last_line if has_empty_rows else sample[0].line_number, sample)


def _locate_table(rows: list[Row], request: ReadRequest) -> tuple[int, int]:
    """Return the index of the table's first row, and the number of header rows."""
    options, training = request.options, request.training_dialect
    sizes = [len(row.nonblank) for row in rows]
    median_size = max(median_low(sizes[len(rows) // 2 :]), median_low(sizes))
    later_rows = rows[max(len(rows) // 4, 1) :]
    profile = DataProfile([row for row in later_rows if len(row.nonblank) > median_size / 2])
    candidates = rows if options.skip_rows is None else rows[:1]
    start = _find_header_by_names(candidates, request.expected_names)
    if start is None and options.header_rows != 0:
        start = _find_header_by_types(candidates, profile, median_size)
    has_header = start is not None
    if start is None:
        start = _skip_preamble(candidates, profile, median_size)
        expects_header = training is None or training.header_rows != 0
        has_header = expects_header and _is_header(rows[start], rows[start + 1 :])
    if options.header_rows is not None:
        return start, options.header_rows
    if has_header and len(rows) > start + 2 and _is_units_row(rows[start + 1], rows[start + 2 :]):
        return start, 2
    return start, int(has_header)


def _find_header_by_names(rows: list[Row], expected_names: Sequence[str]) -> int | None:
    """Return the index of the row that has most of the expected column names."""
    keys = {normalize_name(name) for name in expected_names if not is_number_or_date(name)}
    if len(keys) < 2:  # a single name could be part of a title
        return None
    counts = [len(keys & set(map(normalize_name, row.cells))) for row in rows[:MAX_PREAMBLE_ROWS]]
    return counts.index(max(counts)) if max(counts) > len(keys) / 2 else None


def _find_header_by_types(rows: list[Row], profile: DataProfile, median_size: int) -> int | None:
    """Return the index of the row with the most text cells above the typed columns."""
    best_index, best_score = None, (0, 0)
    for index, row in enumerate(rows):
        n_typed, n_text = profile.count_matches(row)
        n_distinct = len(set(row.nonblank))
        if n_typed > n_text and len(row.nonblank) >= median_size and not _is_comment(row):
            break
        has_names = n_text >= max(n_typed, 1) and n_distinct > median_size / 2
        if has_names and not any(profile.match_categories(row)):
            # A later row wins a tie only after an empty line or a comment, unlike a units row.
            score, previous = (n_text - n_typed, n_distinct), rows[index - 1]
            follows_break = row.line_number > previous.line_number + 1 or _is_comment(previous)
            if score > best_score or (score == best_score and follows_break):
                best_index, best_score = index, score
    return best_index


def _is_comment(row: Row) -> bool:
    """Return whether a row is a comment, or export metadata such as `Created:, 2024-01-31`."""
    return row.nonblank[0].endswith(":") or row.nonblank[0].startswith("# ")


def _skip_preamble(rows: list[Row], profile: DataProfile, median_size: int) -> int:
    """Return the index of the first row that is neither a title nor a comment."""
    median_length = median_low(len(row.cells) for row in rows)
    for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
        n_typed, n_text = profile.count_matches(row)
        size = len(row.nonblank)
        is_data = n_typed and not n_text and len(row.cells) >= median_length
        is_wide = size > median_size / 2 if profile.typed_indices else size >= median_size - 1
        if (is_wide or is_data) and size >= min(median_size, 2) and not _is_comment(row):
            return index
    return 0


def _is_header(row: Row, later_rows: list[Row]) -> bool:
    """Classify a first row that has little or no text above the typed columns."""
    later_rows = [later for later in later_rows if later.cells != row.cells]
    if not later_rows:
        return not any(map(is_number_or_date, row.nonblank))
    profile = DataProfile(later_rows)
    n_typed, n_text = profile.count_matches(row)
    category_matches = profile.match_categories(row)
    if not n_typed:
        is_incomplete_data = profile.typed_indices and not n_text and any(category_matches)
        return sum(category_matches) <= len(category_matches) / 2 and not is_incomplete_data
    if n_text and not any(category_matches):
        return True
    # Column names may be numbers: 0, 1, 2 from a data frame, or years, or wavelengths.
    diffs = _compute_diffs(row)
    if category_matches:  # the list is empty without categorical columns
        is_monotonic = bool(diffs) and (min(diffs) > 0 or max(diffs) < 0)
        return not any(category_matches) and (is_monotonic or not row.cells[0])
    is_range = len(diffs) > 1 and set(diffs) == {1} and set(_compute_diffs(later_rows[0])) != {1}
    starts_with_year = len(row.nonblank[0]) == 4
    return is_range and (row.nonblank[0] == "0" or len(diffs) > 3 or starts_with_year)


def _compute_diffs(row: Row) -> list[float]:
    numbers = [float(cell) for cell in row.cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
    return [right - left for left, right in pairwise(numbers)]


def _is_units_row(row: Row, later_rows: list[Row]) -> bool:
    profile = DataProfile(later_rows)
    if any(map(is_number_or_date, row.cells)) or any(profile.match_categories(row)):
        return False
    if all(map(_UNIT_CELL.fullmatch, row.nonblank)):
        return bool(profile.typed_indices)
    _, n_text = profile.count_matches(row)
    # In a row without blanks, a single text cell could be a typo in the only typed column.
    has_units = n_text > 1 or (n_text == 1 and "" in row.cells)
    return (
        has_units and sum(map(profile.has_type_mismatch, later_rows)) <= 1 + len(later_rows) // 20
    )


def _get_header_cells(
    top_rows: list[Row], sample: list[Row], n_columns: int, separator: str | None
) -> list[str]:
    """Return the column names, given the rows up to and including the header row."""
    *preamble, header = top_rows
    cells = list(header.cells)
    previous = preamble[-1] if preamble else None
    if previous and previous.line_number == header.line_number - 1 and len(previous.nonblank) > 1:
        for index, cell in enumerate(previous.cells[: len(cells)]):
            cells[index] = cells[index] or cell  # a cell merged over both rows
    # R writes no header cell above the row names.
    is_one_short = len(cells) == n_columns - 1 and any(row.extent == n_columns for row in sample)
    has_row_names = len({row.cells[0] for row in sample}) == len(sample)
    return ["", *cells] if is_one_short and has_row_names and separator in (" ", "\t") else cells


def _apply_training_names(
    source: TableSource, sample: list[Row], training: FileDialect, target: str | None
) -> None:
    """Name the columns of a file without a header after those of the training file."""
    features = tuple(name for name in training.names if name != target)
    n_columns, extent = len(source.dialect.names), max(row.extent for row in sample)
    # Try all training columns, then the features alone, then all without trailing blank columns.
    for names, size in (training.names, n_columns), (features, n_columns), (training.names, extent):
        if extent <= len(names) == size:
            if training.header_rows or names is features:
                suffix = f", without {target!r}" if names is features else ""
                source.notes.append(f"The file has no header: using the training columns{suffix}.")
            source.update_dialect(names=names)
            return
    raise ValueError(
        f"The file has {n_columns} columns and no header, but the training file had "
        f"{len(training.names)}, including the target. Supply the same columns, or add a header."
    )
