"""Text for people: results on stdout, messages on stderr. Nothing is interpreted as markup."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.text import Text
lazy from rich.table import Table

from marginkit.cli.flags import format_flags

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

error_console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def escape_controls(text: object) -> str:
    """Escape the characters that would control a terminal.

    >>> print(escape_controls("\\x1b[2J[bold]"))
    \\x1b[2J[bold]
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_line(text: str = "", style: str = "") -> None:
    """Print a line of the result on stdout."""
    console = Console()
    console.print(Text(escape_controls(text), style), soft_wrap=not console.is_terminal)


def print_fields(fields: Mapping[str, str | None]) -> None:
    """Print a line for each heading that has a text, with the texts aligned."""
    for heading, text in fields.items():
        if text:
            print_line(f"{heading + ':':<11}{text}")


def print_message(message: str, prefix: str = "Note") -> None:
    """Print a line on stderr, above any progress bars, with options spelled as flags."""
    label = (f"{prefix}: ", "bold red" if prefix == "Error" else "yellow")
    text = Text.assemble(label, escape_controls(format_flags(message)))
    error_console.print(text, soft_wrap=not error_console.is_terminal)


def print_table(
    header: Sequence[object], rows: Iterable[Iterable[object]], right_aligned: Collection[int] = ()
) -> None:
    """Print a table on stdout. `right_aligned` holds column indices."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        title = Text(escape_controls(name))
        table.add_column(
            title, justify="right" if index in right_aligned else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:  # in a file or a pipe, a row stays on one line
        console.width = 1000
    console.print(table)
