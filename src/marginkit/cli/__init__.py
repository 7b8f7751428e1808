"""The marginkit command. Each subcommand is the function of its name in the module of its name.

Those modules only parse, call and print. They import the library lazily, so that help is fast.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import marginkit
lazy from marginkit.cli.progress import report_progress
lazy from marginkit.cli.terminal import print_message

INTERNAL_ERROR, BAD_INPUT = 1, 2
# At Python's default of 2,000, a quarter of a short run is spent scanning the imported modules.
_GC_THRESHOLD = 100_000
_COMMANDS = {
    "fit": "Train a model on a table, test it and save it.",
    "predict": "Label the rows of a table with a saved model.",
    "evaluate": "Score a saved model on a new labeled table.",
    "audit": "Rank the rows by how likely their label is wrong.",
    "inspect": "Show how a table's columns will be used, or describe a model file.",
    "compare": "Test several models on one or more tables.",
    "recommend": "Suggest the models that did best on similar tables.",
    "knowledge": "Build a knowledge base from a directory of tables.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if arguments is None:  # the process runs only this command
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the collections at shutdown
    try:
        command, bound, _ = _build_app().parse_args(
            arguments, print_error=False, exit_on_error=False
        )
    except (CycloptsError, ValueError) as error:  # the latter from the reading options
        return _report_error(f"{error} Add --help to see the options.")
    if not command.__module__.startswith(__name__):  # --help or --version
        command(*bound.args, **bound.kwargs)
        return 0

    if isinstance(sys.stdout, io.TextIOWrapper):  # it may be unable to encode a label
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with report_progress():
            command(*bound.args, **bound.kwargs)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("MARGINKIT_DEBUG"):
            raise
        if isinstance(error, ValueError | OSError | MemoryError):
            return _report_error(_format_error(error))
        return _report_error(
            f"marginkit failed: {error!r}. Set MARGINKIT_DEBUG=1 to see where.", INTERNAL_ERROR
        )
    return 0


def _build_app() -> App:
    app = App(
        name="marginkit",
        help=marginkit.__doc__,
        version=marginkit.__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    for index, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"{__name__}.{name}:{name}", name=name, help=summary, sort_key=index)
    return app


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError) and not isinstance(error, ValueError):
        return f"Out of memory. Use fewer rows or columns. {error}"
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"{error.filename} does not exist. Check the name and the directory."
    if isinstance(error, OSError) and error.strerror:
        prefix = f"{error.filename}: " if error.filename else ""
        return f"{prefix}{error.strerror}. Check the name, the permissions and the free space."
    return str(error)


def _report_error(message: str, status: int = BAD_INPUT) -> int:
    print_message(message, "Error")
    return status
