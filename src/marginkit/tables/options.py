"""Read options, and the dialect detected in a file. No heavy imports: the CLI loads this."""

import codecs
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Format = Literal["csv", "excel", "parquet", "arff", "libsvm"]
Decimal = Literal[".", ","]
DateOrder = Literal["ymd", "dmy", "mdy"]

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}


@dataclass(frozen=True)
class Reading:
    """How to read a file. Options that are not given are detected from its contents.

    Parameters
    ----------
    format
        The file format. csv covers any separator, and arff covers KEEL.
    sheet
        The sheet of a workbook: its name, or its number from 1.
    encoding
        The encoding of a text file, such as cp1250.
    separator
        The character between cells, or tab, or space for any run of spaces.
    decimal
        The decimal separator.
    date_order
        How to read dates such as 01/02/03.
    skip_rows
        The number of rows above the table, blank ones included.
    header_rows
        0 if there is no header, 1 for a row of names, 2 if a row of units follows it.
    skip_footer
        The number of rows below the table, blank ones not included. 0 keeps subtotals too.
    """

    format: Format | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    skip_footer: int | None = None

    def __post_init__(self) -> None:
        for name, literal in ("format", Format), ("decimal", Decimal), ("date_order", DateOrder):
            if (value := getattr(self, name)) not in (None, *get_args(literal)):
                raise ValueError(
                    f"`{name}` must be one of {list(get_args(literal))}, not {value!r}."
                )
        for name in "skip_rows", "header_rows", "skip_footer":
            value = getattr(self, name)
            if value is not None and not (hasattr(value, "__index__") and value >= 0):
                raise ValueError(f"`{name}` must be an integer of at least 0, not {value!r}.")
        if (value := self.delimiter) is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError(f"`separator` must be one character, tab or space, not {value!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(
                f"`encoding` must be a text encoding, such as cp1252, not {self.encoding!r}."
            ) from None

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        return self.separator and {**SEPARATORS, r"\t": "\t"}.get(self.separator, self.separator)


class FileDialect(NamedTuple):
    """How a file was read: the options of `Reading`, with None for those that do not apply."""

    format: str
    compression: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    skip_footer: int | None = None
    names: tuple[str, ...] = ()  # of all the columns, in order
