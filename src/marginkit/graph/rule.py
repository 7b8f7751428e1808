"""The edge test in float64, and a float32 filter that decides all pairs but the near ties."""

from typing import Any, NamedTuple

import numpy as np

from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.simd import pack_tiles
from marginkit.runtime.types import Floats, Ints

TIE_RTOL = 1e-9
DUPLICATE_RTOL = 1e-12
#: The bound on the sum of a blocker's two squared distances, relative to the pair's.
BALL_FACTORS = {"closed": 1 + TIE_RTOL, "open": 1 - TIE_RTOL}


@inline_kernel
def is_blocker(to_first: Any, to_second: Any, length: Any, ball_factor: float) -> Any:
    """Test whether a row blocks a pair, from three squared distances: scalars or SIMD vectors."""
    total, bound = to_first + to_second, length * ball_factor
    is_inside = total <= bound if ball_factor > 1 else total < bound
    max_distance = length * (1 - DUPLICATE_RTOL)
    return is_inside & (to_first < max_distance) & (to_second < max_distance)


@inline_kernel
def row_blocks_pair(X: Floats, k: int, i: int, j: int, ball_factor: float) -> bool:
    """Test in float64 whether row k blocks the pair (i, j)."""
    to_first = to_second = length = 0.0
    for column in range(X.shape[1]):
        first, second, third = X[i, column], X[j, column], X[k, column]
        to_first += (first - third) * (first - third)
        to_second += (second - third) * (second - third)
        length += (first - second) * (first - second)
    return bool(is_blocker(to_first, to_second, length, ball_factor))


@exact_kernel
def estimate_edge_fraction(X: Floats, pairs: Ints, ball_factor: float, max_edges: int) -> float:
    """Return the fraction of `pairs` that are edges, stopping after `max_edges` edges."""
    n_edges = 0
    for pair in range(len(pairs)):
        k = 0
        while k < len(X) and not row_blocks_pair(X, k, pairs[pair, 0], pairs[pair, 1], ball_factor):
            k += 1
        n_edges += k == len(X)
        if n_edges == max_edges:
            return n_edges / (pair + 1)
    return n_edges / len(pairs)


class Float32Filter(NamedTuple):
    """Rows in float32, with bounds on their rounding error.

    Take a pair of squared length L with an endpoint i. A row whose two squared distances sum to
    under ``L * (1 - rtol) + lower_offsets[i]`` blocks it, and one over
    ``L * (1 + rtol) + upper_offsets[i]`` does not. On a lattice the two bounds are equal.
    """

    rows: Floats
    tiles: Floats  # `rows` in the layout of `pack_tiles`
    rtol: float
    lower_offsets: Floats
    upper_offsets: Floats


def build_float32_filter(X: Floats, ball_factor: float) -> Float32Filter:
    """Round the distinct rows X to float32, and bound the error."""
    if (rows := _convert_to_lattice(X)) is not None:
        offsets = np.full(len(X), 0.5 if ball_factor > 1 else -0.5, dtype=np.float32)
        return Float32Filter(rows, pack_tiles(rows), 0.0, offsets, offsets)
    centered = X - np.median(X[:: len(X) // 64 + 1], axis=0)
    rows = (centered * (2.0**40 / get_scale_factor(centered))).astype(np.float32)
    # Rounding moves a row by 2**-24 of its norm, and each term of a sum adds as much again.
    # Over three rows the error is under (2 d + 20) L + 12 |x| sqrt(L); these bounds are twice that.
    rtol = (4 * X.shape[1] + 430) * 2.0**-24
    offsets = np.einsum("ij,ij->i", rows, rows) * np.float32(0.4 * 2.0**-24) + np.float32(1e-30)
    return Float32Filter(rows, pack_tiles(rows), rtol, -offsets, offsets)


def get_scale_factor(X: Floats) -> float:
    """Return a power of two near the largest magnitude: dividing by it keeps squares in range."""
    return float(np.ldexp(0.5, np.frexp(max(X.max(), -X.min()))[1]))


def _convert_to_lattice(X: Floats) -> Floats | None:
    """Return X as small integer multiples of one step, where float32 is exact, or else None."""
    for rows in (X[:: len(X) // 32 + 1], X):  # a sample rejects most tables
        offsets = rows - rows[0]
        step = np.abs(offsets).min(where=offsets != 0, initial=np.inf)
        if rows is not X and (np.abs(offsets).max() / 2**11 > step):
            return None
    multiples = offsets / step
    if (np.ptp(multiples, axis=0) ** 2).sum() < 2**21 and (multiples == np.rint(multiples)).all():
        return multiples.astype(np.float32) if (offsets + X[0] == X).all() else None
    return None
