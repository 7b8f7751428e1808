"""Diagnostics: what a user should know about a table or a result, as data and as warnings."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

type Level = Literal["info", "warning"]

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class Diagnostic(NamedTuple):
    """One message. The level "warning" marks a reason to distrust the scores."""

    level: Level
    code: str  # stable between releases, unlike the message
    message: str


class DiagnosticWarning(UserWarning):
    """The warning that is issued for a diagnostic about the file `path`, if that is known."""

    def __init__(
        self, message: str, code: str = "", level: Level = "info", path: Path | None = None
    ) -> None:
        super().__init__(message)  # copies of an exception are rebuilt from this argument
        self.diagnostic, self.path = Diagnostic(level, code, message), path


class Diagnostics(list[Diagnostic]):
    """A list of distinct diagnostics that issues a warning for each new one."""

    def __init__(self, diagnostics: Iterable[Diagnostic] = (), path: Path | None = None) -> None:
        super().__init__(diagnostics)
        self.path = path

    def add(self, code: str, message: str, level: Level = "info") -> None:
        """Append a diagnostic and issue its warning, unless it is already listed."""
        if (diagnostic := Diagnostic(level, code, message)) not in self:
            self.append(diagnostic)
            warnings.warn(
                DiagnosticWarning(message, code, level, self.path),
                skip_file_prefixes=(_PACKAGE_DIRECTORY,),
            )

    def add_read_notes(self, messages: Iterable[str]) -> None:
        """Add the notes of `load_table` on how a file was read."""
        for message in messages:
            self.add("file_dialect", message)

    def to_dict(self) -> dict[str, list[str]]:
        """Return the messages of both levels under their JSON keys."""
        return {"cautions": self.get_messages("warning"), "notes": self.get_messages("info")}

    def get_messages(self, level: Level) -> list[str]:
        """Return the messages of one level."""
        return [diagnostic.message for diagnostic in self if diagnostic.level == level]

    @contextmanager
    def capture_warnings(self) -> Iterator[None]:
        """Add the warnings of estimators as diagnostics, whatever the caller's filters are."""
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as records:
                yield
        finally:
            for record in records:
                self.add("estimator_warning", str(record.message))


@contextmanager
def add_path_to_errors(path: Path | None) -> Iterator[None]:
    """Prefix `path` to the message of any ValueError that does not name the file."""
    try:
        yield
    except ValueError as error:
        if path is None or path.name in str(error):
            raise
        raise ValueError(f"{path}: {error}") from error
