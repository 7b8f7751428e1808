"""Results for programs and spreadsheets: JSON and tables, and the validation of output paths."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from marginkit.cli.terminal import escape_controls
from marginkit.runtime.archives import atomic_write
from marginkit.tables import format_csv, write_parquet, write_workbook
from marginkit.workflow.json_values import to_json_value
from marginkit.workflow.review.workbook import check_no_answers

_NON_CSV_SUFFIX = re.compile(r"\.(arff|bz2|gz|html|ods|tsv|xls[bm]?|xz|zip)", re.IGNORECASE)
_BINARY_WRITERS = {".xlsx": write_workbook, ".parquet": write_parquet}


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Reject, before any work, an output that is an input, another output or not writable."""
    used_paths = [path for path in inputs if path]
    for output in filter(None, outputs):
        if any(_is_same_file(output, path) for path in used_paths):
            raise ValueError(f"{output} would overwrite a file in use here. Choose another name.")
        if output.is_file() and any(_is_open_as(output, stream) for stream in (1, 2)):
            raise ValueError(f"{output} is where this command prints. Choose another name.")
        if output.is_dir():
            raise ValueError(f"{output} is a directory. Name a file inside it.")
        directory = output.resolve().parent
        if not output.exists() and not directory.is_dir():
            raise ValueError(
                f"Cannot write {output}: its directory does not exist. Create it first."
            )
        if not os.access(output if output.exists() else directory, os.W_OK):
            raise ValueError(f"Cannot write {output}: it is read-only. Choose another path.")
        check_no_answers(output)
        used_paths.append(output)


def check_rows_output(output: Path | None, inputs: Iterable[Path]) -> None:
    """Also reject a suffix of a format that `write_rows` does not write."""
    check_outputs([output], inputs)
    if output and _NON_CSV_SUFFIX.fullmatch(output.suffix):
        raise ValueError(
            f"{output} would hold CSV. End its name in .csv, .json, .xlsx or .parquet."
        )


def _is_same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def _is_open_as(path: Path, descriptor: int) -> bool:
    """Replacing such a file, as `-o /dev/stdout >> log` would, loses what it held."""
    with suppress(OSError):  # the stream is closed
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def print_json(result: Any) -> None:
    """Print one JSON document."""
    print(json.dumps(to_json_value(result), indent=2, allow_nan=False))


def write_rows(frames: Iterable[pd.DataFrame], path: Path | None, as_json: bool) -> None:
    """Stream frames as CSV or JSON. A file's suffix decides, and may be .xlsx or .parquet."""
    if path and (write_file := _BINARY_WRITERS.get(path.suffix.lower())):
        write_file(map(_join_list_columns, frames), path)
    elif path.suffix.lower() == ".json" if path else as_json:
        _write_chunks(_iter_json_chunks(frames), path)
    else:
        texts = (
            format_csv(_join_list_columns(frame), header=not index)
            for index, frame in enumerate(frames)
        )
        _write_chunks(texts, path)


def _iter_json_chunks(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    prefix = "[\n"
    for frame in frames:
        if len(frame):
            yield prefix + ",\n".join(map(json.dumps, to_json_value(frame)))
            prefix = ",\n"
    yield "\n]\n" if prefix == ",\n" else "[]\n"


def _join_list_columns(frame: pd.DataFrame) -> pd.DataFrame:
    list_columns = (
        [name for name, cell in frame.iloc[0].items() if isinstance(cell, list)]
        if len(frame)
        else []
    )
    return frame.assign(
        **{name: ["; ".join(map(str, cell)) for cell in frame[name]] for name in list_columns}
    )


def _write_chunks(texts: Iterable[str], path: Path | None) -> None:
    if path:
        with atomic_write(path) as file:
            file.writelines(text.encode() for text in texts)
    else:
        for text in texts:
            sys.stdout.buffer.write(
                (escape_controls(text) if sys.stdout.isatty() else text).encode()
            )
