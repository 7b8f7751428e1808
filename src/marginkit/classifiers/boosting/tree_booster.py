"""Boosting with the built-in trees, several rounds per kernel call."""

from typing import NamedTuple

import numpy as np

from marginkit.classifiers.boosting import booster
from marginkit.classifiers.boosting.booster import BinaryProblem, Booster, BoostingParams, Rounds
from marginkit.classifiers.trees import Bins, Trees, join_trees
from marginkit.classifiers.trees.binning import N_BINS
from marginkit.classifiers.trees.growing import Sample, grow_in_workspace
from marginkit.classifiers.trees.params import TreeParams
from marginkit.classifiers.trees.prediction import CHILD, COLUMN
from marginkit.classifiers.trees.workspace import TreeWorkspace, make_workspace
from marginkit.runtime.jit import fast_kernel, inline_kernel
from marginkit.runtime.random import hash_to_uint32
from marginkit.runtime.types import Array, Floats, Ints

MAX_DEPTH = 14  # a tree's record indices have 16 bits
_LOW_WEIGHT_FRACTION = 0.5  # a row below this fraction of the mean weight is drawn less often
# With shrinkage, a tree's outputs are divided by this multiple of their root mean square, and
# then clipped. Otherwise steps would shrink as the cube of the remaining signal.
_RMS_MULTIPLE = 2.5


class _RowState(NamedTuple):
    order: Array  # row indices, negative rows first
    signs: Floats
    sample_weight: Floats
    margins: Floats
    weights: Floats  # Real AdaBoost's
    leaves: Array  # uint16
    outputs: Floats  # (2, n_rows): of the best candidate so far, and of the current one


class _Bag(NamedTuple):
    """Buffers for the rows that are drawn in a round."""

    rows: Array
    y_encoded: Array
    margins: Floats
    sample_weight: Floats
    weights: Floats  # (n_emphases, n_rows)


class _State(NamedTuple):
    bins: Bins
    params: BoostingParams
    tree_params: TreeParams
    rows: _RowState
    bag: _Bag
    workspace: TreeWorkspace


class _NewRounds(NamedTuple):
    offsets: Ints  # (n_rounds + 1,): each tree's first record
    links: Ints
    values: Floats
    gains: Floats
    emphases: Floats
    edges: Floats


class TreeBooster(Booster):
    """Boosts trees on binned columns. The candidates of a round are grown together."""

    def __init__(
        self, problem: BinaryProblem, params: BoostingParams, bins: Bins, tree_params: TreeParams
    ) -> None:
        super().__init__(problem, params)
        n_rows, n_emphases = len(problem.signs), len(params.emphases)
        rows = _RowState(
            order=np.argsort(problem.signs > 0, kind="stable").astype(np.uint32),
            signs=problem.signs,
            sample_weight=problem.sample_weight,
            margins=self.margins,
            weights=booster.make_padded_zeros(n_rows),
            leaves=np.empty(n_rows, np.uint16),
            outputs=np.empty((2, n_rows)),
        )
        bag = _Bag(
            rows=np.empty(n_rows, np.uint32),
            y_encoded=np.empty(n_rows, np.uint32),
            margins=np.empty(n_rows),
            sample_weight=np.empty(n_rows),
            weights=booster.make_padded_zeros(n_emphases, n_rows),
        )
        workspace = make_workspace(bins, n_emphases, 2, tree_params)
        self._state = _State(bins, params, tree_params, rows, bag, workspace)
        self._trees = [Trees(np.empty(0, np.int64), np.empty((0, 2), np.int32), np.empty(0))]
        self._gains: list[Floats] = [np.empty(0)]

    def get_rounds(self, n_rounds: int) -> Rounds:
        trees = join_trees(self._trees).get_slice(0, n_rounds)
        gains = np.concatenate(self._gains)[: len(trees.values)]
        importances = trees.sum_gains_by_column(gains, len(self._state.bins.indices))
        return Rounds(trees, self.emphases[:n_rounds], self.edges[:n_rounds], importances)

    def _add_rounds(self, n_rounds: int) -> None:
        max_records = n_rounds * self._state.workspace.values.shape[1]
        new = _NewRounds(
            offsets=np.zeros(n_rounds + 1, np.int64),
            links=np.empty((max_records, 2), np.int32),
            values=np.empty(max_records),
            gains=np.empty(max_records),
            emphases=np.empty(n_rounds),
            edges=np.empty(n_rounds),
        )
        n_added = _run_rounds(self._state, self.emphases, int(self.rng.integers(2**31)), out=new)
        end = new.offsets[n_added]
        self._trees.append(Trees(new.offsets[:n_added], new.links[:end], new.values[:end]))
        self._gains.append(new.gains[:end])
        self.emphases = np.concatenate([self.emphases, new.emphases[:n_added]])
        self.edges = np.concatenate([self.edges, new.edges[:n_added]])


