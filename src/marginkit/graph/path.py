"""The support edges under every pair of thresholds, in one pass.

Each node belongs to one of the two axes of a threshold grid, and the filter keeps it at the first
`stops[node]` grid points along that axis. A pair of nodes is then an edge on one rectangle: from
the removal of its last blocker to the removal of its first endpoint.

If there are too many edges, only a sample of the pairs is traced. A pair's inclusion probability
is the product of its endpoints' rates, which are higher for nodes that few others outlast.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import rankdata

from marginkit.graph.kdtree import compute_spatial_order
from marginkit.graph.nodes import Nodes
from marginkit.graph.rule import (
    BALL_FACTORS,
    Float32Filter,
    build_float32_filter,
    get_scale_factor,
    row_blocks_pair,
)
from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import (
    WIDTH_F32,
    compute_tile_distances,
    empty_aligned,
    fill_distances,
    find_first_lane,
    load_vector,
    store_vector,
)
from marginkit.runtime.types import Floats, Ints

_CLOSED_BALL = BALL_FACTORS["closed"]
_MAX_BLOCK_DISTANCES = 2**25
_TARGET_BATCH_SIZE = 16
_PAIRS_PER_TASK = 2**22
_SAMPLE_NODES = 64  # the sample that counts edges traces the pairs of about so many nodes, or more
_AXIS, _POINT = 2, 3  # columns of `node_info`, after the node's stop on each axis


type _Task = tuple[Ints, Ints]  # every pair of a source node and a target node


class _Problem(NamedTuple):
    X: Floats
    filter32: Float32Filter
    node_info: Ints
    sampling_keys: Floats  # uniform; a pair's key is the sum of its endpoints', modulo 1
    sampling_rates: Floats


class ThresholdPath(NamedTuple):
    edges: Ints
    rectangles: Ints  # row start, row stop, column start, column stop
    inclusion_proba: Floats  # all ones, unless the edges are a sample


def compute_threshold_path(
    nodes: Nodes,
    axes: Ints,
    stops: Ints,
    shape: tuple[int, int],
    max_edges: int | None,
    n_jobs: int | None,
) -> ThresholdPath:
    """Return the support edges of every grid point, or a sample of about `max_edges` of them."""
    # Blockers are tested in this order: those that are removed last decide the most pairs.
    rng = np.random.default_rng(0)
    order = rng.permutation(np.flatnonzero(stops > 0))
    order = order[np.argsort((np.take(shape, axes) - stops)[order], kind="stable")]
    X, y = as_c_contiguous(nodes.X[order] / get_scale_factor(nodes.X)), nodes.y_encoded[order]
    node_stops = np.tile(shape, (len(X), 1))
    node_stops[np.arange(len(X)), axes[order]] = stops[order]
    node_info = np.column_stack([node_stops, axes[order], nodes.points[order]]).astype(np.int32)

    tasks, filter32 = _make_tasks(X, y), build_float32_filter(X, _CLOSED_BALL)
    problem = _Problem(X, filter32, node_info, rng.random(len(X)), np.ones(len(X)))
    if max_edges and sum(len(sources) * len(targets) for sources, targets in tasks) > max_edges:
        rates = _select_sampling_rates(problem, tasks, max_edges, n_jobs)
        problem = problem._replace(sampling_rates=rates)
    edges, edge_starts = _trace_tasks(problem, tasks, n_jobs)
    rectangles = np.stack([edge_starts, node_stops[edges].min(axis=1)], axis=2).reshape(-1, 4)
    inclusion_proba = np.minimum(problem.sampling_rates[edges].prod(axis=1), 1)
    return ThresholdPath(order[edges], rectangles, inclusion_proba)


def _make_tasks(X: Floats, y_encoded: Ints) -> list[_Task]:
    """Pair each class with the larger classes, one block of nearby nodes at a time."""
    _, first_nodes, y_encoded = np.unique(y_encoded, return_index=True, return_inverse=True)
    ranks = np.argsort(np.lexsort((first_nodes, np.bincount(y_encoded))))[y_encoded]
    spatial_order = compute_spatial_order(X)
    block_size = min(max(16 * X.shape[1], 64), _MAX_BLOCK_DISTANCES // len(X) + 1)
    tasks: list[_Task] = []
    for rank in range(ranks.max()):
        members, targets = spatial_order[ranks[spatial_order] == rank], np.flatnonzero(ranks > rank)
        parts = make_row_blocks(len(targets), _PAIRS_PER_TASK // block_size)
        for sources in np.array_split(members, -(-len(members) // block_size)):
            tasks += [(sources, targets[part]) for part in parts]
    return tasks


def _select_sampling_rates(
    problem: _Problem, tasks: list[_Task], max_edges: int, n_jobs: int | None
) -> Floats:
    """Return each node's rate, such that about `max_edges` edges are sampled, or all of them."""
    n_nodes = len(problem.X)
    step = min(n_nodes // _SAMPLE_NODES + 1, _SAMPLE_NODES)
    sample_tasks = [
        (sources, targets[index % step :: step].copy())
        for index, (sources, targets) in enumerate(tasks)
    ]
    edges, _ = _trace_tasks(problem, sample_tasks, n_jobs)
    if len(edges) * step <= max_edges:
        return np.ones(n_nodes)
    rates = np.empty(n_nodes)
    for axis in range(2):
        on_axis = problem.node_info[:, _AXIS] == axis
        stops = problem.node_info[on_axis, axis]
        rates[on_axis] = np.sqrt(len(stops) / rankdata(-stops, "max"))
    pair_rates = rates[edges].prod(axis=1)
    factor = brentq(
        lambda factor: np.minimum(factor * pair_rates, 1).sum() * step - max_edges, 0, 1
    )
    return np.asarray(rates * np.sqrt(factor))


def _trace_tasks(problem: _Problem, tasks: list[_Task], n_jobs: int | None) -> list[Ints]:
    """Return the edges, and the row and column at which their rectangles start."""
    results = parallel_map(partial(_trace_block, problem), tasks, n_jobs, "Tracing thresholds")
    return np.hsplit(np.concatenate(list(results)), 2)


def _trace_block(problem: _Problem, task: _Task) -> Ints:
    (sources, targets), width = task, len(problem.filter32.tiles) * WIDTH_F32
    buffers = empty_aligned(len(sources), width), empty_aligned(_TARGET_BATCH_SIZE, width)
    out = np.empty((len(sources) * len(targets), 4), np.int32)  # only written pages take memory
    return out[: _trace_pairs(problem, sources, targets, buffers, out)].copy()


@exact_kernel
def _trace_pairs(
    problem: _Problem, sources: Ints, targets: Ints, buffers: tuple[Floats, Floats], out: Ints
) -> int:
    """Write (i, j, row start, column start) for the pairs with a nonempty rectangle; count them.

    `buffers` hold the squared distances from all sources, and lazily from a batch of targets.
    """
    X, (rows, tiles, rtol, lower_offsets, upper_offsets), node_info, keys, rates = problem
    from_source, from_target = buffers
    n_tiles, n_edges = len(tiles), 0
    column_axis_masks = np.zeros(n_tiles, np.int64)
    for k in range(len(X)):
        column_axis_masks[k // WIDTH_F32] |= np.int64(node_info[k, _AXIS]) << (k % WIDTH_F32)
    last_tile_mask = (1 << (len(X) - (n_tiles - 1) * WIDTH_F32)) - 1
    source_rows = np.empty((len(sources), rows.shape[1]), np.float32)
    for source, column in np.ndindex(source_rows.shape):
        source_rows[source, column] = rows[sources[source], column]
    for tile in range(n_tiles):
        fill_distances(tiles, tile, source_rows, from_source, tile, n_tiles)
    for start in range(0, len(targets), _TARGET_BATCH_SIZE):
        batch = targets[start : start + _TARGET_BATCH_SIZE]
        computed_tiles = np.zeros(_TARGET_BATCH_SIZE, np.intp)
        for source, i in enumerate(sources):
            for target, j in enumerate(batch):
                key = keys[i] + keys[j]
                if key - (key >= 1) >= rates[i] * rates[j]:
                    continue
                lower = from_source[source, j] * (1 - rtol) + lower_offsets[j]
                upper = from_source[source, j] * (1 + rtol) + upper_offsets[j]
                # A start of zero means no blocker yet; the first on an axis is removed last.
                row_start = column_start = 0
                is_edge, n_computed = True, computed_tiles[target]
                for tile in range(n_tiles):
                    if tile == n_computed:
                        distances = compute_tile_distances(tiles, tile, rows, j)
                        store_vector(from_target, target * n_tiles + tile, distances)
                        n_computed += 1
                    to_i = load_vector(from_source, source * n_tiles + tile)
                    total = to_i + load_vector(from_target, target * n_tiles + tile)
                    hits = total <= upper
                    if not hits:
                        continue
                    hits &= last_tile_mask if tile + 1 == n_tiles else -1
                    certain = total < lower
                    while is_edge:
                        hits &= column_axis_masks[tile] if row_start else -1
                        hits &= ~column_axis_masks[tile] if column_start else -1
                        if not hits:
                            break
                        lane, hits = find_first_lane(hits), hits & (hits - 1)
                        k = tile * WIDTH_F32 + lane
                        point = node_info[k, _POINT]
                        if point == node_info[i, _POINT] or point == node_info[j, _POINT]:
                            continue
                        if (certain >> lane) & 1 or row_blocks_pair(X, k, i, j, _CLOSED_BALL):
                            axis = node_info[k, _AXIS]
                            stop = node_info[k, axis]
                            is_edge = stop < node_info[i, axis] and stop < node_info[j, axis]
                            row_start = row_start if axis else stop
                            column_start = stop if axis else column_start
                    if not is_edge or (row_start and column_start):
                        break
                computed_tiles[target] = n_computed
                if is_edge:
                    out[n_edges, 0], out[n_edges, 1] = i, j
                    out[n_edges, 2], out[n_edges, 3] = row_start, column_start
                    n_edges += 1
    return n_edges
