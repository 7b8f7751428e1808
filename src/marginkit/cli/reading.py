"""The options that override what is inferred about a file."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from cyclopts import Parameter

from marginkit.tables.options import Reading


@Parameter(name="*", group="Reading the table (inferred unless given)")
@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading):
    __doc__ = Reading.__doc__

    kind: Annotated[
        tuple[str, ...],
        Parameter(
            help="NAME=KIND: treat a column as a number, category, date, id or text.",
            show_default=False,
        ),
    ] = ()

    @property
    def kinds(self) -> dict[str, str]:
        """The declared kinds, by column name."""
        pairs = [text.rpartition("=") for text in self.kind]
        if invalid := [kind for name, _, kind in pairs if not name]:
            raise ValueError(
                f"--kind takes a column and its kind, as in zip=category, not {invalid[0]!r}."
            )
        return {name: kind for name, _, kind in pairs}

    def to_keywords(self, *, with_kinds: bool = True) -> dict[str, Any]:
        """Return the options as keyword arguments of the workflow functions."""
        if self.kind and not with_kinds:
            raise ValueError("--kind does not apply: a saved model stores its kinds. Remove it.")
        keywords = {field.name: getattr(self, field.name) for field in fields(Reading)}
        return keywords | ({"kinds": self.kinds} if with_kinds else {})


DEFAULT_READ_OPTIONS = ReadOptions()
