"""Size limits, which reject a file before it exhausts the memory."""

from marginkit.runtime.memory import TooLargeError, require_memory

MAX_COLUMNS = 20_000
MAX_LINE_LENGTH = 2**23
# These apply to a table that is read into memory, not to one that is streamed.
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
MAX_UNCOMPRESSED_BYTES = 2 * 10**9
MAX_SPARSE_COLUMNS = 10_000_000
# A sheet is always read into memory.
MAX_SHEET_CELLS = 50_000_000
MAX_WORKBOOK_BYTES = 10**9

SUBSAMPLE_REMEDY = "Use a sample of its rows, or fewer columns."


def check_limit(count: int, limit: int, unit: str, remedy: str = SUBSAMPLE_REMEDY) -> None:
    """Raise TooLargeError if `count` exceeds `limit`."""
    if count > limit:
        raise TooLargeError(
            f"The file has at least {count:,} {unit}; the limit is {limit:,}. {remedy}"
        )


def check_table_size(n_rows: int, n_columns: int, n_bytes: int = 0, loaded_bytes: int = 0) -> None:
    """Raise TooLargeError if a table of at least this size cannot be read into memory."""
    check_limit(n_rows, MAX_ROWS, "rows")
    check_limit(n_rows * n_columns, MAX_CELLS, "cells")
    check_limit(n_bytes, MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
    required_bytes = max(n_bytes, loaded_bytes) + 16 * n_rows * n_columns
    require_memory(required_bytes, "Reading the file", SUBSAMPLE_REMEDY)
