"""Stratified samples of rows."""

import numpy as np

from marginkit.runtime.types import Array, Bools, Ints


def sample_systematically(y_encoded: Ints, sort_keys: Array, size: int, min_per_class: int) -> Ints:
    """Select about `size` rows, evenly spaced within each class when it is sorted by `sort_keys`.

    A class keeps its fraction of the rows, but at least `min_per_class` rows if it has them.
    The result is sorted by class and then by `sort_keys`.

    >>> sample_systematically(np.array([0] * 8 + [1] * 2), np.arange(10), 5, 2).tolist()
    [1, 3, 5, 7, 8, 9]
    """
    counts = np.bincount(y_encoded)
    quotas = np.minimum(counts, np.maximum(counts * size // len(y_encoded), min_per_class))
    starts = np.cumsum(counts) - counts
    positions = [
        start + (2 * np.arange(quota) + 1) * count // (2 * quota)
        for start, count, quota in zip(starts, counts, quotas, strict=True)
        if quota
    ]
    return np.asarray(np.lexsort((sort_keys, y_encoded))[np.concatenate(positions)])


def rank_within_class(y_encoded: Ints) -> Ints:
    """Return, for each row, the number of earlier rows of its class.

    >>> rank_within_class(np.array([1, 0, 1, 1, 0])).tolist()
    [0, 0, 1, 2, 1]
    """
    counts = np.bincount(y_encoded)
    sorted_positions = np.argsort(np.argsort(y_encoded, kind="stable"))
    return np.asarray(sorted_positions - (np.cumsum(counts) - counts)[y_encoded])


def make_stratified_order(y_encoded: Ints, is_priority: Bools | None = None) -> Ints:
    """Return a permutation whose every prefix holds the classes by the square roots of their sizes.

    The rows in the mask `is_priority` precede all others.
    """
    is_deferred = np.zeros(len(y_encoded), bool) if is_priority is None else ~is_priority
    tie_breakers = np.random.default_rng(0).permutation(len(y_encoded))
    sort_keys = np.lexsort((tie_breakers, is_deferred, y_encoded))
    y_sorted = y_encoded[sort_keys]
    positions = rank_within_class(y_sorted) / np.sqrt(np.bincount(y_encoded)[y_sorted])
    return sort_keys[np.lexsort((positions, is_deferred[sort_keys]))]
