"""Distances from rows to centers, as sums over the columns of ``|difference| ** power``."""

import numpy as np

from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.simd import (
    WIDTH_F64,
    broadcast_scalar,
    load_vector,
    pack_tiles,
    store_vector,
    vector_exp,
    vector_max,
    vector_min,
)
from marginkit.runtime.types import Floats

_BLOCK_ROWS = 512
_MAX_DISTANCE = 100  # in activations, which avoids subnormal numbers


def compute_distances(X: Floats, centers: Floats, power: int) -> Floats:
    """Return Manhattan distances (power 1) or squared Euclidean ones (power 2)."""
    products, row_terms, center_terms = _expand_distances(X, centers, power)
    total = products[:, : len(centers)]
    total += row_terms[:, None]
    total += center_terms
    return np.maximum(total, 0, out=total)


def compute_activations(X: Floats, centers: Floats, power: int) -> Floats:
    """Return ``exp(-compute_distances(X, centers, power))``, followed by a column of ones."""
    activations = np.empty((len(X), len(centers) + 1))
    buffer = np.zeros(len(centers) + -len(centers) % WIDTH_F64)
    for block in make_row_blocks(len(X), _BLOCK_ROWS):
        _fill_activations(*_expand_distances(X[block], centers, power), buffer, activations[block])
    return activations


def _expand_distances(X: Floats, centers: Floats, power: int) -> tuple[Floats, Floats, Floats]:
    """Return the distances' terms by pair (with padding columns), by row and by center."""
    if power == 2:
        products = X @ (-2 * centers.T)
    else:  # |a - b| is 2 max(a, b) - a - b
        tiles = pack_tiles(2 * centers)
        products = np.empty((len(X), len(tiles) * WIDTH_F64))
        _sum_maxima(as_c_contiguous(2 * X), tiles, products)
    sign = 1 if power == 2 else -1
    return products, sign * (X**power).sum(axis=1), sign * (centers**power).sum(axis=1)


def compute_median_distance(centers: Floats, power: int) -> float:
    """Return the median of `compute_distances` between distinct centers."""
    sample = centers[:: len(centers) // 128 + 1]
    distances = compute_distances(sample - sample[0], sample - sample[0], power)
    nonzero = distances[distances > 1e-9 * distances.max()]
    return float(np.median(nonzero)) if len(nonzero) else 1.0


@exact_kernel
def _sum_maxima(X: Floats, tiles: Floats, out: Floats) -> None:
    """Write ``sum(maximum(row, center))`` for each row and center, two rows at a time."""
    n_rows, n_columns = X.shape
    for start in range(0, n_rows, 32):
        for tile in range(len(tiles)):
            for row in range(start, min(start + 32, n_rows), 2):
                next_row = row + (row + 1 < n_rows)
                total, next_total = broadcast_scalar(tiles, 0), broadcast_scalar(tiles, 0)
                for column in range(n_columns):
                    values = load_vector(tiles, tile * n_columns + column)
                    total = total + vector_max(values, X[row, column])
                    next_total = next_total + vector_max(values, X[next_row, column])
                store_vector(out, row * len(tiles) + tile, total)
                store_vector(out, next_row * len(tiles) + tile, next_total)


@exact_kernel
def _fill_activations(
    products: Floats, row_terms: Floats, center_terms: Floats, buffer: Floats, out: Floats
) -> None:
    for row in range(len(out)):
        for center in range(len(center_terms)):
            buffer[center] = products[row, center] + row_terms[row] + center_terms[center]
        for index in range(len(buffer) // WIDTH_F64):
            distances = vector_min(vector_max(load_vector(buffer, index), 0), _MAX_DISTANCE)
            store_vector(buffer, index, vector_exp(0 - distances))
        for center in range(len(center_terms)):
            out[row, center] = buffer[center]
        out[row, -1] = 1
