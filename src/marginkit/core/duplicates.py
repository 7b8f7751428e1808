"""Detection of duplicate rows, with ids that do not depend on the row order."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from marginkit.runtime.types import Array, Ints, Table


def get_duplicate_ids(X: Table) -> Ints:
    """Return an id for each row of an array, frame or sparse matrix. Duplicates share an id.

    The ids follow the rows' sorted order, so they are invariant to shuffling and rescaling.

    >>> get_duplicate_ids([[2.0, 1.0], [-1.0, 5.0], [2.0, 1.0]]).tolist()
    [1, 0, 1]
    """
    if sparse.issparse(X):
        return _get_sparse_duplicate_ids(X)
    if isinstance(X, pd.DataFrame):
        X = np.column_stack([_make_sort_key(column) for _, column in X.items()])
    X = np.asarray(X, dtype=np.float64)
    first_column = np.sort(X[:, 0])
    if (first_column[1:] > first_column[:-1]).all():  # the first column has no ties
        return get_first_indices(np.argsort(X[:, 0]))
    bits = (X + 0.0).view(np.int64)  # adding zero turns -0 into 0
    # Flipped like this and stored big-endian, floats sort as their bytes do.
    keys = np.ascontiguousarray(bits ^ ((bits >> 63) | np.int64(-(2**63))), dtype=">i8")
    return np.unique(keys.view(f"S{8 * keys.shape[1]}").ravel(), return_inverse=True)[1]


def get_first_indices(ids: Ints) -> Ints:
    """Return the index of the first occurrence of each id 0, 1, 2, ..."""
    first_indices = np.empty(ids.max(initial=-1) + 1, dtype=np.intp)
    first_indices[ids[::-1]] = np.arange(len(ids))[::-1]
    return first_indices


def _make_sort_key(column: pd.Series) -> Array:
    """Return numbers that sort and tie as the column's values do, with missing values first."""
    if column.dtype == np.float64 and not column.hasnans:
        return np.asarray(column)
    comparable = column.astype(str) if column.dtype == object else column
    return np.asarray(pd.factorize(comparable, sort=True)[0])


def _get_sparse_duplicate_ids(X: Table) -> Ints:
    rows = sparse.csr_array(X, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    entry_bytes = np.column_stack([rows.indices, rows.data]).tobytes()
    offsets = (16 * rows.indptr.astype(int)).tolist()  # two float64 values per entry
    keys = [entry_bytes[start:stop] for start, stop in pairwise(offsets)]
    return np.unique(np.array(keys, dtype=object), return_inverse=True)[1]
