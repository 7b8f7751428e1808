"""Edges from the full float32 distance matrix, for tables of a few thousand rows.

Each row screens its pairs, 32 at a time, against 32 of its nearest rows. A pair that passes from
both endpoints is an edge if those lists cover its length. A longer one is tested against each tile
whose minimum distances to the endpoints sum to at most that length. All distances are squared.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from marginkit.graph.neighbor_lists import count_lanes
from marginkit.graph.rule import Float32Filter, build_float32_filter, row_blocks_pair
from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import (
    WIDTH_F32,
    broadcast_scalar,
    empty_aligned,
    fill_distances,
    find_first_lane,
    load_vector,
    store_vector,
    vector_max,
    vector_min,
)
from marginkit.runtime.types import Floats, Ints

_STRIDE = 4  # neighbors tested between two checks for an early exit
_MAX_TASKS = 12


class _Problem(NamedTuple):
    X: Floats
    ball_factor: float
    filter32: Float32Filter
    distances: Floats  # infinite on the diagonal and in the padding of the last tile
    tile_minima: Floats  # the minimum distance from each row to each tile, padded with infinity
    neighbors: Ints  # of each row, nearest first
    radii: Floats  # every row that is nearer than this is in `neighbors`
    masks: Ints  # bit b of masks[t, j] is set while the pair (32 t + b, j) has no known blocker


def find_edges_by_matrix(X: Floats, ball_factor: float, n_jobs: int | None) -> Iterator[Ints]:
    """Yield blocks of edges (i, j), i < j, between distinct rows in spatial order."""
    filter32 = build_float32_filter(X, ball_factor)
    n_tiles = len(filter32.tiles)
    n_padded = n_tiles * WIDTH_F32
    problem = _Problem(
        X,
        ball_factor,
        filter32,
        distances=empty_aligned(n_padded, (n_tiles | 1) * WIDTH_F32),  # odd, against cache aliasing
        tile_minima=empty_aligned(n_padded, -(-n_tiles // WIDTH_F32) * WIDTH_F32),
        neighbors=np.empty((len(X), WIDTH_F32), np.uint32),
        radii=np.zeros(n_padded, np.float32),
        masks=np.zeros((n_tiles, n_padded), np.uint32),
    )
    problem.tile_minima.fill(np.inf)
    tasks = make_row_blocks(n_tiles, -(-n_tiles // _MAX_TASKS))
    map_tiles = partial(parallel_map, items=tasks, n_jobs=n_jobs, threads_only=True)
    list(map_tiles(lambda tiles: _fill_matrix(problem, tiles.start, tiles.stop)))
    list(map_tiles(partial(_screen_later_rows, problem)))
    return map_tiles(partial(_collect_edges, problem), description="Building a graph")


def _screen_later_rows(problem: _Problem, tiles: slice) -> None:
    rows = tiles.start * WIDTH_F32, min(tiles.stop * WIDTH_F32, len(problem.X))
    _list_neighbors(problem, *rows)
    _screen_pairs(problem, *rows, True)


def _collect_edges(problem: _Problem, tiles: slice) -> Ints:
    rows = tiles.start * WIDTH_F32, min(tiles.stop * WIDTH_F32, len(problem.X))
    _screen_pairs(problem, *rows, False)
    masks = problem.masks[: tiles.stop, slice(*rows)]
    edges = np.empty((int(np.bitwise_count(masks).sum()) + 1, 2), np.int32)
    return edges[: _test_remaining_pairs(problem, tiles.start, tiles.stop, edges)]


@exact_kernel
def _fill_matrix(problem: _Problem, start_tile: int, stop_tile: int) -> None:
    """Fill the distances and minima between each tile and those up to it, in both directions."""
    rows, tiles = problem.filter32.rows, problem.filter32.tiles
    distances, tile_minima = problem.distances, problem.tile_minima
    row_step, infinity = distances.shape[1] // WIDTH_F32, broadcast_scalar(rows, np.inf)
    blocks = np.empty((2, WIDTH_F32, WIDTH_F32), np.float32)
    block, transposed, minima = blocks[0], blocks[1], np.empty(WIDTH_F32, np.float32)
    for tile in range(start_tile, stop_tile):
        for other in range(tile + 1):
            fill_distances(tiles, other, rows[tile * WIDTH_F32 :][:WIDTH_F32], block, 0, 1)
            for lane in range(count_lanes(tile, len(rows)), WIDTH_F32):
                store_vector(block, lane, infinity)
            for lane in range(WIDTH_F32 if other == tile else 0):
                block[lane, lane] = np.inf
                for padding in range(count_lanes(tile, len(rows)), WIDTH_F32):
                    block[lane, padding] = np.inf
            for lane in range(WIDTH_F32):
                for other_lane in range(WIDTH_F32):
                    transposed[lane, other_lane] = block[other_lane, lane]
            for side in range(2):
                first, second = (other, tile) if side else (tile, other)
                minimum = infinity
                for lane in range(WIDTH_F32):
                    vector = load_vector(blocks, side * WIDTH_F32 + lane)
                    store_vector(distances, (first * WIDTH_F32 + lane) * row_step + second, vector)
                    minimum = vector_min(minimum, vector)
                store_vector(minima, 0, minimum)
                for lane in range(WIDTH_F32):
                    tile_minima[np.uintp(second * WIDTH_F32 + lane), np.uintp(first)] = minima[lane]


@exact_kernel
def _list_neighbors(problem: _Problem, start: int, stop: int) -> None:
    """List each row's nearest row in every lane. The nearest of the others sets its radius."""
    distances, neighbors, n_tiles = problem.distances, problem.neighbors, len(problem.masks)
    row_step, infinity = distances.shape[1] // WIDTH_F32, broadcast_scalar(distances, np.inf)
    minima, indices = np.empty((2, WIDTH_F32), np.float32), np.empty(WIDTH_F32, np.uint32)
    for i in range(start, stop):
        minimum, runner_up = infinity, infinity
        for tile in range(n_tiles):
            vector = load_vector(distances, i * row_step + tile)
            runner_up = vector_min(runner_up, vector_max(minimum, vector))
            minimum = vector_min(minimum, vector)
        store_vector(minima, 0, minimum)
        store_vector(minima, 1, runner_up)
        for tile in range(n_tiles):
            hits = load_vector(distances, i * row_step + tile) <= minimum
            while hits:
                lane, hits = find_first_lane(hits), hits & (hits - 1)
                indices[np.uintp(lane)] = tile * WIDTH_F32 + lane
        radius = np.float32(np.inf)
        for lane in range(WIDTH_F32):  # a branchless sort, by rank
            value, radius = minima[0, lane], min(radius, minima[1, lane])
            smaller = (minimum < value) | ((minimum <= value) & ((1 << lane) - 1))
            neighbors[np.uintp(i), np.uintp(_count_bits(smaller))] = indices[lane]
        problem.radii[i] = radius


