"""Edges by testing every pair, 32 at a time, in memory that is linear in the rows.

A first pass lists the nearest neighbors of each row. A second tests row i's list against all 32
pairs that i forms with a tile, at one addition per pair. A blocker's squared distances to the two
endpoints sum to at most the pair's, so the endpoints split that length, and each searches its part.
An edge is a pair that passes from both endpoints; a pair blocked from one skips the other.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marginkit.graph.neighbor_lists import (
    N_BUCKETS,
    STRIDE,
    NeighborLists,
    build_neighbor_lists,
    count_lanes,
    fill_distance_block,
    sort_by_bucket,
)
from marginkit.graph.rule import Float32Filter, build_float32_filter, row_blocks_pair
from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.parallel import is_threading_backend, make_row_blocks, parallel_map
from marginkit.runtime.simd import (
    WIDTH_F32,
    broadcast_scalar,
    compute_tile_distances,
    empty_aligned,
    find_first_lane,
    load_vector,
    store_vector,
    vector_min,
)
from marginkit.runtime.types import Bools, Floats, Ints

_LIST_PREFIX = 64  # listed neighbors that are tested on a pending pair before any farther rows
_MAX_SHARED_ROWS = 2**15  # tiles share their result masks, in up to 128 MB

type _Sparse = tuple[Ints, Ints, Ints]  # indptr, indices, data


class _Problem(NamedTuple):
    X: Floats
    ball_factor: float
    filter32: Float32Filter
    lists: NeighborLists
    list_starts: Ints


class _Workspace(NamedTuple):
    pending_rows: Ints  # rows whose pairs with the tile are longer than both lists cover
    pending_masks: Ints  # the lanes of those pairs
    tile_minima: Floats  # the minimum distance from each tile to each lane
    batch: Floats  # a tile of possible blockers, then one vector of their distances
    index_buffers: tuple[Ints, ...]
    search_radii: Floats


def find_edges_pairwise(X: Floats, ball_factor: float, n_jobs: int | None) -> Iterator[Ints]:
    """Yield blocks of edges (i, j), i < j, between distinct rows in spatial order."""
    filter32 = build_float32_filter(X, ball_factor)
    n_tiles = len(filter32.tiles)
    tasks = make_row_blocks(n_tiles, min(max(n_tiles // 12, 2**22 // X.size // WIDTH_F32, 1), 16))
    map_tiles = partial(parallel_map, items=tasks, n_jobs=n_jobs)
    parts = map_tiles(partial(build_neighbor_lists, filter32), description="Listing neighbors")
    lists = NeighborLists._make(map(np.concatenate, zip(*parts, strict=True)))
    problem = _Problem(X, ball_factor, filter32, lists, np.r_[0, np.cumsum(lists.sizes)])
    n_shared = n_tiles if len(X) <= _MAX_SHARED_ROWS and is_threading_backend() else 0
    shared_masks = np.zeros((n_shared, n_tiles * WIDTH_F32), np.uint32)
    test_tiles = partial(_test_tiles, problem, shared_masks, np.zeros(n_shared, bool))
    # Bit b of masks[t, i] is set if the search from row i found no blocker of (i, 32 t + b).
    masks = sparse.vstack(list(map_tiles(test_tiles, description="Building a graph")), format="csr")
    del lists, problem, test_tiles, shared_masks
    return map_tiles(partial(_collect_edges, masks, masks.tocsc()), threads_only=True)


def _test_tiles(problem: _Problem, shared_masks: Ints, is_done: Bools, tiles: slice) -> Any:
    """Return the sparse rows of the mask matrix for a range of tiles."""
    (n_rows, n_columns), filter32 = problem.X.shape, problem.filter32
    n_tiles, width = tiles.stop - tiles.start, len(filter32.tiles) * WIDTH_F32
    masks = shared_masks[tiles] if len(shared_masks) else np.empty((n_tiles, width), np.uint32)
    block = empty_aligned(n_rows + 1, WIDTH_F32)
    work = _Workspace(
        pending_rows=np.empty(n_rows, np.int64),
        pending_masks=np.empty(n_rows, np.int64),
        tile_minima=empty_aligned(len(filter32.tiles), WIDTH_F32),
        batch=empty_aligned(n_columns + 1, WIDTH_F32),
        index_buffers=tuple(np.empty((3, n_rows), np.uint32)),
        search_radii=np.empty(n_rows),
    )
    for tile, tile_masks in enumerate(masks, tiles.start):
        fill_distance_block(filter32.rows, filter32.tiles, tile, block)
        _init_masks(shared_masks, is_done.copy(), tile, n_rows, tile_masks)
        if n_pending := _test_listed_neighbors(problem, tile, block, work, tile_masks):
            _test_pending_pairs(problem, tile, block, work, n_pending, tile_masks)
        is_done[tile : tile + 1] = True
    nonzero = np.flatnonzero(masks != 0)
    indptr = np.searchsorted(nonzero, np.arange(n_tiles + 1) * width).astype(np.int32)
    data, indices = masks.ravel()[nonzero], (nonzero % width).astype(np.int32)
    return sparse.csr_array((data, indices, indptr), shape=masks.shape)


def _collect_edges(by_tile: sparse.csr_array, by_row: sparse.csc_array, tiles: slice) -> Ints:
    masks = by_tile.data[by_tile.indptr[tiles.start] : by_tile.indptr[tiles.stop]]
    edges = np.empty((int(np.bitwise_count(masks).sum()) + 1, 2), np.int32)
    csr, csc = ((matrix.indptr, matrix.indices, matrix.data) for matrix in (by_tile, by_row))
    reverse_masks = np.zeros(by_row.shape[1], np.uint32)
    return edges[: _intersect_masks(csr, csc, tiles.start, tiles.stop, reverse_masks, edges)]


@exact_kernel
def _init_masks(shared_masks: Ints, is_done: Bools, tile: int, n_rows: int, masks: Ints) -> None:
    """Set a bit for each row's pairs with a tile, except those that a finished tile blocked."""
    all_lanes = (1 << count_lanes(tile, n_rows)) - 1
    for i in range(len(masks)):
        masks[i] = all_lanes if i < n_rows else 0
    for other in range(len(is_done)):
        if is_done[other]:
            for i in range(other * WIDTH_F32, (other + 1) * WIDTH_F32):
                masks[i] = 0
            for lane in range(WIDTH_F32):
                mask = np.int64(shared_masks[other, tile * WIDTH_F32 + lane])
                while mask:
                    masks[other * WIDTH_F32 + find_first_lane(mask)] |= 1 << lane
                    mask &= mask - 1


