"""A forest in the compact representation: a member of `AutoClassifier`."""

from typing import Any, Self

import numpy as np

from marginkit.classifiers.trees.binning import bin_columns
from marginkit.classifiers.trees.compact import BIN, FEATURE, LEAF, CompactTrees, make_compact_trees
from marginkit.classifiers.trees.differences import Differences, select_differences
from marginkit.classifiers.trees.forest import PRIOR_VOTES, ForestClassifier
from marginkit.classifiers.trees.prediction import CHILD, COLUMN, Trees
from marginkit.core.base import LogitClassifier
from marginkit.core.holdout import resolve_groups, scatter_to_input_rows
from marginkit.core.labels import validate_training_data
from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.types import Array, Floats, Ints, Table

VOTE_UNITS = 255  # a class proportion of 1, as an integer leaf
_MAX_LEAVES = 6000  # per tree; `CompactTrees` allows 65,536


class CompactForestClassifier(LogitClassifier):
    """A forest on the columns and their differences. No leaf holds a single row.

    Parameters
    ----------
    kind, n_estimators, max_features, random_state, n_jobs
        As in `ForestClassifier`.

    Attributes
    ----------
    classes_, class_prior_, held_out_proba_
        As in `ForestClassifier`.
    trees_ : CompactTrees
    """

    def __init__(
        self,
        kind: str = "extra",
        n_estimators: int = 150,
        *,
        max_features: float | str = 0.4,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.kind = kind
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees. Rows that share a value of `groups` are drawn into a bag together."""
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        differences, groups = select_differences(X), resolve_groups(X, y, labels, groups)
        X = differences.append_to(X)
        leaf_size = (2 if self.kind == "extra" else 3) + len(X) // _MAX_LEAVES
        forest = ForestClassifier(min_samples_leaf=leaf_size, **self.get_params())
        groups = np.arange(len(X)) if groups is None else groups
        forest.fit(X, labels.y_encoded, labels.sample_weight, groups)
        self.trees_ = convert_forest(forest, X, differences)
        self.class_prior_ = forest.class_prior_
        self.held_out_proba_ = scatter_to_input_rows(forest.held_out_proba_, y, labels)
        return self

    def _compute_logits(self, X: Floats) -> Floats:
        votes = self.trees_.sum_leaves(X, self.n_jobs) / VOTE_UNITS
        if len(self.classes_) == 2:
            votes = np.vstack([len(self.trees_.n_splits) - votes, votes])
        return np.asarray(np.log(votes.T + PRIOR_VOTES * self.class_prior_))


def convert_forest(forest: ForestClassifier, X: Floats, differences: Differences) -> CompactTrees:
    """Round the leaves of a forest fitted to `X`, and move its thresholds midway between bins.

    With two classes, only the second has an output.
    """
    trees, n_classes, bins = forest.trees_, len(forest.classes_), bin_columns(X, forest.n_jobs)
    n_splits = np.add.reduceat(trees.links[:, CHILD] > 0, trees.roots, dtype=np.int64)
    splits = np.empty((3, n_splits.sum()), np.uint32)
    values = np.zeros((n_classes, n_splits.sum() + len(n_splits)), np.int16)
    _fill_splits(trees, bins.maxima, np.empty((len(trees.values), 2), np.int64), splits, values)
    values = values[int(n_classes == 2) :].copy()
    return make_compact_trees(differences, bins.compute_thresholds(), n_splits, splits, values)


@exact_kernel
def _fill_splits(
    trees: Trees, maxima: Floats, queue: Ints, splits: Array, leaf_values: Array
) -> None:
    """List the splits breadth first, so that prediction rarely waits for the previous one.

    `queue` is a buffer of records and their leaf indices.
    """
    roots, links, values = trees
    index = 0
    for tree, root in enumerate(roots):
        start, head, tail = index, 0, 1
        queue[0, 0], queue[0, 1] = root, 0
        while head < tail:
            record, leaf, head = queue[head, 0], queue[head, 1], head + 1
            column, child = links[record, COLUMN], links[record, CHILD]
            if child > 0:
                bin_index = 0
                for bit in range(7, -1, -1):  # the last bin that is entirely on the left
                    bin_index += (maxima[column, bin_index + (1 << bit)] <= values[record]) << bit
                splits[LEAF, index], splits[FEATURE, index] = leaf, column
                splits[BIN, index] = bin_index
                index += 1
                queue[tail, 0], queue[tail, 1] = root + child, leaf
                queue[tail + 1, 0], queue[tail + 1, 1] = root + child + 1, index - start
                tail += 2
            else:
                leaf_values[column, start + tree + leaf] = np.rint(VOTE_UNITS * values[record])
                if child < 0:
                    queue[tail, 0], queue[tail, 1], tail = root - child, leaf, tail + 1
