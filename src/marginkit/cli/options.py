"""Options that several commands share."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

Target = Annotated[str, Parameter(help="The column that holds the labels.")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.", show_default=False)]
Seed = Annotated[
    int,
    Parameter(help="Fixes every random choice.", validator=validators.Number(gte=0, lt=2**32)),
]
Group = Annotated[
    str | None, Parameter(help="A column, such as a patient's number, whose rows stay in one fold.")
]
IndependentRows = Annotated[
    bool,
    Parameter(help="Do not detect near-duplicates and entity columns.", show_default=False),
]
NoiseType = Literal["auto", "none", "symmetric", "missed"]
Noise = Annotated[
    NoiseType,
    Parameter(help="The label noise to assume. missed: the rare label is reliable where given."),
]
Drop = Annotated[
    tuple[str, ...],
    Parameter(
        help="Columns to exclude: repeat the option, or separate the names by commas.",
        show_default=False,
    ),
]
Table = Annotated[Path, Parameter(help="CSV, TSV, Excel, Parquet, ARFF, KEEL or libsvm.")]
ModelFile = Annotated[Path, Parameter(help="A file that marginkit fit saved.")]
Report = Annotated[Path | None, Parameter(help="An HTML page to write, to read or send on.")]
RowsOutput = Annotated[
    Path | None, Parameter(alias="-o", help="The CSV, .json, .xlsx or .parquet file to write.")
]
Reviewed = Annotated[
    tuple[Path, ...],
    Parameter(
        help="A filled-in workbook from audit --review. Repeat the option for several rounds.",
        show_default=False,
    ),
]
Keep = Annotated[
    tuple[str, ...],
    Parameter(help="Columns to copy to the output, besides the ids.", show_default=False),
]
Scheduler = Annotated[
    str | None, Parameter(help="The address of a Dask scheduler, such as tcp://10.0.0.1:8786.")
]
Timeout = Annotated[
    float | None,
    Parameter(
        help="Seconds allowed to one model on one table, after which it counts as failed.",
        validator=validators.Number(gt=0),
    ),
]
Checkpoint = Annotated[
    Path | None, Parameter(help="A directory of finished trials, from which a later run resumes.")
]
Jobs = Annotated[
    int | None,
    Parameter(help="How many models run at once, each in its own process; -1 for one per core."),
]


def parse_model_names(values: Sequence[str], choices: Collection[str]) -> list[str]:
    """Split the values of --models at commas, and reject unknown names.

    >>> parse_model_names(["a, b", "a"], choices="abc")
    ['a', 'b']
    """
    names = list(dict.fromkeys(name for text in values for name in text.replace(",", " ").split()))
    if unknown := [name for name in names if name not in choices]:
        raise ValueError(f"No model is called {unknown[0]!r}. Choose from {', '.join(choices)}.")
    return names
