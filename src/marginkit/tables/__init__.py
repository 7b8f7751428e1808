"""Reading tables and encoding them as numbers."""

lazy from marginkit.tables.column_names import find_columns
lazy from marginkit.tables.encoding.column_types import Column, format_kind_option
lazy from marginkit.tables.encoding.description import describe_columns
lazy from marginkit.tables.encoding.encoder import TableEncoder
lazy from marginkit.tables.encoding.frames import to_frame
lazy from marginkit.tables.encoding.ids import detect_text_id
lazy from marginkit.tables.encoding.scaling import Scaling
lazy from marginkit.tables.formats import detect_format
lazy from marginkit.tables.formats.libsvm import read_sparse, stream_sparse
lazy from marginkit.tables.options import SEPARATORS, FileDialect, Reading
lazy from marginkit.tables.parsing.strings import NA_TOKENS, factorize_strings, normalize_category
lazy from marginkit.tables.reading import load_table, read_table
lazy from marginkit.tables.streaming import stream_table
lazy from marginkit.tables.writing import format_csv, write_parquet, write_workbook

__all__ = [
    "NA_TOKENS",
    "SEPARATORS",
    "Column",
    "FileDialect",
    "Reading",
    "Scaling",
    "TableEncoder",
    "describe_columns",
    "detect_format",
    "detect_text_id",
    "factorize_strings",
    "find_columns",
    "format_csv",
    "format_kind_option",
    "load_table",
    "normalize_category",
    "read_sparse",
    "read_table",
    "stream_sparse",
    "stream_table",
    "to_frame",
    "write_parquet",
    "write_workbook",
]
