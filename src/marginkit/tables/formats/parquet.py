"""Parquet, whose columns are typed."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from marginkit.tables import blocks, limits
from marginkit.tables.blocks import ReadRequest, TableSource
from marginkit.tables.formats.errors import report_corruption
from marginkit.tables.options import FileDialect

_READ_ERRORS = pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # from pandas and Dask


@contextmanager
def open_source(path: Path, request: ReadRequest) -> Iterator[TableSource]:
    """Open a Parquet file."""
    with path.open("rb") as stream:
        with report_corruption("Parquet", *_READ_ERRORS):
            file = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        schema, metadata = file.schema_arrow, file.metadata
        indices = [i for i, name in enumerate(schema.names) if not _UNNAMED_INDEX.fullmatch(name)]
        limits.check_limit(len(indices), limits.MAX_COLUMNS, "columns")
        if not (indices and metadata.num_rows):
            raise ValueError(blocks.NO_DATA_MESSAGE)
        if request.in_memory:
            row_groups = map(metadata.row_group, range(metadata.num_row_groups))
            n_bytes = sum(group.total_byte_size for group in row_groups)
            limits.check_table_size(metadata.num_rows, len(indices), n_bytes)
        source = TableSource(FileDialect("parquet"))
        source.set_column_names([schema.field(index).name for index in indices])
        # An option for the notation asks for strings to be parsed, as in a CSV file.
        parse_strings = request.options.decimal or request.options.date_order
        categorical_names = _get_categorical_names(schema)
        for name, field in zip(source.dialect.names, map(schema.field, indices), strict=True):
            if pa.types.is_dictionary(field.type) or field.name in categorical_names:
                source.kinds[name] = "category"
            elif not parse_strings and field.type != pa.null():
                source.kinds[name] = "stored"
        source.blocks = blocks.iter_typed_blocks(_iter_columns(file, indices))
        yield source


def _get_categorical_names(schema: pa.Schema) -> set[str]:
    """Return pandas' categorical columns. Arrow restores that type only for strings."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"}


def _iter_columns(file: pq.ParquetFile, indices: list[int]) -> Iterator[list[pa.Array]]:
    with report_corruption("Parquet", *_READ_ERRORS):
        for batch in file.iter_batches(blocks.get_block_size(len(indices)), use_threads=False):
            yield [_normalize_type(batch.column(index)) for index in indices]


def _normalize_type(values: pa.Array) -> pa.Array:
    """Cast a column to one of the few types that the other formats produce."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type == pa.uuid():
        values = pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    elif isinstance(values.type, pa.ExtensionType):  # pandas' periods and intervals
        values = pa.array(values.to_pandas().astype("str"))
    elif isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if pa.types.is_nested(values.type) or "binary" in str(values.type):
        values = pa.array(map(_format_value, values.to_pylist()), pa.string())
    if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return blocks.trim_strings(values.cast(pa.string()))
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if pa.types.is_decimal(values.type) and values.type.bit_width < 128:
        return values.cast(pa.decimal128(values.type.precision, values.type.scale))
    return values.cast(pa.timestamp("us")) if pa.types.is_date(values.type) else values


def _format_value(value: Any) -> str | None:
    """Format bytes as the text that they encode or else in hexadecimal, and a list as JSON."""
    if not isinstance(value, bytes):
        return None if value is None else json.dumps(value, ensure_ascii=False, default=str)
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else f"0x{value.hex()}"
