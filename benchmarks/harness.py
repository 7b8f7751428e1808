"""Timing, peak memory, and writing tables into the docs."""

import multiprocessing
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

DOCS = Path(__file__).parent.parent / "docs"
Clock = Callable[[], float]


def time_call(job: Callable[[], Any], clock: Clock = time.perf_counter) -> tuple[Any, float]:
    """Run a job once; return its result and the seconds that it took."""
    start = clock()
    return job(), clock() - start


def measure_seconds(
    job: Callable[[], Any], repeats: int = 3, budget: float = 3.0, clock: Clock = time.perf_counter
) -> float:
    """The best time of up to `repeats` runs, stopping once they have taken `budget` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        times.append(time_call(job, clock)[1])
    return min(times)


def measure_peak_memory(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Run a job in a fresh process; return its result and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_run_measured, job, arguments).result()


def _run_measured(job: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
    return job(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def publish_table(name: str, table: pd.DataFrame, digits: int | dict[str, int] = 2) -> None:
    """Print a table, and write it between `<!-- table: NAME -->` and `<!-- end -->` in the docs."""

    def format_cell(column: str, value: Any) -> str:
        n_digits = digits.get(column, 2) if isinstance(digits, dict) else digits
        if pd.isna(value):
            return ""
        return f"{value:,.{n_digits}f}" if isinstance(value, float) else str(value)

    rows = [[format_cell(*pair) for pair in row.items()] for row in table.to_dict("records")]
    rule = ["--:" if pd.api.types.is_numeric_dtype(dtype) else "---" for dtype in table.dtypes]
    text = "\n".join(f"| {' | '.join(map(str, row))} |" for row in [table.columns, rule, *rows])
    print(f"\n{name}\n{text}", flush=True)
    pattern = re.compile(rf"(<!-- table: {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = [page for page in DOCS.rglob("*.md") if pattern.search(page.read_text())]
    if not pages:
        raise LookupError(f"No page under docs/ has a slot for the table {name!r}.")
    for page in pages:
        page.write_text(
            pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text())
        )
