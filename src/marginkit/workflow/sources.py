"""The source of a table, which is a file or a frame, and its column names."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from marginkit.runtime.archives import FilePath
from marginkit.tables import Reading, find_columns, load_table, to_frame
from marginkit.tables.blocks import ReadRequest
lazy from marginkit.tables.formats import open_table

type TableSource = FilePath | pd.DataFrame


def get_source_path(source: TableSource) -> Path | None:
    """Return the path of a file, or None for a frame."""
    return Path(source) if isinstance(source, str | PathLike) else None


def normalize_frame(table: Any) -> pd.DataFrame:
    """Give a frame what a file has: column names as text, and rows numbered from zero."""
    frame = to_frame(table)[0]
    if frame.empty:
        raise ValueError(f"The frame has shape {frame.shape}. Pass at least one row and column.")
    return frame.rename(columns=str).reset_index(drop=True)


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return a frame's values as strings. Integers stay integers next to missing values.

    >>> convert_to_text(pd.Series([1, None])).tolist()
    ['1', nan]
    """
    text = column.convert_dtypes().astype("str")
    return text.mask(text == "")


def read_text_table(
    source: TableSource, reading: Reading, rows: pd.Index, keep_empty_rows: bool = False
) -> pd.DataFrame:
    """Return every column of the given rows as written."""
    if (path := get_source_path(source)) is None:
        frame = normalize_frame(source)
    else:
        with open_table(path, ReadRequest(reading)) as table:
            names = table.dialect.names
        frame = load_table(path, reading, text_columns=names, keep_empty_rows=keep_empty_rows).frame
    return frame.reindex(rows).apply(convert_to_text)


def split_column_names(names: str | Sequence[str], columns: Sequence[str] = ()) -> list[str]:
    """Split at commas each of `names` that is not itself one of `columns`.

    >>> split_column_names(["age, sex", "Weight, kg"], columns=["Weight, kg"])
    ['age', 'sex', 'Weight, kg']
    """
    texts = [names] if isinstance(names, str) else map(str, names)
    parts = (part for text in texts for part in ([text] if text in columns else text.split(",")))
    return [part.strip() for part in parts if part.strip()]


def resolve_column_names(frame: pd.DataFrame, names: Sequence[Any]) -> list[Any]:
    """Return `names` as the frame spells them. None stays None."""
    columns = frame.columns.tolist()
    return [
        None if name is None else columns[find_columns([str(name)], columns)[0]] for name in names
    ]


def assign_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return `frame.assign(**columns)`, which itself rejects a column named "self"."""
    frame = frame.copy(deep=False)
    for name, column in columns.items():
        frame[name] = column
    return frame


def concat_columns(inputs: pd.DataFrame, outputs: pd.DataFrame) -> pd.DataFrame:
    """Put input columns before output columns, and prefix the input names that clash.

    >>> list(concat_columns(pd.DataFrame(columns=["id", "row"]), pd.DataFrame(columns=["row"])))
    ['id', 'input_row', 'row']
    """
    names, used_names = {}, {*inputs.columns, *outputs.columns}
    for name in inputs.columns.intersection(outputs.columns):
        names[name] = f"input_{name}"
        while names[name] in used_names:
            names[name] = f"input_{names[name]}"
        used_names.add(names[name])
    return pd.concat([inputs.rename(columns=names), outputs], axis=1)