@exact_kernel
def _test_listed_neighbors(
    problem: _Problem, tile: int, block: Floats, work: _Workspace, masks: Ints
) -> int:
    """Test each row's list on its pairs with a tile, and clear the blocked pairs in `masks`.

    Pairs longer than both lists cover become pending in `work`. Return the number of their rows.
    """
    X, ball_factor, filter32, (_, neighbors, distances, radii), starts = problem
    pending_rows, pending_masks = work.pending_rows, work.pending_masks
    _, _, rtol, lower_offsets, upper_offsets = filter32
    n_lanes, tile_radii, n_pending = count_lanes(tile, len(X)), load_vector(radii, tile), 0
    for i in range(len(X)):
        lanes, masks[i] = np.int64(masks[i]), 0
        if not lanes:
            continue
        length = load_vector(block, i)
        lower = length * (1 - rtol) + lower_offsets[i]
        upper = length * (1 + rtol) + upper_offsets[i]
        min_sum = broadcast_scalar(block, np.inf)
        cursor, stop = starts[i], starts[i + 1]
        # Row i's part of the length, plus one bucket, because a bucket is unordered.
        radius = (upper + (radii[i] - tile_radii)) * 0.5 + radii[i] * (1.01 / N_BUCKETS)
        while True:
            for _step in range(STRIDE):
                entry = np.uintp(cursor)  # unsigned, to skip the check for negative indices
                total = load_vector(block, neighbors[entry]) + distances[entry]
                min_sum = vector_min(min_sum, total)
                cursor += 1
            active = (lower <= min_sum) & lanes
            if not active or cursor == stop or not active & (distances[np.uintp(cursor)] <= radius):
                break
        if i // WIDTH_F32 == tile:
            active &= ~(1 << (i % WIDTH_F32))
        if not active:
            continue

        near_ties = active & (min_sum <= upper)
        for index in range(starts[i], cursor if near_ties else 0):
            hits = near_ties & (load_vector(block, neighbors[index]) + distances[index] <= upper)
            while hits:
                lane, hits = find_first_lane(hits), hits & (hits - 1)
                if row_blocks_pair(X, neighbors[index], i, tile * WIDTH_F32 + lane, ball_factor):
                    active, near_ties = active ^ (1 << lane), near_ties ^ (1 << lane)
        uncovered = active & (tile_radii + radii[i] <= upper)
        if uncovered & (uncovered - 1):  # of several long pairs, most are blocked within the tile
            for lane in range(n_lanes):
                total = load_vector(block, tile * WIDTH_F32 + lane) + block[i, lane]
                min_sum = vector_min(min_sum, total)
            active, uncovered = active & (lower <= min_sum), uncovered & (lower <= min_sum)
        masks[i] = active
        pending_rows[n_pending], pending_masks[n_pending] = i, uncovered
        n_pending += uncovered != 0
    return n_pending


