"""Random forests and extra trees, with out-of-bag probabilities."""

from typing import Any, Self

import numpy as np

from marginkit.classifiers.trees import Trees, bin_columns, join_trees, sum_leaves
from marginkit.classifiers.trees.growing import Sample, grow_trees
from marginkit.classifiers.trees.params import TreeParams, resolve_max_features
from marginkit.core.base import LogitClassifier, logits_to_proba
from marginkit.core.holdout import resolve_groups, scatter_to_input_rows
from marginkit.core.labels import ClassWeight, validate_training_data
from marginkit.core.splits import build_split_groups
from marginkit.core.validation import check_choice, check_number, resolve_seed
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Bools, Floats, Ints, Table

_BAG_FRACTION = {"random": 0.632, "extra": 0.8}
PRIOR_VOTES = 0.5  # gives a class without votes a nonzero probability
_TREES_PER_TASK = 10
_MAX_DEPTH = 1000


class ForestClassifier(LogitClassifier):
    """A random forest or extra trees, stored as plain arrays, with out-of-bag probabilities.

    Each tree is fitted to a random bag of the rows, drawn without replacement. Duplicate rows, and
    the rows of a group, are drawn together.

    Parameters
    ----------
    kind : {"random", "extra"}, default="random"
        A random forest takes the best split of each column drawn, on bags of 63% of the rows.
        Extra trees take one random split of each, on bags of 80%.
    n_estimators : int, default=200
        The number of trees.
    max_features : "sqrt", int or float, default="sqrt"
        The columns evaluated at each node: a count or a fraction.
    min_samples_leaf : int, default=1
        The minimum number of rows in a leaf.
    max_depth : int, default=None
        The maximum number of splits from a root to a leaf.
    class_weight : dict or "balanced", default=None
        Multiplies each class's votes. Row weights would have little effect on pure leaves.
    random_state : int, RandomState or None, default=0
        Seeds the bags, columns and splits.
    n_jobs : int, default=-1
        The number of threads. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_prior_ : ndarray of shape (n_classes,)
        The weighted class proportions, which count as half a tree's vote.
    trees_ : Trees
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities from the trees whose bag excludes it. NaN for a row of
        weight zero, or one that is in every bag.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the Gini impurity removed.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = ForestClassifier().fit(X, y)
    >>> bool((forest.held_out_proba_.argmax(axis=1) == y).mean() > 0.9)
    True
    """

    def __init__(
        self,
        kind: str = "random",
        n_estimators: int = 200,
        *,
        max_features: float | str = "sqrt",
        min_samples_leaf: int = 1,
        max_depth: int | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.kind = kind
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees. Rows that share a value of `groups` are drawn into a bag together."""
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        params, seed = self._resolve_tree_params(X.shape[1]), resolve_seed(self.random_state)
        bins, n_classes = bin_columns(X, self.n_jobs), len(self.classes_)
        group_ids = build_split_groups(X, resolve_groups(X, y, labels, groups))
        can_hold_out = group_ids.any()
        if not can_hold_out:  # with one group, all bags would be identical
            group_ids = build_split_groups(X)
        rows = np.argsort(labels.y_encoded, kind="stable").astype(np.uint32)
        y_sorted = labels.y_encoded[rows].astype(np.uint32)
        weights = labels.sample_weight[rows] / labels.sample_weight.mean()

        def grow_batch(batch: slice) -> tuple[Trees, Floats, Floats]:
            rng = np.random.default_rng([seed, batch.start])
            in_bag = _draw_bags(group_ids, batch.stop - batch.start, _BAG_FRACTION[self.kind], rng)
            sample = Sample(rows, y_sorted, in_bag.take(rows, axis=1) * weights)
            trees, gains = grow_trees(bins, sample, params, seed=int(rng.integers(2**31)))
            return trees, gains, sum_leaves(trees, X, n_classes, mask=~in_bag)

        parts, gains, oob_votes = [], np.zeros(X.shape[1]), np.zeros((len(X), n_classes))
        batches = make_row_blocks(self.n_estimators, _TREES_PER_TASK)
        for trees, batch_gains, batch_votes in parallel_map(grow_batch, batches, self.n_jobs):
            parts.append(trees)
            gains += batch_gains
            oob_votes += batch_votes
        self.trees_ = join_trees(parts)
        self.class_prior_ = np.bincount(y_sorted, weights) / len(X)
        self.feature_importances_ = gains / (gains.sum() or 1)
        self.class_weights_ = labels.class_weights
        oob_proba = logits_to_proba(self._votes_to_logits(oob_votes))
        oob_proba[~(oob_votes.any(axis=1) & can_hold_out)] = np.nan
        self.held_out_proba_ = scatter_to_input_rows(oob_proba, y, labels)
        return self

    def _resolve_tree_params(self, n_columns: int) -> TreeParams:
        check_choice("kind", self.kind, _BAG_FRACTION)
        max_depth = _MAX_DEPTH if self.max_depth is None else self.max_depth
        check_number("max_depth", max_depth, 1, integer=True)
        check_number("n_estimators", self.n_estimators, 1, integer=True)
        check_number("min_samples_leaf", self.min_samples_leaf, 1, integer=True)
        return TreeParams(
            max_depth=min(int(max_depth), _MAX_DEPTH),
            min_samples_leaf=int(self.min_samples_leaf),
            max_features=resolve_max_features(self.max_features, n_columns),
            random_splits=self.kind == "extra",
        )

    def _compute_logits(self, X: Floats) -> Floats:
        votes = sum_leaves(self.trees_, X, len(self.classes_), n_jobs=self.n_jobs)
        return self._votes_to_logits(votes)

    def _votes_to_logits(self, votes: Floats) -> Floats:
        return np.log((votes + PRIOR_VOTES * self.class_prior_) * self.class_weights_)


def _draw_bags(group_ids: Ints, n_bags: int, fraction: float, rng: np.random.Generator) -> Bools:
    """Return an in-bag mask of shape (n_bags, n_rows). Each bag holds at least one group."""
    draws = rng.random((n_bags, group_ids.max() + 1), dtype=np.float32)
    return np.asarray(draws <= np.maximum(fraction, draws.min(axis=1, keepdims=True)))[:, group_ids]
