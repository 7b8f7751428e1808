"""Distance blocks, and the lists of nearest neighbors that are built from them.

A tile is 32 consecutive rows, one per SIMD lane. Its distance block holds the squared distances
from all rows to those 32, and fits in the CPU cache. All distances and radii here are squared.
"""

from typing import NamedTuple

import numpy as np

from marginkit.graph.rule import Float32Filter
from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.simd import (
    WIDTH_F32,
    Vector,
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

N_BUCKETS = 64  # lists are sorted by bucket, and unordered within one
STRIDE = 4  # lists are padded to a multiple of this, with the index `n_rows`
_MIN_NEIGHBORS, _RADIUS_FACTOR = 16, 1.5  # minimum radius: the factor times the distance to so many
_FULL_LIST_COLUMNS = 170  # at this width, distances cost enough to justify listing every row
_MAX_LIST_LENGTH = 2048
_MAX_TOTAL_LENGTH = 2**26


class NeighborLists(NamedTuple):
    """The rows within a radius of each row, nearest first, concatenated."""

    sizes: Ints  # padding included
    indices: Ints
    distances: Floats
    radii: Floats  # padded to a multiple of the tile size, like `sizes`


def build_neighbor_lists(filter32: Float32Filter, tiles: slice) -> NeighborLists:
    """Return the lists of a range of tiles."""
    (n_rows, n_columns), n_lists = filter32.rows.shape, (tiles.stop - tiles.start) * WIDTH_F32
    max_length = min(n_rows, _MAX_LIST_LENGTH, max(_MAX_TOTAL_LENGTH // n_rows, 64))
    target_length = min(int(n_rows * (n_columns / _FULL_LIST_COLUMNS) ** 2), max_length // 2)
    lists = NeighborLists(
        sizes=np.zeros(n_lists, np.intp),
        indices=np.empty(n_lists * (max_length + STRIDE), np.uint32),
        distances=np.empty(n_lists * (max_length + STRIDE), np.float32),
        radii=np.empty(n_lists, np.float32),
    )
    minima = empty_aligned(max(target_length, _MIN_NEIGHBORS), WIDTH_F32)
    unsorted = np.empty((WIDTH_F32, max_length + 1), np.uint32)
    block = empty_aligned(n_rows + 1, WIDTH_F32)
    end = _fill_lists(filter32, tiles.start, block, (minima, unsorted), lists)
    indices, distances = lists.indices[:end].copy(), lists.distances[:end].copy()
    return lists._replace(indices=indices, distances=distances)


@inline_kernel
def count_lanes(tile: int, n_rows: int) -> int:
    """Return the number of rows in a tile, without padding."""
    return WIDTH_F32 if (tile + 1) * WIDTH_F32 < n_rows else n_rows - tile * WIDTH_F32


@exact_kernel
def fill_distance_block(rows: Floats, tiles: Floats, tile: int, block: Floats) -> None:
    """Fill a tile's block, with infinity on the diagonal and in the last row, which pads lists."""
    fill_distances(tiles, tile, rows, block, 0, 1)
    store_vector(block, len(block) - 1, broadcast_scalar(block, np.inf))
    for lane in range(count_lanes(tile, len(rows))):
        block[tile * WIDTH_F32 + lane, lane] = np.inf


@inline_kernel
def sort_by_bucket(
    indices: Ints, block: Floats, lane: int, radius: float, counts: Ints, out: Ints
) -> None:
    """Bucket-sort `indices` into `out` by their distance to a lane, which is under `radius`."""
    scale = (N_BUCKETS - 0.01) / (np.float64(radius) + 1e-300)
    for bucket in range(N_BUCKETS + 1):
        counts[bucket] = 0
    for k in indices:
        counts[np.uint32(block[k, lane] * scale) + 1] += 1
    for bucket in range(N_BUCKETS):
        counts[bucket + 1] += counts[bucket]
    for k in indices:
        key = np.uint32(block[k, lane] * scale)
        out[np.uintp(counts[key])] = k
        counts[key] += 1


@inline_kernel
def _estimate_radii(block: Floats, minima: Floats) -> Vector:
    """Return radii that contain about `len(minima)` rows, and well over `_MIN_NEIGHBORS`.

    With the rows in g groups, the mean group minimum is near the distance to the g-th nearest.
    """
    for group in range(len(minima)):
        store_vector(minima, group, broadcast_scalar(block, 1e33))
    for start in range(0, len(block), len(minima)):
        for group in range(min(len(minima), len(block) - start)):
            minimum = vector_min(load_vector(minima, group), load_vector(block, start + group))
            store_vector(minima, group, minimum)
    coarse_sum, fine_sum = broadcast_scalar(block, 0), broadcast_scalar(block, 0)
    for coarse_group in range(_MIN_NEIGHBORS):
        minimum = broadcast_scalar(block, np.inf)
        for group in range(coarse_group, len(minima), _MIN_NEIGHBORS):
            minimum = vector_min(minimum, load_vector(minima, group))
            fine_sum = fine_sum + load_vector(minima, group)
        coarse_sum = coarse_sum + minimum
    return vector_max(coarse_sum * (_RADIUS_FACTOR / _MIN_NEIGHBORS), fine_sum * (1 / len(minima)))


@exact_kernel
def _fill_lists(
    filter32: Float32Filter,
    first_tile: int,
    block: Floats,
    scratch: tuple[Floats, Ints],
    lists: NeighborLists,
) -> int:
    """Fill the lists of the tiles from `first_tile`, and return their total length."""
    sizes, indices, distances, radii = lists
    minima, unsorted = scratch
    n_rows, max_length, end = len(filter32.rows), unsorted.shape[1] - 1, 0
    counts = np.empty(N_BUCKETS + 1, np.intp)
    for tile in range(len(sizes) // WIDTH_F32):
        offset = tile * WIDTH_F32
        fill_distance_block(filter32.rows, filter32.tiles, first_tile + tile, block)
        n_lanes = count_lanes(first_tile + tile, n_rows)
        store_vector(radii, tile, _estimate_radii(block, minima))

        pending_mask = (1 << n_lanes) - 1
        while pending_mask:  # a list that overflows is rebuilt with a smaller radius
            tile_radii = load_vector(radii, tile)
            for k in range(n_rows):
                within = (load_vector(block, k) < tile_radii) & pending_mask
                while within:
                    lane, within = find_first_lane(within), within & (within - 1)
                    size = sizes[offset + lane]
                    unsorted[lane, size if size < max_length else max_length] = k
                    sizes[offset + lane] = size + 1
            for lane in range(n_lanes):
                if sizes[offset + lane] > max_length:
                    radii[offset + lane] *= 0.85 if radii[offset + lane] > 1e-30 else 0.0
                    sizes[offset + lane] = 0
                else:
                    pending_mask &= ~(1 << lane)

        for lane in range(n_lanes):
            size, radius = sizes[offset + lane], radii[offset + lane]
            sort_by_bucket(unsorted[lane, :size], block, lane, radius, counts, indices[end:])
            for entry in range(end, end + size):
                distances[entry] = block[indices[entry], lane]
            padded_size = (size // STRIDE + 1) * STRIDE
            for entry in range(end + size, end + padded_size):
                indices[entry], distances[entry] = n_rows, radius
            sizes[offset + lane] = padded_size
            end += padded_size
    return end
