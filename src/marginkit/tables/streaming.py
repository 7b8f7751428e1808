"""Reading inference data in blocks, with the column types of the training data."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from marginkit.runtime.archives import FilePath
from marginkit.tables.blocks import NO_DATA_MESSAGE, ReadRequest
from marginkit.tables.column_names import find_columns
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.formats import open_table
from marginkit.tables.options import FileDialect, Reading
from marginkit.tables.parsing.values import ColumnParser, RawColumn


def stream_table(
    path: FilePath,
    reading: Reading | None = None,
    *,
    columns: Iterable[Column],
    text_columns: Iterable[str] = (),
    like: FileDialect | None = None,
    target: str | None = None,
    on_note: Callable[[str], object] = lambda note: None,
) -> Iterator[pd.DataFrame]:
    """Yield a table's rows in frames of bounded size, indexed by their position in the table.

    A row of empty cells inside the table is a row of missing values.

    Parameters
    ----------
    path : str or path
    reading : Reading, optional
    columns : list of Column
        A fitted `TableEncoder`'s `columns_`. The used ones must be present, and are parsed as the
        type that they had in training.
    text_columns : list of str, default=()
        Further columns to return as written, if the file has them.
    like : FileDialect, optional
        The dialect of the training file. It names the columns of a file without a header, and
        resolves an ambiguous code page, decimal separator or date order.
    target : str, optional
        The column of the training file that a file without a header may lack.
    on_note : callable, optional
        Called with each note on what was detected or skipped.
    """
    used = {column.name: column for column in columns if column.used}
    names = list(dict.fromkeys([*used, *text_columns]))
    kinds = {
        name: column.kind for name, column in used.items() if column.kind in ("number", "date")
    }
    request = ReadRequest(
        reading or Reading(),
        expected_names=names,
        training_dialect=like,
        target=target,
        keep_empty_rows=True,
    )
    with open_table(path, request) as source:

        def flush_notes() -> None:
            while source.notes:
                on_note(source.notes.pop(0))

        flush_notes()
        find_columns(used, source.dialect.names)  # raises if one is absent
        indices = find_columns(names, source.dialect.names, required=False)
        present = {name: index for name, index in zip(names, indices, strict=True) if index >= 0}
        parser, n_rows = ColumnParser(request, source.dialect), 0
        for block in source.blocks:
            raw_columns = []
            for name, index in present.items():
                numbers = None if block.numeric_cells is None else block.numeric_cells[:, index]
                raw = RawColumn(name, block.columns[index], numbers, kinds.get(name, "text"))
                if name in used:
                    raw = raw._replace(unit=used[name].unit, last_year=used[name].last_year)
                raw_columns.append(raw)
            values = parser.parse_columns(raw_columns, first_row=n_rows)
            yield pd.DataFrame(values, index=pd.RangeIndex(n_rows, n_rows + block.n_rows))
            n_rows += block.n_rows
        flush_notes()
        if not n_rows:
            raise ValueError(NO_DATA_MESSAGE)
