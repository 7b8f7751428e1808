"""Context managers that turn read failures into errors that name the file and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from marginkit.runtime.archives import FilePath
from marginkit.runtime.memory import TooLargeError


@contextmanager
def add_path_to_errors(path: FilePath) -> Iterator[None]:
    """Prefix the message of any ValueError with `path`."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(f"{path}: "):
            raise
        error_type = TooLargeError if isinstance(error, TooLargeError) else ValueError
        raise error_type(f"{path}: {error}") from error.__cause__


@contextmanager
def report_corruption(expected: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert a library's errors to a ValueError stating that the file is not `expected`."""
    try:
        yield
    except error_types as error:
        raise ValueError(
            f"The file is truncated, corrupt or not {expected} ({str(error).strip()}). "
            "Copy or export it again."
        ) from error
