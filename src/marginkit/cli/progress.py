"""What the library reports while it works: progress, warnings and first-time compilation."""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from numba.core import event
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from marginkit.cli.terminal import error_console, escape_controls, print_message
from marginkit.runtime.progress import use_progress_tracker
from marginkit.workflow.diagnostics import DiagnosticWarning

_SECONDS_PER_LINE = 10


@contextmanager
def report_progress() -> Iterator[None]:
    """Show progress as bars, and print each distinct warning once."""
    print_once = cache(print_message)

    def print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if isinstance(message, DiagnosticWarning) and message.diagnostic.level == "warning":
            print_once(f"{message.path}: {message}" if message.path else str(message), "Caution")
        else:
            print_once(str(message), "Note")

    class CompilationListener(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("marginkit"):
                print_once(
                    "Compiling kernels for this machine. They are cached for later runs.",
                    "First run",
                )

        def on_end(self, ended: Any) -> None:
            pass

    with (
        warnings.catch_warnings(action="always", category=DiagnosticWarning),
        _show_bars() if error_console.is_terminal else _show_lines(),
        event.install_listener("numba:compile", CompilationListener()),
    ):
        warnings.showwarning = print_warning
        yield


@contextmanager
def _show_bars() -> Iterator[None]:
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=error_console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    def track_with_bar(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
        bars.start()
        task = bars.add_task(
            escape_controls(description), total=total if total > 1 else None, count=""
        )
        try:
            for done, item in enumerate(items, 1):
                yield item
                bars.update(task, advance=1, count=_format_progress(done, total))
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    try:
        with use_progress_tracker(track_with_bar):
            yield
    finally:
        if bars.live.is_started:
            bars.stop()


def _show_lines() -> AbstractContextManager[None]:
    """Where no bar can be drawn, as in a log, print a line periodically."""
    last_line_time = time.monotonic()

    def track_with_lines(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
        nonlocal last_line_time
        for done, item in enumerate(items, 1):
            yield item
            if done != total and time.monotonic() - last_line_time > _SECONDS_PER_LINE:
                print_message(_format_progress(done, total), description)
                last_line_time = time.monotonic()

    return use_progress_tracker(track_with_lines)


def _format_progress(done: int, total: int) -> str:
    return f"{done:,} of {total:,}" if total else f"{done:,} done"
