"""libsvm's sparse text format. Index j is always column j, so that any two files are aligned."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse
lazy from sklearn.datasets import load_svmlight_file

from marginkit.core.formatting import truncate_text
from marginkit.runtime.archives import FilePath
from marginkit.runtime.memory import require_memory
from marginkit.runtime.types import Array
from marginkit.tables import blocks, limits
from marginkit.tables.blocks import ReadRequest, TableSource
from marginkit.tables.formats.text import LineReader, open_text
from marginkit.tables.options import Reading

type SparseBatch = tuple[sparse.csr_array, Array]  # features and labels

_SPARSE_REMEDY = "Train with `model='svm'`, which keeps the table sparse."


def read_sparse(
    path: FilePath, reading: Reading | None = None, n_features: int | None = None
) -> SparseBatch:
    """Return a libsvm file's rows as a sparse array, and its labels as text.

    Labels that are equal as numbers, such as +1 and 1, take the spelling that occurs first.
    With `n_features`, further columns are dropped and absent ones are zero.
    """
    with open_text(Path(path), ReadRequest(reading or Reading(), in_memory=True)) as reader:
        return _concat_batches(_iter_batches(reader, n_features))


def stream_sparse(
    path: FilePath, reading: Reading | None, n_features: int
) -> Iterator[SparseBatch]:
    """Yield what `read_sparse` returns, in batches of rows."""
    with open_text(Path(path), ReadRequest(reading or Reading())) as reader:
        yield from _iter_batches(reader, n_features)


@contextmanager
def open_source(path: Path, request: ReadRequest) -> Iterator[TableSource]:
    """Open a libsvm file as the dense columns target, x1, x2, ..."""
    with open_text(path, request) as reader:
        indices = [int(n[1:]) for n in request.expected_names if n[:1] == "x" and n[1:].isdigit()]
        if indices and not request.in_memory:
            batches = _iter_batches(reader, n_features=max(indices) + 1)
        else:
            X, labels = _concat_batches(_iter_batches(reader, n_features=None))
            n_rows, n_columns = X.shape
            limits.check_limit(n_columns - 1, limits.MAX_COLUMNS, "columns", _SPARSE_REMEDY)
            limits.check_limit(n_rows * n_columns, limits.MAX_CELLS, "cells", _SPARSE_REMEDY)
            indices = list(range(0 if 0 in X.indices else 1, n_columns))
            batches = iter([(X, labels)])
        source = reader.create_source("libsvm", names=("target", *(f"x{i}" for i in indices)))
        source.kinds = {"target": "text"}
        source.blocks = blocks.iter_typed_blocks(_iter_dense_columns(batches, indices))
        yield source


def _iter_dense_columns(
    batches: Iterable[SparseBatch], indices: list[int]
) -> Iterator[list[pa.Array]]:
    step = blocks.get_block_size(len(indices))
    for X, labels in batches:
        for start in range(0, len(labels), step):
            columns = X[start : start + step][:, indices].toarray(order="F").T
            yield [pa.array(labels[start : start + step], pa.string()), *map(pa.array, columns)]


def _concat_batches(batches: Iterable[SparseBatch]) -> SparseBatch:
    matrices, labels, n_bytes = [], [], 0
    for X, y in batches:
        matrices.append(X)
        labels.append(y)
        n_bytes += X.data.nbytes + X.indices.nbytes
        require_memory(2 * n_bytes, "Reading the file", limits.SUBSAMPLE_REMEDY)
    n_columns = max(X.shape[1] for X in matrices)
    for X in matrices:
        X.resize((X.shape[0], n_columns))
    return sparse.vstack(matrices, format="csr"), np.concatenate(labels)


def _iter_batches(reader: LineReader, n_features: int | None) -> Iterator[SparseBatch]:
    n_lines, is_empty = 0, True
    spellings: dict[Decimal | str, str] = {}
    while lines := reader.read_batch(blocks.BLOCK_ROWS):
        labels, rows = [], []
        for line_number, line in enumerate(lines, n_lines + 1):
            if fields := line.partition("#")[0].split(maxsplit=1):
                labels.append(None if ":" in fields[0] else fields.pop(0))
                rows.append((line_number, " ".join(fields).strip()))
        n_lines += len(lines)
        if rows:
            X, is_empty = _parse_features(rows), False
            if n_features is None:
                limits.check_limit(X.shape[1] - 1, limits.MAX_SPARSE_COLUMNS, "columns")
            else:
                X.resize((len(rows), n_features))
            merged = {
                label: label and spellings.setdefault(_parse_label(label), label)
                for label in dict.fromkeys(labels)
            }
            yield X, np.array([merged[label] for label in labels], dtype=object)
    if is_empty:
        raise ValueError(blocks.EMPTY_FILE_MESSAGE)


def _parse_label(label: str) -> Decimal | str:
    with suppress(InvalidOperation):
        if (number := Decimal(label)).is_finite():
            return number
    return label


def _parse_features(rows: list[tuple[int, str]]) -> sparse.csr_array:
    """Parse the index:value pairs of numbered lines. On an error, bisect to find the line."""
    text = "".join(f"0 {pairs}\n" for _, pairs in rows)
    try:
        X, _ = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
        if not np.isfinite(X.data).all():
            raise ValueError("a value is not finite")
    except (ValueError, OverflowError) as error:
        if len(rows) > 1:
            _parse_features(rows[: len(rows) // 2])
            _parse_features(rows[len(rows) // 2 :])
        line_number, pairs = rows[0]
        raise ValueError(
            f"Line {line_number} is not a label and index:value pairs ({error}): "
            f"{truncate_text(pairs)!r}. Correct or remove it."
        ) from error
    # scikit-learn's solvers require 32-bit indices.
    return sparse.csr_array(
        (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape
    )
