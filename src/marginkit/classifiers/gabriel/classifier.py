"""The GabrielClassifier estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, column_or_1d
lazy from scipy.special import logsumexp, softmax

from marginkit.classifiers.gabriel.ensemble import fit_ensemble
from marginkit.classifiers.gabriel.explanation import (
    ExampleRows,
    Explanation,
    compute_ablation_scores,
    find_nearest_examples,
)
from marginkit.core.base import LogitClassifier
from marginkit.core.calibration import fit_calibration
from marginkit.core.holdout import resolve_groups, scatter_to_input_rows
from marginkit.core.labels import ClassWeight, broadcast_per_class, validate_training_data
from marginkit.core.splits import build_split_groups
from marginkit.core.validation import check_number
from marginkit.runtime.parallel import limit_blas_threads, make_row_blocks, parallel_map
from marginkit.runtime.types import Floats, Ints, Table
lazy from marginkit.graph.nodes import Nodes, merge_duplicates

_BLOCK_ROWS = 1024
_MAX_BLOCK_SCORES = 2**21
_MAX_BLOCK_DISTANCES = 2**19
_DEFAULT_H = 0.6


class GabrielClassifier(LogitClassifier):
    """An accurate classifier for noisy tables, with calibrated probabilities and nothing to tune.

    It learns a scale for each column, selects rows by the filtered Gabriel graph, and averages two
    RBF networks centered near them. A center is a mean of three rows, so a saved model holds none.
    Columns need no scaling, and one with two values is treated as an indicator. Above 4,000
    distinct rows the graph is built on a sample, and time and memory grow linearly.

    Parameters
    ----------
    h : float or dict, default=0.6
        The filter's factor for all classes, or ``{label: factor}``. A row that the filter removes
        is still fitted, but cannot seed a center.
    class_weight : dict or "balanced", optional
        Multiplies each class's odds.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_importances_ : ndarray of shape (n_features,)
        Each column's normalized weight in the learned distance.
    centers_ : ndarray of shape (n_centers,)
        The indices of the training rows that seed the RBF centers. Not saved.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Each row's probabilities with its duplicates and group held out; NaN if its weight is zero.
        The centers and penalties stay fixed, so these are slightly optimistic: not a test score.
        Not saved.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GabrielClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.explain(X[:1]).contributions.shape
    (1, 13)
    """

    def __init__(
        self, h: Any = _DEFAULT_H, *, class_weight: ClassWeight = None, n_jobs: int | None = -1
    ) -> None:
        self.h = h
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit. `sample_weight` holds frequency weights; rows of a group are held out together."""
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        h = broadcast_per_class(self.h, labels.classes, "h", _DEFAULT_H)
        nodes, node_of_row = merge_duplicates(X, labels.y_encoded, labels.sample_weight)
        # Number the classes by first appearance, so that renaming them leaves results identical.
        y_encoded, appearance_order = pd.factorize(nodes.y_encoded)
        nodes, group_ids = nodes._replace(y_encoded=y_encoded), None
        is_frequency_table = _is_frequency_table(nodes)
        if groups is not None or not is_frequency_table:
            groups = resolve_groups(X, y, labels, groups)
        if groups is None and is_frequency_table:
            nodes, group_ids = _split_counts_in_half(nodes)
        elif groups is not None:
            group_ids = build_split_groups(X, groups)[nodes.rows]
            if group_ids.max() == 0:
                raise ValueError(
                    "groups and duplicate rows link all rows into 1 group, but holding out needs "
                    "at least 2. Omit groups, or add columns that distinguish the duplicates."
                )

        with limit_blas_threads():
            training = fit_ensemble(
                nodes, group_ids, h[appearance_order], self.n_jobs, is_frequency_table
            )
            weights = nodes.counts / (np.median(nodes.counts) if group_ids is None else 1)
            calibration = fit_calibration(training.held_out_scores, nodes.y_encoded, weights)
        self.ensemble_, self.class_order_ = training.ensemble, np.argsort(appearance_order)
        self.calibration_ = calibration.apply_class_weights(labels.class_weights[appearance_order])
        self.centers_ = np.unique(labels.indices[nodes.rows[training.seed_indices]])
        rows = np.unique(nodes.rows[training.sample_indices])
        self.examples_ = ExampleRows(
            self.ensemble_.scale_features(X[rows]), labels.y_encoded[rows], labels.indices[rows]
        )
        self.__dict__.pop("neighbor_indices_", None)  # of a format-1 model
        self.feature_importances_ = training.importances / (training.importances.sum() or 1)
        logits = self._calibrate_scores(training.held_out_scores[node_of_row])
        self.held_out_proba_ = scatter_to_input_rows(softmax(logits, axis=1), y, labels)
        return self

    def explain(
        self,
        X: Table,
        n_rows: int = 3,
        labels: Any = None,
        examples: tuple[Table, Any] | None = None,
    ) -> Explanation:
        """Return the columns, and `n_rows` similar rows, for and against each prediction.

        `labels` gives the label to explain for each row; by default, the most probable.
        `examples` is a pair ``(X, y)`` of rows to cite. By default they are the training rows,
        which a loaded model does not have: it then cites none.
        """
        check_number("n_rows", n_rows, integer=True)
        X = self._validate_predict_input(X)
        class_indices = self._encode_labels_to_explain(X, labels)
        rows_for, rows_against = self._find_examples(X, class_indices, n_rows, examples)
        scorer, reference = self.ensemble_.make_scorer(), self.ensemble_.scaler.reference_values

        def explain_block(block: slice) -> Floats:
            logits = self._calibrate_scores(compute_ablation_scores(scorer, X[block], reference))
            is_explained = np.arange(len(self.classes_)) == class_indices[block, None, None]
            other_logits = np.where(is_explained, -np.inf, logits)
            log_odds = (logits * is_explained).sum(axis=2) - logsumexp(other_logits, axis=2)
            return np.asarray(log_odds[:, -1:] - log_odds[:, :-1])

        block_rows = min(_BLOCK_ROWS, _MAX_BLOCK_SCORES // (X.shape[1] * len(self.classes_)))
        blocks = make_row_blocks(len(X), block_rows)
        contributions = np.vstack([*parallel_map(explain_block, blocks, self.n_jobs, "Explaining")])
        return Explanation(self.classes_[class_indices], contributions, rows_for, rows_against)

    def find_examples(
        self,
        X: Table,
        n_rows: int = 3,
        labels: Any = None,
        examples: tuple[Table, Any] | None = None,
    ) -> Ints:
        """Return only the `rows_for` and `rows_against` of `explain`, stacked."""
        check_number("n_rows", n_rows, integer=True)
        X = self._validate_predict_input(X)
        return self._find_examples(X, self._encode_labels_to_explain(X, labels), n_rows, examples)

    def scale_features(self, X: Table) -> Floats:
        """Return the rows in the learned feature space, where near rows are similar."""
        return self.ensemble_.scale_features(self._validate_predict_input(X))

    def _find_examples(
        self, X: Floats, class_indices: Ints, n_rows: int, examples: tuple[Table, Any] | None
    ) -> Ints:
        queries, vote = self.ensemble_.scale_features(X), self.ensemble_.neighbors
        no_rows = np.empty(0, dtype=np.intp)
        pool = getattr(self, "examples_", ExampleRows(queries[:0], no_rows, no_rows))
        if examples is not None:
            pool = self._encode_examples(*examples)
        elif vote is not None and hasattr(self, "neighbor_indices_"):  # format 1 stores ranks
            queries = self.ensemble_.scaler.transform_ranks(X) * vote.scales
            rows, first = np.unique(self.neighbor_indices_, return_index=True)
            classes = vote.class_weights[first][:, self.class_order_].argmax(axis=1)
            pool = ExampleRows(vote.centers[first], classes, rows)
        nearest = parallel_map(
            lambda block: find_nearest_examples(pool, queries[block], class_indices[block], n_rows),
            make_row_blocks(len(X), _MAX_BLOCK_DISTANCES // (len(pool.features) + 1)),
            self.n_jobs,
        )
        return np.concatenate(list(nearest), axis=1)

    def _encode_examples(self, X: Table, y: Any) -> ExampleRows:
        """Leave out the rows whose label is not one of `classes_`."""
        check_consistent_length(X, y)
        class_indices = pd.Index(self.classes_).get_indexer(column_or_1d(y))
        if not len(rows := np.flatnonzero(class_indices >= 0)):
            raise ValueError(
                f"No row of `examples` has one of the labels {self.classes_.tolist()}. Pass rows "
                "that are labeled like the training rows."
            )
        return ExampleRows(self.scale_features(X)[rows], class_indices[rows], rows)

    def _compute_logits(self, X: Floats) -> Floats:
        blocks = [X[rows] for rows in make_row_blocks(len(X), _BLOCK_ROWS)]
        scores = parallel_map(self.ensemble_.make_scorer(), blocks, self.n_jobs, "Predicting")
        return self._calibrate_scores(np.concatenate(list(scores)))

    def _calibrate_scores(self, scores: Floats) -> Floats:
        return self.calibration_.compute_logits(scores)[..., self.class_order_]


def _is_frequency_table(nodes: Nodes) -> bool:
    """Return whether the table consists of a few distinct rows, each with a high count.

    New rows will be among these, so holding out all duplicates of a row would test a case that
    never occurs. Repeated continuous measurements with consistent labels do not qualify.
    """
    n_points = nodes.points[-1] + 1
    if n_points > 48 or nodes.counts.sum() < 10 * n_points:
        return bool(n_points == 1)
    n_values = 1 + np.count_nonzero(np.diff(np.sort(nodes.X.T)), axis=1)
    return bool(n_values.max() <= 12 or np.mean(np.bincount(nodes.points) > 1) >= 0.25)


def _split_counts_in_half(nodes: Nodes) -> tuple[Nodes, Ints]:
    """Split each node's count in two, and return the nodes with a group id for each half."""
    doubled = nodes.take(np.tile(np.arange(len(nodes.y_encoded)), 2))
    return doubled._replace(counts=doubled.counts / 2), np.repeat([0, 1], len(nodes.y_encoded))
