"""Peak memory of reading large and oversized generated tables."""

import gzip
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import measure_peak_memory, publish_table
from marginkit import TableEncoder, read_table
from marginkit.runtime.memory import TooLargeError
from marginkit.tables import stream_table

MEMORY_LIMIT = 3 * 10**9


def make_mixed_table(n_rows: int, n_numbers: int, n_categories: int) -> pd.DataFrame:
    """Numbers with 2% missing values, and categories of eight levels."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 10, (n_rows, n_numbers)).round(4)
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    categories = rng.choice([f"level {n}" for n in range(8)], (n_rows, n_categories))
    return pd.DataFrame(numbers).add_prefix("x").join(pd.DataFrame(categories).add_prefix("c"))


def _stream_and_encode(path: Path) -> int:
    fitted = TableEncoder().fit(make_mixed_table(1000, 10, 10))
    return sum(len(fitted.transform(X)) for X in stream_table(path, columns=fitted.columns_))


def _read_into_memory(path: Path) -> int:
    return len(read_table(path))


def _run_with_memory_limit(job: Callable[[Path], int], path: Path) -> tuple[str, float]:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    start = time.process_time()
    try:
        outcome = f"{job(path):,} rows"
    except TooLargeError as error:
        outcome = f"rejected: {str(error).removeprefix(f'{path}: ').split('. ')[0]}"
    return outcome, time.process_time() - start


def run(data: Path) -> None:
    """Large and oversized files, each in a fresh process whose address space is capped."""
    header, body = make_mixed_table(10_000, 10, 10).to_csv(index=False).split("\n", 1)
    cases = [
        ("100,000 x 20, streamed and encoded", _stream_and_encode, header, body, 10),
        ("1,000,000 x 20, streamed and encoded", _stream_and_encode, header, body, 100),
        ("1,000,000 x 20, in memory", _read_into_memory, header, body, 100),
        ("20,000,000 x 20, in memory", _read_into_memory, header, body, 2000),
        ("50,000,000 x 2, in memory", _read_into_memory, "a,b", "1,2\n" * 10**6, 50),
        (
            "2 x 100,000, in memory",
            _read_into_memory,
            "a," * 99_999 + "a",
            "1," * 99_999 + "1\n",
            2,
        ),
        ("one line of 4 GB", _stream_and_encode, header, "a" * 10**6, 4 * 10**3),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv.gz"
        for name, job, first_line, chunk, n_chunks in cases:
            with path.open("wb") as file:
                file.write(gzip.compress(f"{first_line}\n".encode()))
                file.writelines([gzip.compress(chunk.encode())] * n_chunks)
            (outcome, elapsed), peak = measure_peak_memory(_run_with_memory_limit, job, path)
            rows.append(
                {"gzipped CSV": name, "outcome": outcome, "CPU s": elapsed, "peak MB": peak}
            )
    publish_table("tables-memory", pd.DataFrame(rows), {"CPU s": 1, "peak MB": 0})
