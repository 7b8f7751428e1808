"""Keys that identify a row by its values, whatever the order of the rows and columns."""

from hashlib import blake2b

import numpy as np
import pandas as pd

from marginkit.tables import NA_TOKENS


def compute_row_keys(text: pd.DataFrame) -> pd.Series:
    """Return a hash of each row's values, and a counter that separates identical rows.

    >>> compute_row_keys(pd.DataFrame({"a": ["1.0", "2", "1"]})).str[-2:].tolist()
    ['-0', '-0', '-1']
    """
    columns = [_normalize_values(text[name]) for name in sorted(text.columns)]
    hashes = pd.Series(
        [_hash_text("\0".join(row)) for row in zip(*columns, strict=True)], text.index, "str"
    )
    return hashes + "-" + hashes.groupby(hashes).cumcount().astype("str")


def compute_table_key(row_keys: pd.Series) -> str:
    """Return a hash of the set of rows."""
    return _hash_text("".join(sorted(row_keys)))


def _hash_text(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _normalize_values(column: pd.Series) -> list[str]:
    """Remove what changes when a table is saved again: case, and the notation of numbers."""
    codes, uniques = pd.factorize(column.fillna(""))
    values = pd.Series(uniques, dtype="str").str.strip().str.lower()
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    with np.errstate(over="ignore"):  # parsers disagree on the last digits of a fraction
        numbers = numbers.where(numbers % 1 == 0, numbers.astype(np.float32).astype(float)) + 0.0
    values = values.mask(numbers.notna(), numbers.astype("str")).mask(values.isin(NA_TOKENS), "")
    return list(values.to_numpy(object)[codes])
