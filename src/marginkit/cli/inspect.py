"""marginkit inspect."""

from typing import Annotated, Any

from cyclopts import Parameter

from marginkit.cli.options import Json, Table
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
from marginkit.tables import SEPARATORS
lazy from marginkit.cli.flags import format_flags
lazy from marginkit.cli.inspect_model import print_model_overview
lazy from marginkit.cli.output import print_json
lazy from marginkit.cli.terminal import print_line, print_table
lazy from marginkit.runtime.archives import is_archive
lazy from marginkit.storage.description import describe_model_file
lazy from marginkit.workflow.inspect import inspect_table

_MAX_COLUMNS = 200
_MAX_CLASSES = 20


def inspect(
    table: Annotated[Table, Parameter(help="A table, or a model file to describe.")],
    /,
    *,
    target: Annotated[str | None, Parameter(help="The column of labels, to count them.")] = None,
    json: Json = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Show how a table's columns will be used, or describe a model file."""
    if is_archive(table):
        result, print_overview = describe_model_file(table), print_model_overview
    else:
        result = inspect_table(table, target, **reading.to_keywords())
        print_overview = _print_overview
    if json:
        print_json(result)
    else:
        print_overview(result)


def _print_overview(result: dict[str, Any]) -> None:
    print_line(
        f"{result['file']}: {result['rows']:,} rows, {result['n_columns']:,} columns", "bold"
    )
    dialect = dict(result["reading"])
    separator_names = {character: name for name, character in SEPARATORS.items()}
    dialect["separator"] = separator_names.get(dialect["separator"], dialect["separator"])
    compression = dialect.pop("compression")
    flags = " ".join(
        f"--{name.replace('_', '-')} {repr(value) if name in ('sheet', 'decimal') else value}"
        for name, value in dialect.items()
        if value is not None
    )
    print_line(f"Read{f' from {compression}' if compression else ''} as with: {flags}")
    if classes := result["classes"]:
        counts = [f"{label!r} {count:,}" for label, count in classes.items()]
        ellipsis = ", ..." if len(counts) > _MAX_CLASSES else ""
        print_line(f"{len(counts):,} classes: {', '.join(counts[:_MAX_CLASSES])}{ellipsis}")
    if not (columns := result["columns"]):
        return
    rows = (
        [
            c.name,
            c.kind,
            f"{c.gaps:,}",
            f"{c.distinct:,}",
            " | ".join(c.examples),
            format_flags(c.use),
        ]
        for c in columns[:_MAX_COLUMNS]
    )
    print_line()
    print_table(["Column", "Kind", "Missing", "Distinct", "First values", "Use"], rows, (2, 3))
    print_line()
    if len(columns) > _MAX_COLUMNS:
        print_line(f"These are the first {_MAX_COLUMNS} columns. --json lists them all.")
    print_line("To change a kind, pass --kind NAME=KIND: number, category, date, id or text.")
