"""Reading a file into a pandas frame."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from marginkit.runtime.archives import FilePath
from marginkit.tables.blocks import NO_DATA_MESSAGE, Block, ReadRequest, TableSource
from marginkit.tables.column_names import find_columns
from marginkit.tables.formats import open_table
from marginkit.tables.limits import check_table_size
from marginkit.tables.options import FileDialect, Reading
from marginkit.tables.parsing.values import ColumnParser, RawColumn


class LoadedTable(NamedTuple):
    """A table, the dialect of its file, and notes on what was detected or skipped."""

    frame: pd.DataFrame
    dialect: FileDialect
    notes: list[str]


def read_table(path: FilePath, text_columns: Iterable[str] = (), **options: Any) -> pd.DataFrame:
    """Read a table from CSV, TSV, Excel, Parquet, ARFF, KEEL or libsvm.

    Text may be compressed with gzip, bzip2 or xz. Titles, blank rows, subtotals and footers are
    skipped. A column becomes numbers or dates only if every cell is one, or is missing (blank, `?`,
    `NA`). Other columns stay as written, and so do identifiers such as `007` and `+1`.

    Parameters
    ----------
    path : str or path
    text_columns : list of str, default=()
        Columns to keep as written whatever they hold, such as the labels.
    **options
        Overrides of the detected `format`, `sheet`, `encoding`, `separator`, `decimal`,
        `date_order`, `skip_rows`, `header_rows` and `skip_footer`. See `marginkit.tables.Reading`.

    Returns
    -------
    pandas.DataFrame
        Columns that have no name are called `column_1`, `column_2` and so on.

    Raises
    ------
    ValueError
        If the file is corrupt, too large or ambiguous. The message names the remedy.

    Warns
    -----
    UserWarning
        If nonblank rows were skipped, or a sheet or a code page was chosen automatically.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "doses.csv"
    >>> _ = path.write_text("dose;effect\\n1,5;None\\n?;Mild\\n")
    >>> read_table(path)
       dose effect
    0   1.5   None
    1   NaN   Mild
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else list(text_columns)
    table = load_table(path, Reading(**options), text_columns=text_columns)
    find_columns(text_columns, table.frame.columns.tolist())  # raises if one is absent
    for note in table.notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return table.frame


def load_table(
    path: FilePath,
    reading: Reading | None = None,
    *,
    text_columns: Iterable[str] = (),
    kinds: Mapping[str, str | None] | None = None,
    keep_empty_rows: bool = False,
) -> LoadedTable:
    """Read a table into memory.

    `kinds` is as in `TableEncoder`, and None infers a column's type even if the file declares it.
    Unknown names are ignored.
    """
    kinds = {**(kinds or {}), **dict.fromkeys(text_columns, "text")}
    request = ReadRequest(
        reading or Reading(),
        in_memory=True,
        expected_names=list(kinds),
        keep_empty_rows=keep_empty_rows,
    )
    with open_table(path, request) as source:
        blocks = _read_blocks(source)
        names = source.dialect.names
        for name, kind in kinds.items():
            [index] = find_columns([name], names, required=False)
            if index >= 0 and kind is None:
                source.kinds.pop(names[index], None)
            elif index >= 0 and kind:
                source.kinds[names[index]] = kind if kind in ("number", "date") else "text"
        numeric_blocks = [b.numeric_cells for b in blocks if b.numeric_cells is not None]
        numeric_cells = np.concatenate(numeric_blocks) if numeric_blocks else None
        columns = []
        for index, name in enumerate(names):
            values = pa.chunked_array([block.columns[index] for block in blocks])
            if name not in source.generated_names or values.null_count < len(values):
                numbers = None if numeric_cells is None else numeric_cells[:, index]
                columns.append(RawColumn(name, values, numbers, source.kinds.get(name)))
        parser = ColumnParser(request, source.dialect)
        frame = pd.DataFrame(parser.parse_columns(columns))
    source.update_dialect(
        decimal=parser.get_notation("decimal"),
        date_order=parser.get_notation("date_order"),
        names=names[: names.index(columns[-1].name) + 1],  # trailing separators are not columns
    )
    return LoadedTable(frame, source.dialect, source.notes)


def _read_blocks(source: TableSource) -> list[Block]:
    blocks, n_rows, n_bytes = [], 0, 0
    for block in source.blocks:
        blocks.append(block)
        n_rows += block.n_rows
        n_bytes += sum(column.nbytes for column in block.columns)
        check_table_size(n_rows, len(block.columns), loaded_bytes=n_bytes)
    if not n_rows:
        raise ValueError(NO_DATA_MESSAGE)
    return blocks
