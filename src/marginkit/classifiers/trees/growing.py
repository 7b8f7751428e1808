"""Grow trees on binned columns by minimizing the weighted squared error (the Gini index).

One call grows a tree for each row of a weight matrix. Trees that hold the same rows share a node,
and with it the column reads and the partitioning, for as long as they choose the same splits.
Random choices depend only on a node's path, so each tree equals the one that is grown alone.
Indices in hot loops are unsigned, which removes Numba's check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.trees.binning import Bins
from marginkit.classifiers.trees.params import TreeParams
from marginkit.classifiers.trees.prediction import CHILD, COLUMN, Trees
from marginkit.classifiers.trees.workspace import NodeBuffers, TreeWorkspace, make_workspace
from marginkit.runtime.jit import fast_kernel, inline_kernel
from marginkit.runtime.random import hash_to_uint32
from marginkit.runtime.types import Array, Floats

_TIE_TOLERANCE = 1e-12  # a later split must be better by this fraction of the node's weight
_uint: Any = np.uintp


class Sample(NamedTuple):
    """The training rows of a set of trees, sorted by class."""

    rows: Array  # (n_rows,) uint32
    y_encoded: Array  # (n_rows,) uint32
    weights: Floats  # (n_trees, n_rows)


def grow_trees(bins: Bins, sample: Sample, params: TreeParams, seed: int) -> tuple[Trees, Floats]:
    """Return a tree for each row of `sample.weights`, and the squared error removed per column."""
    workspace = make_workspace(bins, len(sample.weights), int(sample.y_encoded[-1]) + 1, params)
    grow_in_workspace(bins, sample, params, seed, workspace)
    n_records = workspace.n_records
    links, values, gains = (
        np.concatenate([tree[:end] for tree, end in zip(records, n_records, strict=True)])
        for records in (workspace.links, workspace.values, workspace.gains)
    )
    trees = Trees(np.cumsum(n_records) - n_records, links, values)
    return trees, trees.sum_gains_by_column(gains, len(bins.indices))


@fast_kernel
def grow_in_workspace(
    bins: Bins, sample: Sample, params: TreeParams, seed: int, workspace: TreeWorkspace
) -> None:
    """Grow the trees depth first, into the records of `workspace`."""
    rows, y_encoded, weights = sample
    node, order, stack, stack_records, links, values, gains, n_records = workspace
    splits, class_totals, offsets = node.splits, node.class_totals, node.class_offsets
    min_size, penalty = params.min_samples_leaf, params.l2_penalty + 1e-300
    n_pending = _push_roots(sample, params, seed, workspace)
    while n_pending:
        top = n_pending = n_pending - 1
        first_tree, end_tree, start = stack[top].first_tree, stack[top].end_tree, stack[top].start
        size, depth, seed = stack[top].size, stack[top].depth, stack[top].seed
        members, n_trees = order[first_tree, start : start + size], end_tree - first_tree
        n_classes = 0
        for i in range(size):
            node.rows[i] = rows[members[i]]
            n_classes += i == 0 or y_encoded[members[i]] != y_encoded[members[i - 1]]
            offsets[_uint(n_classes)] = i + 1
        for k in range(n_trees):
            total = squares = 0.0
            for c in range(n_classes):
                class_total = 0.0
                for j in range(_uint(offsets[c]), _uint(offsets[c + 1])):
                    node.weights[k, j] = weight = weights[_uint(first_tree + k), members[j]]
                    class_total += weight
                class_totals[k, c] = class_total
                total, squares = total + class_total, squares + class_total * class_total
            splits[k].total_weight = total
            splits[k].unsplit_score = _score_leaf(squares, total, n_classes, penalty)

        can_split = n_classes > 1 and depth < params.max_depth and size >= 2 * min_size
        if not (can_split and _find_splits(bins, node, stack[top], n_classes, params)):
            for k in range(n_trees):
                tree = first_tree + k
                record, mean = stack_records[top, tree], 0.0
                for c in range(n_classes):
                    label = y_encoded[members[offsets[c]]]
                    fraction = class_totals[k, c] / (splits[k].total_weight + penalty)
                    mean += fraction if label else -fraction
                    if c > 0 and not params.signed:  # chain one record per class
                        links[tree, record, CHILD], record = -n_records[tree], n_records[tree]
                        n_records[tree] += 1
                    links[tree, record, COLUMN] = 0 if params.signed else label
                    links[tree, record, CHILD] = 0
                    values[tree, record] = mean if params.signed else fraction
            continue

        for k in range(n_trees):
            tree, split = first_tree + k, splits[k]
            record = stack_records[top, tree]
            values[tree, record] = _choose_threshold(bins, split, params, seed)
            links[tree, record, COLUMN], links[tree, record, CHILD] = split.column, n_records[tree]
            gains[tree, record] = (split.score - split.unsplit_score) / n_classes
            n_records[tree] += 2
        # Adjacent trees with equal splits share their children. The first overwrites `members`.
        for k in range(n_trees - 1, -1, -1):
            column, left_bin, tree = splits[k].column, splits[k].left_bin, first_tree + k
            if k > 0 and column == splits[k - 1].column and left_bin == splits[k - 1].left_bin:
                continue
            n_left = 0
            for i in range(size):  # a stable partition, with `node.rows` as the right side's buffer
                member = members[i]
                order[tree, _uint(start + n_left)] = node.rows[_uint(i - n_left)] = member
                n_left += bins.indices[_uint(column), rows[member]] <= left_bin
            for i in range(size - n_left):
                order[tree, _uint(start + n_left + i)] = node.rows[i]
            for side in range(2):
                child = stack[n_pending]
                child.first_tree, child.end_tree = tree, end_tree
                child.start, child.size = start + side * n_left, size - n_left if side else n_left
                child.depth, child.seed = depth + 1, hash_to_uint32(seed + 1 + side)
                for i in range(tree, end_tree):
                    stack_records[n_pending, i] = n_records[i] - 2 + side
                n_pending += 1
            end_tree = tree


@inline_kernel
def _push_roots(sample: Sample, params: TreeParams, seed: int, workspace: TreeWorkspace) -> int:
    """Push a root for each tree, or one that all signed trees share. Return the stack's size."""
    n_trees = len(sample.weights)
    n_roots = 1 if params.signed else n_trees
    for tree in range(n_trees):
        workspace.n_records[tree] = 1
        workspace.stack_records[0 if params.signed else tree, tree] = 0
    for tree in range(n_roots):
        size, root = 0, workspace.stack[tree]
        for i in range(len(sample.rows)):
            workspace.order[tree, _uint(size)] = i
            size += params.signed | (sample.weights[tree, i] > 0)
        root.first_tree, root.end_tree = tree, n_trees if params.signed else tree + 1
        root.start, root.size, root.depth, root.seed = 0, size, 0, seed + tree
    return n_roots


