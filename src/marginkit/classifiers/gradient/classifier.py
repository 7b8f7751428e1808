"""Gradient boosting on each fold, with early stopping on all the held-out rows together."""

from operator import methodcaller
from typing import Any, Self

import numpy as np

from marginkit.classifiers.trees import bin_columns
from marginkit.classifiers.trees.differences import select_differences
from marginkit.core.base import LogitClassifier, logits_to_proba
from marginkit.core.holdout import make_internal_folds, resolve_groups, scatter_to_input_rows
from marginkit.core.labels import validate_training_data
from marginkit.core.softmax import compute_log_loss
from marginkit.core.splits import Fold, build_split_groups
from marginkit.core.validation import check_number, resolve_seed
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Floats, Table
lazy from marginkit.classifiers.gradient.booster import (
    LEAF_UNIT,
    MAX_LEAVES,
    BoostingTask,
    FoldBooster,
    join_rounds,
)
lazy from marginkit.classifiers.gradient.growing import GrowthParams, count_tree_features
lazy from marginkit.classifiers.gradient.histograms import make_binned_table

_N_FOLDS = 5
_MIN_BATCH_ROUNDS = 10  # the held-out loss is checked after this many rounds, or 10% more
_MIN_RELATIVE_IMPROVEMENT, _MIN_IMPROVEMENT = 1e-4, 2e-6  # in log loss, per round
_SLOPES = (0.8, 1.0)  # the loss is taken at the better one, since the blend is calibrated


class BaggedBoostClassifier(LogitClassifier):
    """The average of five gradient-boosted ensembles, each fitted without one fold of the rows.

    Parameters
    ----------
    max_leaves : int, default=32
        At most 256.
    learning_rate : float, default=0.08
    n_thresholds : int, default=32
        The thresholds evaluated for each column of a leaf. With 1, splits are as in extra trees.
    max_size : int, default=200_000
        Boosting stops once the trees hold this many leaf values, to bound the prediction time.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        The number of threads, over folds. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    trees_ : CompactTrees
        The trees of all folds.
    initial_logits_, leaf_unit_ : ndarray of shape (n_outputs,), float
        The logits are ``initial_logits_ + leaf_unit_ * sum of leaves``.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        From the ensemble that did not see the row; the class priors for a row that no fold holds
        out. NaN if there are too few rows for folds.
    """

    def __init__(
        self,
        max_leaves: int = 32,
        learning_rate: float = 0.08,
        *,
        n_thresholds: int = 32,
        max_size: int = 200_000,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.max_leaves = max_leaves
        self.learning_rate = learning_rate
        self.n_thresholds = n_thresholds
        self.max_size = max_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the ensembles. Rows that share a value of `groups` are held out together."""
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        params, seed = self._resolve_growth_params(), resolve_seed(self.random_state)
        group_ids = build_split_groups(X, resolve_groups(X, y, labels, groups))
        folds = make_internal_folds(group_ids, labels.y_encoded, _N_FOLDS, seed)
        differences = select_differences(X)
        bins, rows = bin_columns(differences.append_to(X), self.n_jobs), np.arange(len(X))
        weights = labels.sample_weight / labels.sample_weight.mean()
        table = make_binned_table(bins, count_tree_features(len(bins.indices), params))
        task = BoostingTask(table, labels.y_encoded, weights, params)
        boosters = [
            FoldBooster(task, fold, np.random.default_rng([seed, index]))
            for index, fold in enumerate(folds or [Fold(rows, rows)])
        ]
        self.initial_logits_ = task.compute_prior_logits()
        n_batches, logits = self._run_early_stopping(boosters, task)
        batches = [batch for booster in boosters for batch in booster.batches[:n_batches]]
        self.trees_ = join_rounds(batches, differences, bins)
        self.leaf_unit_ = LEAF_UNIT / len(boosters)
        proba = logits_to_proba(_expand_outputs(logits)) * (1 if folds else np.nan)
        self.held_out_proba_ = scatter_to_input_rows(proba, y, labels)
        return self

    def _resolve_growth_params(self) -> GrowthParams:
        check_number("max_leaves", self.max_leaves, 2, MAX_LEAVES, integer=True)
        check_number("learning_rate", self.learning_rate, 0, 1, exclusive=True)
        check_number("n_thresholds", self.n_thresholds, 1, integer=True)
        check_number("max_size", self.max_size, 1, integer=True)
        params = GrowthParams(
            int(self.max_leaves), int(self.n_thresholds), float(self.learning_rate)
        )
        # The buckets of a single threshold are filled by SIMD, and so suit larger leaves.
        return params._replace(bucketed_rows_per_bin=10) if self.n_thresholds == 1 else params

    def _run_early_stopping(
        self, boosters: list[FoldBooster], task: BoostingTask
    ) -> tuple[int, Floats]:
        """Return the best number of batches, and the held-out logits after them."""
        n_outputs, prior = len(self.initial_logits_), self.initial_logits_[:, None]
        targets = np.arange(n_outputs)[:, None] == task.get_target_outputs()
        fractions, shifts = task.weights / task.weights.sum(), np.zeros(targets.shape)
        best_loss, best_shifts, best_round, best_batches, n_rounds = np.inf, shifts, 0, 0, 0
        while n_rounds < 1.15 * best_round + 15 and sum(b.size for b in boosters) < self.max_size:
            n_added = max(_MIN_BATCH_ROUNDS, n_rounds // 10)
            n_rounds += n_added
            # Boosters are updated in place, so they must stay in this process.
            add_batch = methodcaller("add_batch", n_added)
            results = parallel_map(add_batch, boosters, self.n_jobs, threads_only=True)
            for booster, logits in zip(boosters, results, strict=True):
                shifts[:, booster.fold.test] = logits - prior
            loss = min(compute_log_loss(prior + s * shifts, targets, fractions)[0] for s in _SLOPES)
            if loss + n_added * (_MIN_RELATIVE_IMPROVEMENT * loss + _MIN_IMPROVEMENT) < best_loss:
                best_loss, best_shifts = loss, shifts.copy()
                best_round, best_batches = n_rounds, len(boosters[0].batches)
        return best_batches, prior + best_shifts

    def _compute_logits(self, X: Floats) -> Floats:
        sums = self.trees_.sum_leaves(X, self.n_jobs)
        return _expand_outputs(self.initial_logits_[:, None] + self.leaf_unit_ * sums)


def _expand_outputs(logits: Floats) -> Floats:
    """Convert logits of shape (n_outputs, n_rows) to (n_rows, n_classes)."""
    return (np.vstack([np.zeros_like(logits), logits]) if len(logits) == 1 else logits).T
