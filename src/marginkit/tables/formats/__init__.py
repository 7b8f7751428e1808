"""File formats, detected from a file's contents. Each format's module has an `open_source`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path

from marginkit.runtime.archives import FilePath
from marginkit.tables.blocks import ReadRequest, TableSource
from marginkit.tables.formats.errors import add_path_to_errors
from marginkit.tables.formats.text import open_text, read_magic_bytes
from marginkit.tables.options import FileDialect, Reading

_MAGIC_BYTES = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_LIBSVM_LINE = re.compile(r"([^\s:]+\s+)?(qid:\d+\s+)?(\d+:[-+.\deE]+(\s+|$))+")
_MARKUP = re.compile(r'<(\?xml|!doctype|html|table)|%PDF|\[?\s*\{\s*("|$)|\[$', re.IGNORECASE)


def detect_format(
    path: FilePath, reading: Reading | None = None, like: FileDialect | None = None
) -> str:
    """Return "csv", "excel", "parquet", "arff" or "libsvm". `like` is as in `stream_table`."""
    path, options = Path(path), reading or Reading()
    with add_path_to_errors(path):
        binary_format = _MAGIC_BYTES.get(read_magic_bytes(path)[:4])
    if file_format := options.format or binary_format:
        return file_format
    with open_text(path, ReadRequest(options, training_dialect=like)) as reader:
        stripped = (line.strip() for line in islice(reader, 5000))
        lines = list(islice((line for line in stripped if line and line[0] != "#"), 2000))
        if lines and _MARKUP.match(lines[0]):
            raise ValueError(
                "The file is JSON, HTML, XML or PDF, not a table. Save it as CSV, Excel or "
                "Parquet. If it is CSV, pass `format='csv'`."
            )
    lines = [line.partition("#")[0].strip() for line in lines if line[0] != "%"][:20]
    if lines and lines[0].lower().startswith(("@relation", "@attribute")):
        return "arff"
    matches = [bool(_LIBSVM_LINE.fullmatch(line)) for line in lines if len(line.split()) > 1]
    return "libsvm" if matches and matches[0] and sum(matches) > len(matches) / 2 else "csv"


@contextmanager
def open_table(path: FilePath, request: ReadRequest) -> Iterator[TableSource]:
    """Open a table of any format. Errors raised while it is open name the file."""
    path, file_format = Path(path), detect_format(path, request.options, request.training_dialect)
    module = import_module(f"{__name__}.{'delimited' if file_format == 'csv' else file_format}")
    with add_path_to_errors(path), module.open_source(path, request) as source:
        yield source
