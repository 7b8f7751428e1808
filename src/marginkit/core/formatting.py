"""Formatting of values, lists and counts for messages. It imports no heavy library."""

from collections.abc import Iterable
from typing import Any


def truncate_text(value: Any, width: int = 60) -> str:
    """Return `str(value)`, truncated to `width` characters."""
    text = str(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def format_list(names: Iterable[object], max_items: int = 8) -> str:
    """Quote and join the first `max_items` names.

    >>> print(format_list("abcd", max_items=2))
    'a', 'b' and 2 more
    """
    quoted = [repr(truncate_text(name)) for name in names]
    suffix = f" and {len(quoted) - max_items:,} more" if len(quoted) > max_items else ""
    return ", ".join(quoted[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format a count followed by a singular or plural noun.

    >>> format_count(1, "row"), format_count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
