"""The vote of the support edges, for one set of thresholds or for a whole grid of them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from marginkit.graph.edges import compute_edge_lengths
from marginkit.graph.nodes import Nodes
from marginkit.graph.rule import DUPLICATE_RTOL, TIE_RTOL, get_scale_factor
from marginkit.runtime.jit import as_c_contiguous, exact_kernel, inline_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import (
    WIDTH_F64,
    Vector,
    broadcast_scalar,
    empty_aligned,
    fill_distances,
    load_vector,
    pack_tiles,
    store_vector,
    vector_exp,
    vector_greater,
    vector_max,
    vector_min,
    vector_sqrt,
)
from marginkit.runtime.types import Floats, Ints

_MIN_PROBA = 1e-200  # keeps the logits finite
_MIN_TOTAL_VOTE = 1e-80  # below this, underflow could affect a probability of `_MIN_PROBA`
_MAX_SAFE_DISTANCE = 90.0  # within this distance, every tanh weight is over `_MIN_TOTAL_VOTE`
_LOGIT_STEP = 2.0**-36  # logits are rounded, so that the order of summation breaks no tie
_EDGES_PER_TASK = 2**17  # times 16 queries
_SINGLE_POINT = (0, 1, 0, 1)  # the rectangle of a 1 x 1 grid
# The columns of `SupportEdges.runs`. The last four are a rectangle of the threshold grid.
_STOP, _FIRST_CLASS, _SECOND_CLASS, _ROW_START, _ROW_STOP, _COLUMN_START, _COLUMN_STOP = range(7)

type _Shape = tuple[int, int, int]  # grid rows, grid columns, classes


class SupportEdges(NamedTuple):
    """The edges that vote, sorted into runs with the same two classes and the same rectangle."""

    endpoints: Floats  # divided by `scale`
    scale: float
    edges: Ints  # pairs of indices into `endpoints`
    squared_lengths: Floats
    weights: Floats  # the product of the endpoints' duplicate counts, over the sampling probability
    runs: Ints


def build_support_edges(
    nodes: Nodes,
    edges: Ints,
    extent: float,
    rectangles: Ints | None = None,
    inclusion_proba: Floats | float = 1.0,
) -> SupportEdges:
    """Pack the edges whose length is nonzero, relative to `extent`, for voting."""
    lengths = compute_edge_lengths(nodes.X, *edges.T)
    rectangles = np.tile(_SINGLE_POINT, (len(edges), 1)) if rectangles is None else rectangles
    edges = np.where(np.diff(nodes.y_encoded[edges]) > 0, edges, edges[:, ::-1])
    runs = np.column_stack([nodes.y_encoded[edges], rectangles])
    keys = np.ravel_multi_index(tuple(runs.T), tuple(runs.max(axis=0, initial=0) + 1))
    order = np.flatnonzero(lengths > DUPLICATE_RTOL * extent)
    order = order[np.argsort(keys[order], kind="stable")]
    run_ends = np.flatnonzero(np.diff(keys[order], append=-1))
    pairs, endpoints = pd.factorize(edges[order].ravel())  # consecutive edges get nearby indices
    scale = get_scale_factor(nodes.X)
    return SupportEdges(
        endpoints=nodes.X[endpoints] / scale,
        scale=scale,
        edges=as_c_contiguous(pairs.reshape(-1, 2), np.uint32),
        squared_lengths=(lengths[order] / scale) ** 2,
        weights=((nodes.counts / nodes.counts.max())[edges].prod(axis=1) / inclusion_proba)[order],
        runs=as_c_contiguous(np.column_stack([run_ends + 1, runs[order[run_ends]]]), np.intp),
    )


def predict_logits(
    support: SupportEdges, X: Floats, n_classes: int, gating: str, n_jobs: int | None
) -> Floats:
    """Return the logarithm of each class's fraction of the vote, of shape (n_rows, n_classes)."""
    return convert_to_logits(_sum_votes(support, X, (1, 1, n_classes), gating, n_jobs)[0, 0])


def sum_grid_votes(
    support: SupportEdges, X: Floats, shape: _Shape, gating: str, n_jobs: int | None
) -> Floats:
    """Return votes of shape (*grid, n_rows, n_classes), scaled per row; zero without edges."""
    # Tanh weights are relative to a query's nearest edge on the entire grid, so they can underflow.
    # Exp weights depend on a grid point's farthest edge, so each point is summed separately.
    if gating == "tanh" and len(support.edges):
        votes = _sum_votes(support, X, shape, gating, n_jobs)
    else:
        votes = np.zeros((*shape[:2], len(X), shape[2]))
    is_pending = np.einsum("...c->...", votes) < _MIN_TOTAL_VOTE
    for row, column in np.argwhere(is_pending.any(axis=-1)):
        subset, queries = _select_grid_point(support, row, column), is_pending[row, column]
        if len(subset.edges):
            resummed = _sum_votes(subset, X[queries], (1, 1, shape[-1]), gating, n_jobs)
            votes[row, column, queries] = resummed[0, 0]
    return votes


def convert_to_logits(votes: Floats) -> Floats:
    """Return the logarithm of each class's fraction of the votes along the last axis."""
    proba = np.maximum(votes / votes.sum(axis=-1, keepdims=True), _MIN_PROBA)
    return np.asarray(np.rint(np.log(proba) / _LOGIT_STEP) * _LOGIT_STEP)


