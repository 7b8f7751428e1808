"""Matching columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from marginkit.core.formatting import format_list


def find_columns(
    requested: Iterable[str], names: Sequence[Any], *, required: bool = True
) -> list[int]:
    """Return the index in `names` of each requested name; -1 if it is absent and not `required`.

    Without an exact match, case, spaces and underscores are ignored, if that match is unique.

    >>> find_columns(["Age", "MonthlyFee"], ["monthly_fee", "notes", "Age"])
    [2, 0]
    """
    requested, names = list(requested), [str(name) for name in names]
    index_of = {name: index for index, name in enumerate(names)}
    if len(index_of) < len(names):
        counts = Counter(names)
        if duplicates := [name for name in requested if counts[name] > 1]:
            raise ValueError(f"Two columns are named {duplicates[0]!r}. Rename or remove one.")
    if absent := [name for name in requested if name not in index_of]:
        unmatched = index_of.keys() - set(requested)
        key_counts = Counter(map(normalize_name, [*unmatched, *absent]))
        index_of_key = {normalize_name(name): index_of[name] for name in unmatched}
        for name in absent:
            if (key := normalize_name(name)) in index_of_key and key_counts[key] == 2:
                index_of[name] = index_of_key[key]
    if required and (missing := [name for name in absent if name not in index_of]):
        raise ValueError(
            f"The table has no column named {format_list(missing)}. Its columns are "
            f"{format_list(names, 25)}. Add the column, or correct the name."
        )
    return [index_of.get(name, -1) for name in requested]


def normalize_name(name: str) -> str:
    """Return a column name in lowercase, without spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())