@fast_kernel
def _run_rounds(state: _State, past_emphases: Floats, seed: int, out: _NewRounds) -> int:
    """Fill `out` with the rounds that follow `past_emphases`, and return their number."""
    bins, params, tree_params, rows, bag, workspace = state
    _, signs, sample_weight, margins, weights, leaves, outputs = rows
    depth, leaf_size, max_features, random_splits, signed, l2_penalty = tree_params
    links, values, n_rows = workspace.links, workspace.values, len(signs)
    adaboost_emphasis = np.float64(booster.ADABOOST_EMPHASIS)
    n_added, n_attempts, has_shrinkage = 0, 0, params.learning_rate < 1
    emphasis = past_emphases[-1] if len(past_emphases) else adaboost_emphasis
    while n_added < len(out.edges) and n_attempts < booster.MAX_ATTEMPTS:
        is_search = n_attempts > 0 or (len(past_emphases) + n_added) % params.emphasis_every == 0
        n_trees = len(params.emphases) if is_search else 1
        seed, n_attempts = hash_to_uint32(seed), n_attempts + 1
        loss = np.exp(booster.fill_weights(margins, sample_weight, adaboost_emphasis, weights))
        size = _draw_bag(rows, bag, params.subsample, seed)
        if size == 0:
            continue
        for k in range(n_trees):
            candidate = params.emphases[k] if is_search else emphasis
            booster.fill_weights(bag.margins[:size], bag.sample_weight, candidate, bag.weights[k])
        # Weights sum to one and the penalty is in rows, so it grows stronger as the loss falls.
        penalty = l2_penalty / (loss * params.subsample + 1e-6)
        sample = Sample(bag.rows[:size], bag.y_encoded, bag.weights[:n_trees])
        round_params = TreeParams(depth, leaf_size, max_features, random_splits, signed, penalty)
        grow_in_workspace(bins, sample, round_params, seed, workspace)

        best, best_score, best_edge, best_scale, free_buffer = 0, -2.0, 0.0, 1.0, 0
        for k in range(n_trees):
            _find_leaves(bins, links[k], values[k], workspace.n_records[k], leaves)
            output, leaf_values, squares, edge = outputs[free_buffer], values[k], 0.0, 0.0
            for i in range(n_rows):
                output[i] = leaf_values[leaves[i]]
            for i in range(n_rows):
                squares += weights[i] * output[i] * output[i]
            scale = 1 / (_RMS_MULTIPLE * np.sqrt(squares) + 1e-12) if has_shrinkage else 1.0
            for i in range(n_rows):
                output[i] = signs[i] * _clip_output(scale * output[i])
                edge += weights[i] * output[i]
            score = edge - booster.TIE_PENALTY * abs(params.emphases[k] - adaboost_emphasis)
            if score > best_score:
                best, best_score, best_edge, best_scale = k, score, edge, scale
                free_buffer = 1 - free_buffer
        if best_edge < booster.MIN_EDGE:
            continue

        edge = best_edge if best_edge < booster.MAX_EDGE else booster.MAX_EDGE
        alpha, output = params.learning_rate * np.arctanh(edge), outputs[1 - free_buffer]
        for i in range(n_rows):
            margins[i] += alpha * output[i]
        end, emphasis = out.offsets[n_added], params.emphases[best] if is_search else emphasis
        for record in range(workspace.n_records[best]):
            child, value = links[best, record, CHILD], values[best, record]
            out.links[end, COLUMN], out.links[end, CHILD] = links[best, record, COLUMN], child
            out.values[end] = value if child else alpha * _clip_output(best_scale * value)
            out.gains[end] = workspace.gains[best, record] * loss if child else 0.0
            end += 1
        out.emphases[n_added], out.edges[n_added], out.offsets[n_added + 1] = emphasis, edge, end
        n_added, n_attempts = n_added + 1, 0
    return n_added


@inline_kernel
def _draw_bag(rows: _RowState, bag: _Bag, subsample: float, seed: int) -> int:
    """Fill `bag` by importance sampling, with inverse-probability weights. Return its size."""
    order, signs, sample_weight, margins, weights, _, outputs = rows
    rates, drawn, rate_per_weight, size = outputs[0], bag.rows, len(signs) / _LOW_WEIGHT_FRACTION, 0
    for i in range(len(signs)):
        rate = weights[i] * rate_per_weight if subsample < 1 else np.sign(sample_weight[i])
        rate = rate if rate < 1 else 1.0
        rates[i] = rate * (hash_to_uint32(seed + i) < rate * subsample * 2.0**32)
    for row in order:
        drawn[np.uintp(size)] = row
        size += rates[row] > 0
    for i in range(size):
        row = drawn[i]
        bag.y_encoded[i], bag.margins[i] = signs[row] > 0, margins[row]
        bag.sample_weight[i] = sample_weight[row] / rates[row]
    return size


@inline_kernel
def _find_leaves(bins: Bins, links: Ints, values: Floats, n_records: int, out: Array) -> None:
    """Write each row's leaf. A pass over all rows per split vectorizes, unlike a traversal."""
    for i in range(len(out)):
        out[i] = 0
    for record in range(n_records):
        column, child = links[record, COLUMN], np.uint16(links[record, CHILD])
        if child:
            row_bins, maxima, n_left_bins = bins.indices[column], bins.maxima[column], 0
            for b in range(N_BINS):
                n_left_bins += maxima[b] <= values[record]
            parent, left_bin = np.uint16(record), np.uint8(n_left_bins - 1)
            for i in range(len(out)):
                step = np.uint16(np.uint16(child - parent) + np.uint16(row_bins[i] > left_bin))
                out[i] += step * (out[i] == parent)


@inline_kernel
def _clip_output(output: float) -> float:
    output = output if output < 1.0 else 1.0
    return output if output > -1.0 else -1.0