def _select_grid_point(support: SupportEdges, row: int, column: int) -> SupportEdges:
    endpoints, scale, edges, squared_lengths, weights, runs = support
    run_mask = (runs[:, _ROW_START] <= row) & (row < runs[:, _ROW_STOP])
    run_mask &= (runs[:, _COLUMN_START] <= column) & (column < runs[:, _COLUMN_STOP])
    sizes = np.diff(runs[:, _STOP], prepend=0)
    mask, runs = np.repeat(run_mask, sizes), runs[run_mask]
    runs[:, _STOP], runs[:, _ROW_START:] = np.cumsum(sizes[run_mask]), _SINGLE_POINT
    return SupportEdges(endpoints, scale, edges[mask], squared_lengths[mask], weights[mask], runs)


def _sum_votes(
    support: SupportEdges, X: Floats, shape: _Shape, gating: str, n_jobs: int | None
) -> Floats:
    sum_block = partial(_sum_block_votes, support, shape, gating == "tanh")
    block_size = WIDTH_F64 * (_EDGES_PER_TASK // (len(support.edges) + 64) + 1)
    max_value = 1e150 * support.scale
    queries = np.clip(X, -max_value, max_value) / support.scale
    blocks = [queries[rows] for rows in make_row_blocks(len(X), block_size)]
    return np.concatenate(list(parallel_map(sum_block, blocks, n_jobs, "Voting")), axis=2)


def _sum_block_votes(support: SupportEdges, shape: _Shape, is_tanh: bool, X: Floats) -> Floats:
    tiles, (*grid, n_classes) = pack_tiles(X), shape
    votes = np.zeros((len(tiles), *shape, WIDTH_F64))
    distances = empty_aligned(len(support.endpoints), WIDTH_F64, dtype=np.float64)
    _accumulate_votes(tiles, support, is_tanh, distances, votes)
    return votes.transpose(1, 2, 0, 4, 3).reshape(*grid, -1, n_classes)[:, :, : len(X)]


@inline_kernel
def _compute_midpoint_distance(to_first: Vector, to_second: Vector, length: float) -> Vector:
    """Apply Apollonius's theorem to squared distances. A result within rounding error is zero."""
    squared = (to_first + to_second) * 0.5 - length * 0.25
    return vector_max(squared, 0.0) * vector_greater(squared, length * 1e-14)


@exact_kernel
def _accumulate_votes(
    tiles: Floats, support: SupportEdges, is_tanh: bool, distances: Floats, votes: Floats
) -> None:
    """Add the votes for each tile of queries. `distances` is a buffer, one vector per endpoint.

    Where weights could underflow, they are taken relative to that of the query's nearest edge.
    """
    endpoints, scale, edges, squared_lengths, weights, runs = support
    _, n_rows, n_columns, n_classes, _ = votes.shape
    zero, infinity = broadcast_scalar(distances, 0), broadcast_scalar(distances, np.inf)
    for tile in range(len(tiles)):
        fill_distances(tiles, tile, endpoints, distances, 0, 1)
        min_squared, max_squared, farthest = infinity, zero, zero
        for endpoint in range(len(endpoints)):
            farthest = vector_max(farthest, load_vector(distances, endpoint))
        radius = vector_sqrt(farthest) * scale if is_tanh else infinity
        for edge in range(len(edges) if radius > _MAX_SAFE_DISTANCE else 0):
            to_first = load_vector(distances, edges[edge, 0])
            to_second = load_vector(distances, edges[edge, 1])
            squared = _compute_midpoint_distance(to_first, to_second, squared_lengths[edge])
            min_squared = vector_min(min_squared, squared)
            max_squared = vector_max(max_squared, squared)
        is_relative = vector_greater(radius, _MAX_SAFE_DISTANCE)
        nearest = vector_sqrt(vector_min(min_squared, 1e308)) * is_relative
        nearest_decay = vector_exp(nearest * (-2 * scale))
        steepness = vector_min(max_squared * scale, 1e300)
        start = 0
        for run in range(len(runs)):
            first_votes, second_votes = zero, zero
            for edge in range(start, runs[run, _STOP]):
                to_first = load_vector(distances, edges[edge, 0])
                to_second = load_vector(distances, edges[edge, 1])
                squared = _compute_midpoint_distance(to_first, to_second, squared_lengths[edge])
                distance = vector_sqrt(squared)
                if is_tanh:  # 1 - tanh(d) is 2 e^(-2d) / (1 + e^(-2d))
                    weight = vector_exp((nearest - distance) * (2 * scale))
                    weight = weight / (weight * nearest_decay + 1.0)
                else:  # the exponent is max(d)^2 (1 / d - 1 / min(d))
                    difference = (distance - nearest) / vector_max(distance * nearest, 1e-300)
                    weight = vector_exp(difference * steepness * -1.0)
                sign = vector_greater(to_second * (1 - TIE_RTOL), to_first)
                sign = sign - vector_greater(to_first * (1 - TIE_RTOL), to_second)
                weight = weight * weights[edge]
                first_votes = first_votes + weight * (1.0 + sign)
                second_votes = second_votes + weight * (1.0 - sign)
            start = runs[run, _STOP]
            for row in range(runs[run, _ROW_START], runs[run, _ROW_STOP]):
                for column in range(runs[run, _COLUMN_START], runs[run, _COLUMN_STOP]):
                    base = ((tile * n_rows + row) * n_columns + column) * n_classes
                    first, second = base + runs[run, _FIRST_CLASS], base + runs[run, _SECOND_CLASS]
                    store_vector(votes, first, load_vector(votes, first) + first_votes)
                    store_vector(votes, second, load_vector(votes, second) + second_votes)
