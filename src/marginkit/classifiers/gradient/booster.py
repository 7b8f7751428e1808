"""Newton boosting of the log loss on one fold. A tree has one leaf value for each output."""

from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.gradient.growing import (
    GrowthParams,
    Workspace,
    grow_tree,
    make_workspace,
)
from marginkit.classifiers.gradient.histograms import COUNT, GRADIENT, HESSIAN, BinnedTable
from marginkit.classifiers.trees import Bins
from marginkit.classifiers.trees.compact import BIN, FEATURE, LEAF, CompactTrees, make_compact_trees
from marginkit.classifiers.trees.differences import Differences
from marginkit.core.splits import Fold
from marginkit.runtime import simd
from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.random import hash_to_uint32, shuffle_in_place
from marginkit.runtime.types import Array, Floats, Ints

MAX_LEAVES = 256
LEAF_UNIT = 2.0**-11  # the logit of an integer leaf of 1
_MAX_STEP = 4.0  # the largest Newton step, before the learning rate
_BALANCE_EXPONENT = 0.25  # scales up the gradients of rare classes in the split search
_uint: Any = np.uintp


class BoostingTask(NamedTuple):
    """What all folds share. With two classes there is one output, the second class's log-odds."""

    table: BinnedTable
    y_encoded: Ints
    weights: Floats
    params: GrowthParams

    def get_target_outputs(self) -> Ints:
        """Return the output that is 1 for each row, or -1 for the first of two classes."""
        return np.asarray(self.y_encoded - (self.y_encoded.max() == 1), dtype=np.int64)

    def compute_prior_logits(self) -> Floats:
        logits = np.log(np.bincount(self.y_encoded, self.weights) / self.weights.sum())
        return np.diff(logits) if len(logits) == 2 else logits


class BoosterState(NamedTuple):
    train_rows: Array  # uint32
    targets: Ints  # (n_rows,), from `BoostingTask.get_target_outputs`
    weights: Floats  # (n_rows,)
    logits: Floats  # (n_outputs, n_rows padded to the SIMD width), held-out rows included
    proba: Floats  # the same shape
    leaf_of_row: Array  # (n_rows,) uint8
    feature_order: Array  # (n_features,) uint32
    leaf_sums: Floats  # (max_leaves, 2): one output's gradient and Hessian


class Rounds(NamedTuple):
    """A batch of trees, each padded to `max_leaves`."""

    projections: Floats  # (n_rounds, n_outputs, 2): maps the gradients to the two that split
    n_splits: Array  # (n_rounds,) uint8
    splits: Array  # (n_rounds, 3, max_leaves) uint32
    leaves: Array  # (n_rounds, n_outputs, max_leaves) int16


class FoldBooster:
    """The training state of one fold's ensemble."""

    def __init__(self, task: BoostingTask, fold: Fold, rng: np.random.Generator) -> None:
        self.task, self.fold, self.rng = task, fold, rng
        n_rows, prior = len(task.weights), task.compute_prior_logits()
        n_padded_rows = n_rows + -n_rows % simd.WIDTH_F64
        self.state = BoosterState(
            train_rows=fold.train.astype(np.uint32),
            targets=task.get_target_outputs(),
            weights=task.weights,
            logits=np.repeat(prior[:, None], n_padded_rows, axis=1),
            proba=np.empty((len(prior), n_padded_rows)),
            leaf_of_row=np.empty(n_rows, np.uint8),
            feature_order=np.arange(len(task.table.n_bins), dtype=np.uint32),
            leaf_sums=np.empty((task.params.max_leaves, 2)),
        )
        self.workspace = make_workspace(task.table, task.params)
        self.batches: list[Rounds] = []
        self.size = 0  # the number of leaf values

    def add_batch(self, n_rounds: int) -> Floats:
        """Add `n_rounds` trees, and return the logits of the fold's held-out rows."""
        table, params, n_outputs = self.task.table, self.task.params, len(self.state.logits)
        batch = Rounds(
            projections=self._draw_projections(n_rounds),
            n_splits=np.empty(n_rounds, np.uint8),
            splits=np.zeros((n_rounds, 3, params.max_leaves), np.uint32),
            leaves=np.zeros((n_rounds, n_outputs, params.max_leaves), np.int16),
        )
        _add_rounds(table, self.state, self.workspace, params, int(self.rng.integers(2**31)), batch)
        self.batches.append(batch)
        self.size += n_outputs * (int(batch.n_splits.sum()) + n_rounds)
        return self.state.logits[:, self.fold.test]

    def _draw_projections(self, n_rounds: int) -> Floats:
        """Draw a plane per round, so that the split search takes the same time for any classes."""
        log_prior = self.task.compute_prior_logits()
        if (n_outputs := len(log_prior)) == 1:
            return np.tile([1.0, 0.0], (n_rounds, 1, 1))
        directions = self.rng.normal(size=(n_rounds, n_outputs, 2))
        planes = np.linalg.qr(directions - directions.mean(axis=1, keepdims=True)).Q
        scales = (n_outputs * np.exp(log_prior)) ** -_BALANCE_EXPONENT * np.sqrt(n_outputs / 2)
        return np.ascontiguousarray(planes * scales[:, None])


