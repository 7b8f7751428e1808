"""Near-duplicates: copies of a row with jitter, or with other values in a few columns.

Rows are compared within the blocks of a random partition, so the cost is linear. A few blocks
decide whether the table has near-duplicates at all; if so, partitions are drawn until they stop
linking rows. A gap is a drop in a similarity measure between a row's consecutive neighbors, and a
discovery is a row with a significant gap. The neighbors before that gap are its near-duplicates.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from marginkit.core.similarity import Gaps, Measure, compute_measures, find_gaps, find_links
from marginkit.core.splits import merge_linked_rows
from marginkit.runtime.types import Bools, Floats, Ints

_MIN_ROWS = 30
_MAX_COLUMNS = 48
_MAX_BLOCK_ROWS = 256
_MIN_LARGE_ROWS = 5000
_SCREENING_ROWS = 1500
_MAX_PARTITIONS = 16
_CONVERGENCE_WINDOW = 3  # the number of recent partitions whose merges are counted
_MAX_FALSE_DISCOVERY_RATE = 0.15
_MIN_DISCOVERIES, _MIN_DISCOVERY_FRACTION = 8, 0.01
_MIN_RECIPROCITY = 0.95  # fraction of discoveries with mutual links; the discovery rate lowers it
_MAX_DISAGREEMENT_RATIO = 0.65  # of label disagreement before a gap to that after it, or random
_MAX_GROUP_ROWS = 40  # a larger group is a chain through a dense region


class _Block(NamedTuple):
    rows: Ints
    measure: Measure
    gaps: Gaps


def find_near_duplicates(X: Floats, y_encoded: Ints) -> Ints:
    """Return an id for each of the distinct, finite rows `X`. Near-duplicates share an id."""
    ids: Ints = np.arange(len(X))
    if len(X) < _MIN_ROWS or (X := _select_columns(X)).shape[1] < 2:
        return ids
    rng = np.random.default_rng(0)
    max_p_values = _screen_measures(X, y_encoded, rng)
    group_counts = [len(X)]
    for _ in range(_MAX_PARTITIONS if max_p_values else 0):
        pairs: list[Ints] = [np.empty((0, 2), dtype=np.intp)]
        for rows in _iter_blocks(X, rng):
            for name, measure in compute_measures(X[rows], max_p_values).items():
                links = find_links(measure, find_gaps(measure), max_p_values[name])
                pairs.append(rows[np.argwhere(links)])
        linked_pairs = np.concatenate(pairs)
        ids = _merge_groups(ids, linked_pairs)
        group_counts.append(int(ids.max()) + 1)
        # On a large table, one partition that finds most links again confirms convergence.
        n_grouped = np.count_nonzero(np.bincount(ids)[ids] > 1)
        is_confirmed = len(X) > _MIN_LARGE_ROWS and len(np.unique(linked_pairs)) > 0.7 * n_grouped
        window = 1 if is_confirmed else _CONVERGENCE_WINDOW
        n_recent_merges = group_counts[-window - 1 :][0] - group_counts[-1]
        has_converged = n_recent_merges < 0.01 * (len(X) - group_counts[-1])
        if has_converged or len(X) <= _MAX_BLOCK_ROWS:
            break
    return _split_class_clusters(ids, y_encoded)


def _select_columns(X: Floats) -> Floats:
    """Standardize the varying columns and sort them, the lightest-tailed first."""
    low, high = X.min(axis=0), X.max(axis=0)
    columns, magnitudes = X.T[low < high], np.maximum(-low, high)[low < high]
    mean_deviations = np.empty(len(columns))
    for index, column in enumerate(columns):  # one at a time, to stay in the CPU cache
        column /= magnitudes[index]  # so that squares cannot overflow
        column -= column.sum() / len(X)
        column /= np.sqrt(np.square(column).sum() / len(X))
        mean_deviations[index] = np.abs(column).sum() / len(X)
    return columns[np.argsort(-mean_deviations.round(9), kind="stable")[:_MAX_COLUMNS]].T


def _iter_blocks(X: Floats, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield the blocks of a partition by median splits on a few random columns, in random order."""
    column_ranks = rng.permutation(X.shape[1])
    n_split_columns = rng.integers(1, min(6, max(2, X.shape[1] // 2)) + 1)
    tie_breakers = X @ (1e-7 * 0.3**column_ranks)
    split_columns = np.argsort(column_ranks)[:n_split_columns]
    stack = [(np.arange(len(X)), 0)]
    while stack:
        rows, depth = stack.pop(rng.integers(len(stack)))
        if len(rows) <= _MAX_BLOCK_ROWS:
            yield rows
            continue
        keys = X[rows, split_columns[depth % n_split_columns]] + tie_breakers[rows]
        halves = np.array_split(rows[np.argpartition(keys, (len(rows) + 1) // 2)], 2)
        stack += [(half, depth + 1) for half in halves]


def _screen_measures(X: Floats, y_encoded: Ints, rng: np.random.Generator) -> dict[str, float]:
    """Return the p-value threshold of each measure that finds near-duplicates in a sample."""
    samples: dict[str, list[_Block]] = defaultdict(list)
    # Several partitions, since one may split on the column in which the copies differ.
    n_partitions = 1 if len(X) <= _MAX_BLOCK_ROWS else 4
    n_blocks = -(-min(len(X), _SCREENING_ROWS) // (_MAX_BLOCK_ROWS * n_partitions))
    for _ in range(n_partitions):
        for rows in islice(_iter_blocks(X, rng), n_blocks):
            for name, measure in compute_measures(X[rows]).items():
                samples[name].append(_Block(rows, measure, find_gaps(measure)))

    def sum_evidence(name: str) -> float:
        return sum(-np.log(block.gaps.p_values + 1e-8).sum() for block in samples[name])

    # The strongest measure comes first. Each further one must link rows that are still unlinked.
    max_p_values, is_linked = {}, np.zeros(len(X), dtype=bool)
    for name in sorted(samples, key=sum_evidence, reverse=True):
        if limit := _select_p_value(samples[name], y_encoded, is_linked):
            max_p_values[name] = limit
            for rows, measure, gaps in samples[name]:
                is_linked[rows] |= find_links(measure, gaps, limit).any(axis=1)
    return max_p_values


def _select_p_value(blocks: list[_Block], y_encoded: Ints, is_linked: Bools) -> float:
    """Return the largest p-value threshold at which the gaps enclose copies, or 0 for none."""
    p_values = np.concatenate([np.where(is_linked[r], 1, gaps.p_values) for r, _, gaps in blocks])
    ranked = np.sort(p_values)
    limits = _MAX_FALSE_DISCOVERY_RATE * np.arange(1, len(ranked) + 1) / len(ranked)
    n_discoveries = np.flatnonzero(ranked <= limits).max(initial=-1) + 1  # Benjamini-Hochberg
    min_discoveries = max(_MIN_DISCOVERIES, _MIN_DISCOVERY_FRACTION * len(ranked))
    if n_discoveries < min_discoveries:
        return 0
    statistics = np.hstack([_compute_neighbor_statistics(block, y_encoded) for block in blocks])
    random_rate = 1 - np.sum((np.bincount(y_encoded) / len(y_encoded)) ** 2)
    while n_discoveries >= min_discoveries:
        limit = min(limits[n_discoveries - 1], 10 * ranked[int(0.9 * n_discoveries)]) + 1e-12
        is_discovery = p_values <= limit
        reciprocity, inner_rate, outer_rate = statistics[:, is_discovery].mean(axis=1)
        # In a natural cluster, rows disagree about its members, and labels change gradually.
        is_reciprocal = reciprocity >= max(0.7, _MIN_RECIPROCITY - is_discovery.mean())
        if is_reciprocal:  # the labels are tested once, so that chance cannot pass the test
            max_disagreement_rate = _MAX_DISAGREEMENT_RATIO * min(outer_rate, random_rate)
            return float(limit) if inner_rate <= max_disagreement_rate else 0
        n_discoveries //= 2
    return 0


def _compute_neighbor_statistics(block: _Block, y_encoded: Ints) -> Floats:
    """Return three rows of statistics about the neighbors before each row's gap.

    They are whether all of them have the row before their own gap, the fraction of them with
    another label, and whether the first neighbor after the gap has another label.
    """
    similarity, labels = block.measure.similarity, y_encoded[block.rows]
    is_inner = (similarity >= block.gaps.cutoffs[:, None]) & (block.gaps.p_values < 1)[:, None]
    next_rows = np.where(is_inner, -np.inf, similarity).argmax(axis=1)
    n_different = (is_inner & (labels != labels[:, None])).sum(axis=1)
    return np.array(
        [
            (is_inner <= is_inner.T).all(axis=1),
            n_different / np.maximum(is_inner.sum(axis=1), 1),
            labels[next_rows] != labels,
        ]
    )


def _merge_groups(ids: Ints, pairs: Ints) -> Ints:
    """Merge the linked groups, unless the result is too large for copies."""
    merged = merge_linked_rows(ids[pairs], ids.max() + 1)[ids]
    is_chain = np.bincount(merged)[merged] > _MAX_GROUP_ROWS
    # The offset len(ids) keeps the restored ids distinct from the merged ones.
    return np.unique(np.where(is_chain, len(ids) + ids, merged), return_inverse=True)[1]


def _split_class_clusters(ids: Ints, y_encoded: Ints) -> Ints:
    """Ungroup each group that holds most of a class, which is a cluster rather than copies."""
    pairs = ids * (y_encoded.max() + 1) + y_encoded  # one integer per (group, class)
    _, pair_indices, pair_counts = np.unique(pairs, return_inverse=True, return_counts=True)
    is_majority = pair_counts[pair_indices] > np.maximum(np.bincount(y_encoded) / 2, 1)[y_encoded]
    return np.where(np.isin(ids, ids[is_majority]), len(ids) + np.arange(len(ids)), ids)