@exact_kernel
def _test_pending_pairs(
    problem: _Problem, tile: int, block: Floats, work: _Workspace, n_pending: int, masks: Ints
) -> None:
    """Test the pending pairs from their endpoint j in the tile, against 32 rows near j at a time.

    The prefix of j's list blocks most of them. The others are tested against shells of rows beyond
    that list, up to j's part of their length.
    """
    X, ball_factor, filter32, (_, neighbors, _, radii), starts = problem
    rows, _, rtol, lower_offsets, upper_offsets = filter32
    pending_rows, pending_masks, tile_minima, batch, index_buffers, search_radii = work
    active, shell, sorted_shell = index_buffers
    n_rows, n_columns = rows.shape
    for other in range(len(tile_minima)):
        minimum = broadcast_scalar(block, np.inf)
        for k in range(other * WIDTH_F32, other * WIDTH_F32 + count_lanes(other, n_rows)):
            minimum = vector_min(minimum, load_vector(block, k))
        store_vector(tile_minima, other, minimum)

    for column in range(n_columns):  # unused slots must be finite
        store_vector(batch, column, broadcast_scalar(batch, 0))
    counts = np.empty(N_BUCKETS + 1, np.intp)
    for lane in range(count_lanes(tile, n_rows)):
        j, n_active = tile * WIDTH_F32 + lane, 0
        for index in range(n_pending):
            active[np.uintp(n_active)] = pending_rows[index]
            n_active += (pending_masks[index] >> lane) & 1
        for i in active[:n_active]:
            upper = block[i, lane] * (1 + rtol) + upper_offsets[i]
            search_radii[i] = (upper + (radii[j] - radii[i])) / 2

        candidates = neighbors[starts[j] : min(starts[j] + _LIST_PREFIX, starts[j + 1])]
        start, bucket_width, inner = 0, np.inf, radii[j] * 1.0
        while n_active:
            if start >= len(candidates):  # take the next shell around j, from `inner` to `outer`
                shell_size, max_radius = 0, -1.0
                for i in active[:n_active]:
                    max_radius = max(max_radius, search_radii[i] * (1 + 1e-6))
                if max_radius <= inner:
                    break
                outer = min(max_radius, max(3 * inner, max_radius / 1000))
                for other in range(len(tile_minima)):
                    size = count_lanes(other, n_rows) if tile_minima[other, lane] < outer else 0
                    for k in range(other * WIDTH_F32, other * WIDTH_F32 + size):
                        shell[np.uintp(shell_size)], distance = k, block[np.uintp(k), lane]
                        shell_size += (inner <= distance) & (distance < outer)
                sort_by_bucket(shell[:shell_size], block, lane, outer, counts, sorted_shell)
                candidates, start = sorted_shell[:shell_size], 0
                bucket_width, inner = outer * (1.01 / N_BUCKETS), outer
                continue

            size = min(WIDTH_F32, len(candidates) - start)
            for slot in range(WIDTH_F32):
                row = np.uint32(candidates[start + slot] if slot < size else n_rows)
                batch[n_columns, slot] = block[row, lane]
                for column in range(0 if row == n_rows else n_columns):
                    batch[column, slot] = rows[row, column]
            to_j, searched = load_vector(batch, n_columns), batch[n_columns, 0] - bucket_width
            n_remaining = 0
            for i in active[:n_active]:
                if search_radii[i] < searched:
                    continue
                total = compute_tile_distances(batch, 0, rows, i) + to_j
                hits, is_blocked = total <= block[i, lane] * (1 + rtol) + upper_offsets[i], False
                certain = total < block[i, lane] * (1 - rtol) + lower_offsets[i]
                while hits and not is_blocked:
                    hit, hits = find_first_lane(hits), hits & (hits - 1)
                    k, is_certain = candidates[start + hit], (certain >> hit) & 1 == 1
                    if k != i:
                        is_blocked = is_certain or row_blocks_pair(X, k, i, j, ball_factor)
                masks[i] ^= is_blocked << lane
                active[np.uintp(n_remaining)] = i
                n_remaining += not is_blocked
            n_active, start = n_remaining, start + WIDTH_F32


@exact_kernel
def _intersect_masks(
    csr: _Sparse, csc: _Sparse, start_tile: int, stop_tile: int, reverse_masks: Ints, edges: Ints
) -> int:
    """Write the pairs that start in a range of tiles and pass from both endpoints; count them."""
    tile_starts, tile_rows, tile_masks = csr
    row_starts, row_tiles, row_masks = csc
    n_edges = 0
    for tile in range(start_tile, stop_tile):
        for entry in range(tile_starts[tile], tile_starts[tile + 1]):
            reverse_masks[tile_rows[entry]] = tile_masks[entry]
        for i in range(tile * WIDTH_F32, (tile + 1) * WIDTH_F32):
            for entry in range(row_starts[i], row_starts[i + 1]):
                mask = np.int64(row_masks[entry]) if row_tiles[entry] >= tile else 0
                while mask:
                    j = row_tiles[entry] * WIDTH_F32 + find_first_lane(mask)
                    mask &= mask - 1
                    edges[n_edges, 0], edges[n_edges, 1] = i, j
                    n_edges += (reverse_masks[j] >> (i % WIDTH_F32)) & (j > i)
        for entry in range(tile_starts[tile], tile_starts[tile + 1]):
            reverse_masks[tile_rows[entry]] = 0
    return n_edges