@inline_kernel
def _count_bits(mask: int) -> int:
    """Return the number of set bits among the lowest 32."""
    mask -= (mask >> 1) & 0x55555555
    mask = (mask & 0x33333333) + ((mask >> 2) & 0x33333333)
    return (((mask + (mask >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24) & 0xFF


@exact_kernel
def _screen_pairs(problem: _Problem, start: int, stop: int, is_first_pass: bool) -> None:
    """Test each row's neighbors on its pairs: first with later rows, and then with earlier ones."""
    X, ball_factor, filter32, distances, _, neighbors, _, masks = problem
    _, _, rtol, lower_offsets, upper_offsets = filter32
    row_step, infinity = distances.shape[1] // WIDTH_F32, broadcast_scalar(distances, np.inf)
    offsets, to_neighbors = np.empty(WIDTH_F32, np.intp), np.empty(WIDTH_F32, np.float32)
    for i in range(start, stop):
        diagonal_tile, diagonal_lane = i // WIDTH_F32, i % WIDTH_F32
        for slot in range(WIDTH_F32):
            k = neighbors[np.uintp(i), slot]
            offsets[slot], to_neighbors[slot] = k * row_step, distances[np.uintp(i), k]
        lower_offset, upper_offset = lower_offsets[i], upper_offsets[i]
        for tile in range(diagonal_tile, len(masks)) if is_first_pass else range(diagonal_tile + 1):
            if is_first_pass:
                lanes: Any = (1 << count_lanes(tile, len(X))) - 1
                lanes &= -2 << diagonal_lane if tile == diagonal_tile else -1
            else:
                lanes = np.int64(masks[np.uintp(tile), np.uintp(i)])
            if not lanes:
                continue
            length = load_vector(distances, i * row_step + tile)
            lower, upper = length * (1 - rtol) + lower_offset, length * (1 + rtol) + upper_offset
            min_sum, cursor = infinity, 0
            while lanes and cursor < WIDTH_F32:
                for _step in range(_STRIDE):
                    vector = load_vector(distances, offsets[np.uintp(cursor)] + tile)
                    min_sum = vector_min(min_sum, vector + to_neighbors[np.uintp(cursor)])
                    cursor += 1
                lanes &= lower <= min_sum
            near_ties = lanes & (min_sum <= upper)
            for slot in range(WIDTH_F32 if near_ties else 0):
                total = load_vector(distances, offsets[slot] + tile) + to_neighbors[slot]
                hits = near_ties & lanes & (total <= upper)
                while hits:
                    lane, hits = find_first_lane(hits), hits & (hits - 1)
                    k, j = neighbors[i, slot], tile * WIDTH_F32 + lane
                    lanes ^= row_blocks_pair(X, k, i, j, ball_factor) << lane
            if not is_first_pass:
                masks[np.uintp(tile), np.uintp(i)] = lanes
            while is_first_pass and lanes:
                j, lanes = tile * WIDTH_F32 + find_first_lane(lanes), lanes & (lanes - 1)
                masks[np.uintp(diagonal_tile), np.uintp(j)] |= 1 << diagonal_lane


@exact_kernel
def _test_remaining_pairs(problem: _Problem, start_tile: int, stop_tile: int, edges: Ints) -> int:
    """Test the pairs that passed both screens against all rows; write the edges and count them."""
    X, ball_factor, filter32, distances, tile_minima, _, radii, masks = problem
    _, _, rtol, lower_offsets, upper_offsets = filter32
    row_step, minima_step = distances.shape[1] // WIDTH_F32, tile_minima.shape[1] // WIDTH_F32
    n_edges = 0
    for tile in range(start_tile, stop_tile):
        for other in range(tile + 1):
            for j in range(tile * WIDTH_F32, (tile + 1) * WIDTH_F32):
                lanes = np.int64(masks[np.uintp(other), np.uintp(j)])
                while lanes:
                    i, lanes = other * WIDTH_F32 + find_first_lane(lanes), lanes & (lanes - 1)
                    length = distances[np.uintp(j), np.uintp(i)]
                    lower = np.float32(length * (1 - rtol) + lower_offsets[np.uintp(j)])
                    upper = np.float32(length * (1 + rtol) + upper_offsets[np.uintp(j)])
                    is_covered = upper < radii[np.uintp(i)] + radii[np.uintp(j)]
                    is_edge, group = True, minima_step if is_covered else 0
                    while is_edge and group < minima_step:
                        bound = load_vector(tile_minima, i * minima_step + group)
                        tiles = bound + load_vector(tile_minima, j * minima_step + group) <= upper
                        while is_edge and tiles:
                            candidate = group * WIDTH_F32 + find_first_lane(tiles)
                            total = load_vector(distances, i * row_step + candidate)
                            total = total + load_vector(distances, j * row_step + candidate)
                            hits, tiles = total <= upper, tiles & (tiles - 1)
                            is_edge = not (hits and total < lower)
                            while is_edge and hits:
                                k: Any = np.uint32(candidate * WIDTH_F32 + find_first_lane(hits))
                                is_edge = not row_blocks_pair(X, k, i, j, ball_factor)
                                hits &= hits - 1
                        group += 1
                    edges[np.uintp(n_edges), 0], edges[np.uintp(n_edges), 1] = i, j
                    n_edges += is_edge
    return n_edges
