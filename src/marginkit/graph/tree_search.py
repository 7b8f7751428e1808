"""Edges by k-d tree search, for tables of few dimensions.

Each candidate neighbor of row i occludes the half-space behind it, so the search prunes almost
every box. A range search of the pair's ball then verifies each candidate. Boxes are measured from
row i, so that a table far from the origin loses no precision.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from marginkit.graph.kdtree import KDTree
from marginkit.graph.rule import TIE_RTOL, is_blocker
from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import WIDTH_F64, compute_tile_distances, find_first_lane, store_vector
from marginkit.runtime.types import Floats, Ints

_BLOCK_ROWS = 4096


class _Workspace(NamedTuple):
    candidates: Ints  # the rows that no earlier candidate occludes
    lengths: Floats  # their squared distances to the current row
    stack: Ints  # tree nodes to visit
    unroll: tuple[int, ...]  # its length is part of its type: loops over that many columns unroll


def find_edges_by_tree(tree: KDTree, ball_factor: float, n_jobs: int | None) -> Iterator[Ints]:
    """Yield blocks of edges (i, j), i < j, between the rows of the tree."""
    search = partial(_search_block, tree, ball_factor)
    blocks = make_row_blocks(len(tree.X), _BLOCK_ROWS)
    return (edges for edges, _ in parallel_map(search, blocks, n_jobs, "Searching the k-d tree"))


def estimate_search_cost(tree: KDTree, ball_factor: float, max_cost: float) -> float:
    """Return the mean number of tests per row in a sample, or infinity if over `max_cost`."""
    rows, cost = np.linspace(0, len(tree.X) - 1, 24).astype(np.intp), 0
    for n_sampled, row in enumerate(rows):
        _, n_tests = _search_block(tree, ball_factor, slice(row, row + 1))
        cost += n_tests
        if cost > max_cost * min(n_sampled + 4, len(rows)):
            return np.inf
    return cost / len(rows)


def _search_block(tree: KDTree, ball_factor: float, rows: slice) -> tuple[Ints, int]:
    """Return the edges from `rows` to later rows, and the number of tests."""
    n_rows, n_columns = tree.X.shape
    unroll = (0,) * n_columns if n_columns in (2, 3) else ()
    work = _Workspace(np.empty(n_rows, np.intp), np.empty(n_rows), np.empty(128, np.intp), unroll)
    edge_blocks, cost, start = [], 0, rows.start
    while start < rows.stop:
        edges = np.empty((n_rows + 16 * (rows.stop - start), 2), np.int32)
        start, n_edges, n_tests = _search_rows(tree, ball_factor, start, rows.stop, work, edges)
        edge_blocks.append(edges[:n_edges])
        cost += n_tests
    return np.concatenate(edge_blocks), cost


@exact_kernel
def _search_rows(
    tree: KDTree, ball_factor: float, start: int, stop: int, work: _Workspace, edges: Ints
) -> tuple[int, int, int]:
    """Search until `edges` is full. Return the next row and the numbers of edges and tests."""
    X, leaves, low, high = tree
    candidates, lengths, stack, unroll = work
    if len(unroll) and not len(unroll) == X.shape[1] == low.shape[1] == high.shape[1]:
        return stop, 0, 0  # never taken: it tells the compiler the number of columns
    first_leaf, n_edges, n_tests = len(low) // 2, 0, 0
    leaf_lengths = np.empty(WIDTH_F64)
    for i in range(start, stop):
        if n_edges + len(X) > len(edges):
            return i, n_edges, n_tests
        n_candidates, ancestor, depth = 0, first_leaf + i // WIDTH_F64, 1
        stack[0] = ancestor
        while depth or ancestor > 1:
            if depth:
                depth -= 1
                node = stack[depth]
            else:
                node, ancestor = ancestor ^ 1, ancestor // 2
                if node % 2 == 0:  # edges to earlier rows come from the searches of those rows
                    continue
            is_pruned = low[node, 0] == np.inf
            tolerance = TIE_RTOL * _compute_max_box_distance(X, i, low, high, node)
            occluder = 0
            while not is_pruned and occluder < n_candidates:
                occlusion = _compute_occlusion(X, i, candidates[occluder], low, high, node)
                is_pruned = occlusion > tolerance
                occluder += 1
            n_tests += occluder + 2
            if is_pruned:
                continue
            if node < first_leaf:  # the nearer child goes on top of the stack
                left = _compute_min_box_distance(X, i, i, low, high, 2 * node)
                right = _compute_min_box_distance(X, i, i, low, high, 2 * node + 1)
                stack[depth] = 2 * node + (left < right)
                stack[depth + 1] = 2 * node + (left >= right)
                depth += 2
                continue

            leaf = node - first_leaf
            offset = leaf * WIDTH_F64
            length = compute_tile_distances(leaves, leaf, X, i)
            store_vector(leaf_lengths, 0, length)
            visible = (1 << (WIDTH_F64 if offset + WIDTH_F64 < len(X) else len(X) - offset)) - 1
            if leaf == i // WIDTH_F64:
                visible ^= 1 << (i - offset)
            occluder = 0
            while visible:
                if occluder == n_candidates:  # the nearest visible row becomes a candidate
                    lane, remaining = find_first_lane(visible), visible
                    while remaining:
                        other, remaining = find_first_lane(remaining), remaining & (remaining - 1)
                        lane = other if leaf_lengths[other] < leaf_lengths[lane] else lane
                    candidates[occluder], lengths[occluder] = offset + lane, leaf_lengths[lane]
                    n_candidates += 1
                    visible ^= 1 << lane
                to_occluder = compute_tile_distances(leaves, leaf, X, candidates[occluder])
                visible &= ~is_blocker(lengths[occluder], to_occluder, length, ball_factor)
                occluder += 1
            n_tests += 2 * occluder

        for index in range(n_candidates):
            j = candidates[index]
            if j > i:
                is_edge, cost = _verify_edge(tree, ball_factor, i, j, lengths[index], stack)
                edges[n_edges, 0], edges[n_edges, 1] = i, j
                n_edges += is_edge
                n_tests += cost
    return stop, n_edges, n_tests


@inline_kernel
def _verify_edge(
    tree: KDTree, ball_factor: float, i: int, j: int, length: float, stack: Ints
) -> tuple[bool, int]:
    """Return whether no row blocks (i, j), of squared `length`, and the number of tests."""
    X, leaves, low, high = tree
    first_leaf, n_tests = len(low) // 2, 0
    radius = length / 4 * (1 + 8 * TIE_RTOL)  # squared
    ancestor, depth = first_leaf + i // WIDTH_F64, 1
    stack[0] = ancestor
    while depth or (ancestor > 1 and not _contains_ball(X, i, j, low, high, ancestor, radius)):
        if depth:
            depth -= 1
            node = stack[depth]
        else:
            node, ancestor = ancestor ^ 1, ancestor // 2
        n_tests += 2
        if _compute_min_box_distance(X, i, j, low, high, node) > radius:
            continue
        if node < first_leaf:
            stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
            depth += 2
        else:
            to_first = compute_tile_distances(leaves, node - first_leaf, X, i)
            to_second = compute_tile_distances(leaves, node - first_leaf, X, j)
            if is_blocker(to_first, to_second, length, ball_factor):
                return False, n_tests
    return True, n_tests


@inline_kernel
def _compute_min_box_distance(
    X: Floats, i: int, j: int, low: Floats, high: Floats, node: int
) -> float:
    """Return the squared distance from the midpoint of rows i and j to a box."""
    total = 0.0
    for column in range(X.shape[1]):
        origin = X[i, column]
        middle = (X[j, column] - origin) / 2
        below, above = low[node, column] - origin - middle, middle - (high[node, column] - origin)
        excess = below if below > above else above
        total += excess * excess if excess > 0 else 0.0
    return total


@inline_kernel
def _contains_ball(
    X: Floats, i: int, j: int, low: Floats, high: Floats, node: int, radius: float
) -> bool:
    """Test whether a box contains the ball of squared `radius` at the midpoint of rows i and j."""
    is_inside = True
    for column in range(X.shape[1]):
        origin = X[i, column]
        middle = (X[j, column] - origin) / 2
        below, above = middle - (low[node, column] - origin), high[node, column] - origin - middle
        is_inside &= (below * below > radius) & (above * above > radius) & (above > 0) & (below > 0)
    return is_inside


@inline_kernel
def _compute_max_box_distance(X: Floats, i: int, low: Floats, high: Floats, node: int) -> float:
    """Return the squared distance from row i to the farthest corner of a box."""
    total = 0.0
    for column in range(X.shape[1]):
        below, above = X[i, column] - low[node, column], high[node, column] - X[i, column]
        total += below * below if below > above else above * above
    return total


@inline_kernel
def _compute_occlusion(X: Floats, i: int, k: int, low: Floats, high: Floats, node: int) -> float:
    """Return the minimum of (x_k - x_i) . (x - x_k) over a box: if positive, k occludes the box."""
    total = 0.0
    for column in range(X.shape[1]):
        step = X[k, column] - X[i, column]
        at_low = step * (low[node, column] - X[k, column])
        at_high = step * (high[node, column] - X[k, column])
        total += at_low if at_low < at_high else at_high
    return total
