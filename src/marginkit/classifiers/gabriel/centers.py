"""RBF centers that are not training rows: each is the mean of three rows.

No row is in two centers. The centers therefore give at most one equation for every three unknown
rows, whereas overlapping means could be solved for the rows.
"""

import numpy as np

from marginkit.classifiers.gabriel.distances import compute_distances
from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.types import Floats, Ints

ROWS_PER_CENTER = 3
_MIN_ENTITIES = 30  # fewer groups are sites or periods, not individuals
_MAX_SINGLE_USE_ROWS = 5  # a group of up to this size contributes one row in all
_OTHER_CLASS_PENALTY = 1e3  # in multiples of the largest squared norm
_SEED_BLOCK_SIZE = 64
_GRID_STEP = 1 / 64  # in standard deviations


def select_center_rows(
    X: Floats,
    seeds: Ints,
    max_centers: int,
    point_ids: Ints,
    group_ids: Ints | None = None,
    y_encoded: Ints | None = None,
) -> Ints:
    """Return disjoint triples: each unused seed in turn, and its two nearest unused rows.

    The rows of a triple differ in `point_ids` and in `group_ids`. With `y_encoded`, they are of
    the seed's class as long as it has unused rows.

    >>> X = np.array([[0.0], [1], [2], [10], [11], [12], [50]])
    >>> select_center_rows(X, np.array([4, 3, 0, 6]), 9, np.arange(7)).tolist()
    [[4, 3, 5], [0, 1, 2]]
    """
    if group_ids is None or len(np.unique(group_ids)) < _MIN_ENTITIES:
        group_ids = point_ids
    is_single_use = np.bincount(group_ids)[group_ids] <= _MAX_SINGLE_USE_ROWS
    source_ids = np.where(is_single_use, -1 - group_ids, point_ids)
    class_penalty = _OTHER_CLASS_PENALTY * (X**2).sum(axis=1).max()
    is_used = np.zeros(len(X), dtype=bool)
    triples: list[list[int]] = []
    for block in make_row_blocks(len(seeds), _SEED_BLOCK_SIZE):
        block_seeds = seeds[block][~is_used[seeds[block]]]
        # In float32, so that rounding errors do not break the ties of discrete columns.
        distances = compute_distances(X[block_seeds], X, 2).astype(np.float32).astype(np.float64)
        if y_encoded is not None:
            distances += class_penalty * (y_encoded[block_seeds, None] != y_encoded)
        for seed, seed_distances in zip(block_seeds, distances, strict=True):
            if is_used[seed] or len(triples) == max_centers:
                continue
            seed_distances[is_used], rows = np.inf, [seed]
            for _ in range(ROWS_PER_CENTER - 1):
                seed_distances[group_ids == group_ids[rows[-1]]] = np.inf
                if seed_distances[nearest := seed_distances.argmin()] < np.inf:
                    rows.append(nearest)
            if len(rows) == ROWS_PER_CENTER:
                triples.append(rows)
                for row in rows:
                    is_used |= source_ids == source_ids[row]
        if len(triples) == max_centers:
            break
    return np.array(triples, dtype=np.intp).reshape(-1, ROWS_PER_CENTER)


def average_center_rows(X: Floats, center_rows: Ints, min_centers: int) -> Floats:
    """Return the mean of each set of standardized rows, rounded so that it compresses well.

    A tiny table has too few means for a network, so fixed random points are added to them, up
    to `min_centers`.
    """
    n_random = max(min_centers - len(center_rows), 0)
    random_points = np.random.default_rng(0).normal(size=(n_random, X.shape[1]))
    centers = np.vstack([X[center_rows].mean(axis=1), random_points * X.any(axis=0)])
    return np.asarray(np.round(centers / _GRID_STEP) * _GRID_STEP)