@inline_kernel
def _find_splits(
    bins: Bins, node: NodeBuffers, pending: Any, n_classes: int, params: TreeParams
) -> bool:
    """Fill `node.splits` from `max_features` random columns, or more until one can be split."""
    rows, row_bins, weights, offsets = node.rows, node.row_bins, node.weights, node.class_offsets
    histogram, counts, nonempty_bins = node.histogram, node.bin_counts, node.nonempty_bins
    totals, left_totals, splits = node.class_totals, node.left_totals, node.splits
    size, seed, n_trees = pending.size, pending.seed, pending.end_tree - pending.first_tree
    columns, n_drawn, min_size = node.columns, 0, params.min_samples_leaf
    for k in range(n_trees):
        splits[k].score, splits[k].column = -1.0 - splits[k].total_weight, -1
    while n_drawn < len(columns) and (n_drawn < params.max_features or splits[0].column < 0):
        seed = hash_to_uint32(seed + 4)
        node.swaps[n_drawn] = swap = n_drawn + (seed * (len(columns) - n_drawn) >> 32)
        column = columns[swap]
        columns[swap], columns[n_drawn] = columns[n_drawn], column
        n_drawn += 1
        for i in range(size):
            row_bins[i] = bins.indices[_uint(column), rows[i]]
        min_bin = max_bin = row_bins[0]
        for i in range(size):
            min_bin, max_bin = min(min_bin, row_bins[i]), max(max_bin, row_bins[i])
        low, high = np.int64(min_bin), np.int64(max_bin)
        if low == high:
            continue

        single_split = params.random_splits or high == low + 1
        if single_split:
            left_bin = np.uint8(low + (hash_to_uint32(seed) * (high - low) >> 32))
            n_bins, n_left = 2, 0
            for i in range(size):
                n_left += row_bins[i] <= left_bin
            nonempty_bins[0], nonempty_bins[1], counts[left_bin] = left_bin, left_bin + 1, n_left
        else:
            for c in range(n_classes):  # the first tree's histogram hides the latency of `counts`
                for j in range(_uint(offsets[c]), _uint(offsets[c + 1])):
                    row_bin = row_bins[j]
                    counts[row_bin] += 1
                    histogram[c, row_bin] += weights[0, j]
            n_bins = 0
            for b in range(_uint(low), _uint(high + 1)):
                nonempty_bins[_uint(n_bins)] = b
                n_bins += counts[b] > 0

        for k in range(n_trees):
            for c in range(n_classes):
                left_totals[c] = left = 0.0
                if single_split:
                    for j in range(_uint(offsets[c]), _uint(offsets[c + 1])):
                        left += weights[k, j] * (row_bins[j] <= left_bin)
                    histogram[c, left_bin] = left
                elif k > 0:
                    for j in range(_uint(offsets[c]), _uint(offsets[c + 1])):
                        histogram[c, row_bins[j]] += weights[k, j]
            total, best_score, best_index, n_left = splits[k].total_weight, splits[k].score, -1, 0
            tolerance = _TIE_TOLERANCE * total + 1e-300
            penalty, negative, positive = params.l2_penalty + tolerance, 0.0, 0.0
            for i in range(n_bins):
                b = _uint(nonempty_bins[i])
                n_left += counts[b]
                if n_classes == 2:
                    negative, positive = negative + histogram[0, b], positive + histogram[1, b]
                    histogram[0, b] = histogram[1, b] = 0.0
                    left_sum, weight = positive - negative, negative + positive
                    right_sum = totals[k, 1] - totals[k, 0] - left_sum
                    score = left_sum**2 / (weight + penalty)
                    score += right_sum**2 / (total - weight + penalty)
                else:
                    weight = left_squares = right_squares = 0.0
                    for c in range(n_classes):
                        left_totals[c] = left = left_totals[c] + histogram[c, b]
                        histogram[c, b] = 0.0
                        weight += left
                        left_squares += left**2
                        right_squares += (totals[k, c] - left) ** 2
                    score = _score_leaf(left_squares, weight, n_classes, penalty)
                    score += _score_leaf(right_squares, total - weight, n_classes, penalty)
                is_valid = (min_size <= n_left <= size - min_size) & (i < n_bins - 1)
                if is_valid & (score > best_score + tolerance):
                    best_score, best_index = score, i
            if best_index >= 0:
                splits[k].score, splits[k].column = best_score, column
                splits[k].left_bin = nonempty_bins[best_index]
                splits[k].right_bin = nonempty_bins[best_index + 1]
        for i in range(n_bins):
            counts[_uint(nonempty_bins[i])] = 0

    for i in range(n_drawn - 1, -1, -1):  # undo the shuffle
        columns[node.swaps[i]], columns[i] = columns[i], columns[node.swaps[i]]
    return bool(splits[0].column >= 0)


@inline_kernel
def _choose_threshold(bins: Bins, split: Any, params: TreeParams, seed: int) -> float:
    """Return a threshold from the largest value on the left up to the smallest on the right."""
    left_bin, right_bin = split.left_bin, split.right_bin
    if params.signed:  # between adjacent bins, so that binned and raw values route any row alike
        left_bin = (left_bin + right_bin - 1) >> 1
        right_bin = left_bin + 1
    lower, upper = bins.maxima[split.column, left_bin], bins.minima[split.column, right_bin]
    fraction = hash_to_uint32(seed + 3) / 2**32 if params.random_splits else 0.5
    threshold = (1 - fraction) * lower + fraction * upper
    return float(threshold if lower <= threshold < upper else lower)


@inline_kernel
def _score_leaf(squares: float, weight: float, n_classes: int, penalty: float) -> float:
    """Return the squared error that a leaf removes from a uniform prediction, times `n_classes`."""
    return (n_classes * squares - weight * weight) / (weight + penalty)