def join_rounds(batches: list[Rounds], differences: Differences, bins: Bins) -> CompactTrees:
    """Concatenate the trees without their padding."""
    n_splits = np.concatenate([batch.n_splits for batch in batches])
    positions, limits = np.arange(batches[0].splits.shape[2]), n_splits[:, None]
    splits = np.concatenate([b.splits for b in batches]).swapaxes(0, 1)[:, positions < limits]
    leaves = np.concatenate([b.leaves for b in batches]).swapaxes(0, 1)[:, positions <= limits]
    return make_compact_trees(differences, bins.compute_thresholds(), n_splits, splits, leaves)


@exact_kernel
def _add_rounds(
    table: BinnedTable,
    state: BoosterState,
    workspace: Workspace,
    params: GrowthParams,
    seed: int,
    out: Rounds,
) -> None:
    """Fill `out` with the next trees, and add their leaves to `state.logits`."""
    rows, leaf_of_row, sums = workspace.rows[0], state.leaf_of_row, state.leaf_sums
    for tree in range(len(out.n_splits)):
        key = shuffle_in_place(state.feature_order, hash_to_uint32(seed + tree))
        for j in range(len(workspace.layout.features)):
            workspace.layout.features[j] = state.feature_order[j]
        n_rows, limit = 0, int(params.row_fraction * 2**32)
        for row in state.train_rows:
            rows[_uint(n_rows)] = row
            n_rows += (hash_to_uint32(key + row) < limit) | (n_rows == 0)
        _fill_proba(state.logits, state.proba)
        _fill_statistics(state, out.projections[tree], workspace.statistics)
        n_splits = grow_tree(table, workspace, n_rows, params, key, out.splits[tree])
        out.n_splits[tree] = n_splits
        _assign_leaves(out.splits[tree], n_splits, table.by_feature, leaf_of_row)
        for output in range(len(state.logits)):
            values, logits, proba = (
                out.leaves[tree, output],
                state.logits[output],
                state.proba[output],
            )
            for leaf in range(n_splits + 1):
                sums[leaf, 0] = sums[leaf, 1] = 0
            for row in state.train_rows:
                p, weight = proba[row], state.weights[row]
                sums[leaf_of_row[row], 0] += weight * ((state.targets[row] == output) - p)
                sums[leaf_of_row[row], 1] += weight * p * (1 - p)
            for leaf in range(n_splits + 1):
                step = sums[leaf, 0] / (sums[leaf, 1] + params.l2_penalty)
                step = params.learning_rate * min(max(step, -_MAX_STEP), _MAX_STEP)
                values[leaf] = np.rint(step / LEAF_UNIT)
            for i in range(len(state.targets)):
                logits[i] += LEAF_UNIT * values[leaf_of_row[i]]


@inline_kernel
def _assign_leaves(splits: Array, n_splits: int, bins: Array, out: Array) -> None:
    """Apply each split to all rows, in byte operations that vectorize."""
    for i in range(len(out)):
        out[i] = 0
    for k in range(n_splits):
        leaf, threshold = np.uint8(splits[LEAF, k]), np.uint8(splits[BIN, k])
        feature, new_leaf = splits[FEATURE, k], np.uint8(k + 1)
        for i in range(len(out)):
            is_moved = (out[i] == leaf) & (bins[feature, i] > threshold)
            out[i] = max(out[i], np.uint8(new_leaf * is_moved))


@inline_kernel
def _fill_proba(logits: Floats, out: Floats) -> None:
    n_outputs, n_vectors = len(logits), logits.shape[1] // simd.WIDTH_F64
    for i in range(n_vectors):
        total = simd.broadcast_scalar(out, n_outputs == 1)
        for index in range(i, n_outputs * n_vectors, n_vectors):
            clipped = simd.vector_max(simd.vector_min(simd.load_vector(logits, index), 30), -30)
            odds = simd.vector_exp(clipped)
            simd.store_vector(out, index, odds)
            total = total + odds
        for index in range(i, n_outputs * n_vectors, n_vectors):
            simd.store_vector(out, index, simd.load_vector(out, index) / total)


@inline_kernel
def _fill_statistics(state: BoosterState, projection: Floats, out: Array) -> None:
    for row in state.train_rows:
        hessian = first = second = 0.0
        for output in range(len(projection)):
            p, a, b = state.proba[output, row], projection[output, 0], projection[output, 1]
            residual = (state.targets[row] == output) - p
            hessian += p * (1 - p) * (a * a + b * b)
            first, second = first + a * residual, second + b * residual
        weight = state.weights[row]
        out[row, COUNT], out[row, HESSIAN] = 1, weight * hessian
        out[row, GRADIENT], out[row, GRADIENT + 1] = weight * first, weight * second
