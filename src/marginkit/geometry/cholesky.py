"""The pivoted incomplete Cholesky factor of a table's Gram matrix, invariant to row order."""

import numpy as np
from scipy import linalg

from marginkit.runtime.types import Floats, Ints

_TIE_WIDTH = 1e-5  # residuals within this relative difference are ordered by the rows' keys
_RANK_TOLERANCE = 1e-13
_N_REFINEMENT_ROUNDS = 12
_MAX_TIE_PAIRS = 2**21


def pivoted_cholesky(rows: Floats, keys: Floats) -> tuple[Floats, Ints]:
    """Return the factor L of ``rows @ rows.T``, of shape (n_rows, rank), and its pivot rows.

    Each pivot is the row with the largest remaining diagonal entry. The factor is the transposed
    R of a column-pivoted QR of ``rows.T``, so the Gram matrix is never formed, and its condition
    number is never squared.

    >>> factor, pivots = pivoted_cholesky(np.array([[0.0, 1.0], [3.0, 4.0]]), np.zeros(2))
    >>> factor.round(6).tolist(), pivots.tolist()
    ([[0.8, 0.6], [5.0, 0.0]], [1, 0])
    """
    # Scaling a row changes which pivots are selected, but not the axis that a pivot defines.
    row_scales = 1 + _TIE_WIDTH * keys[:, None]
    upper, order = linalg.qr((rows * row_scales).T, overwrite_a=True, mode="r", pivoting=True)
    diagonal = upper.diagonal()
    rank = max(int(np.count_nonzero(np.abs(diagonal) > _RANK_TOLERANCE * abs(diagonal[0]))), 1)
    factor = np.empty((len(rows), rank))
    factor[order] = upper[:rank].T
    factor *= np.sign(diagonal[:rank])
    factor /= row_scales
    return factor + 0.0, order[:rank]


def compute_row_keys(rows: Floats, y_encoded: Ints) -> Floats:
    """Return a key in [-1, 1] per row, invariant to rotation, row order and class names.

    Lattices and indicator columns tie on every simple statistic. So, as in canonical graph
    labeling, each round selects a reference row and updates every key with the row's position
    relative to it, to its class and to the table. Rows that still tie are assumed to be equivalent
    under a symmetry of the table. `rows` must be centered, with mean squared norm 1.
    """
    counts = np.bincount(y_encoded)
    keys = np.sin(np.einsum("ij,ij->i", rows, rows) + counts[y_encoded] / len(y_encoded))
    for round_index in range(_N_REFINEMENT_ROUNDS):
        reference = _select_reference_row(rows, y_encoded, keys)
        class_keys = np.bincount(y_encoded, keys) / counts
        class_keys[y_encoded[reference]] += 1
        direction = rows[reference] + keys @ rows / len(rows)
        keys = np.sin(keys + 2 * (rows @ direction) + class_keys[y_encoded] + round_index)
    return np.asarray(keys)


def _select_reference_row(rows: Floats, y_encoded: Ints, keys: Floats) -> int:
    """Return the row with the largest key; break ties by inner products with all rows."""
    tied = np.flatnonzero(keys > keys.max() - 1e-9)[: _MAX_TIE_PAIRS // len(rows) + 1]
    signatures = np.sin(3 * rows[tied] @ rows.T + (y_encoded[tied, None] == y_encoded) + keys)
    return int(tied[signatures.sum(axis=1).argmax()])
