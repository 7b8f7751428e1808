"""Chipclass with each class's threshold chosen by cross-validation, without refitting."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from marginkit.classifiers.chipclass.classifier import BaseChipClassifier
from marginkit.classifiers.chipclass.filter import TrainingData
from marginkit.classifiers.chipclass.scoring import compute_grid_weights, score_grid
from marginkit.core.holdout import make_cv_folds, scatter_to_input_rows, warn_no_fold_scored
from marginkit.core.splits import FewerFoldsWarning, build_split_groups
from marginkit.core.validation import check_choice, check_number, check_row_order
from marginkit.graph.grid import ThresholdGrid, average_proba, fit_grid_model, select_thresholds
from marginkit.graph.nodes import Nodes
from marginkit.graph.quality import measure_quality
from marginkit.graph.vote import convert_to_logits
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Array, Floats, Ints, Table

MAX_THRESHOLDS = 128


class _Split(NamedTuple):
    train: Nodes
    max_h: Floats
    test: Nodes
    test_indices: Ints  # into all nodes


class _FoldResult(NamedTuple):
    """The results of one fold at each grid point."""

    test_indices: Ints
    logits: Floats
    scores: Floats
    margins: Floats


class ChipClassifierCV(BaseChipClassifier):
    """`ChipClassifier` with `h` cross-validated for each class, averaged over the better values.

    One pass over a fold gives the votes of every point of the threshold grid, as refitting would.
    With more than two classes, `h_` is searched one class at a time, largest first, and the grid
    of the average has the largest class on one axis and all others, in step, on the second.

    Parameters
    ----------
    hs : int or list of float, default=16
        The values of h to try for each class, or how many: 0, 1 and others that remove evenly
        spaced numbers of the class's rows. At most 128.
    sigma : float, optional
        As in `ChipClassifier`.
    cv : int, splitter or list of splits, default=5
        A held-out row takes its duplicates and its group with it.
    scoring : str or callable, default="roc_auc"
        Any scikit-learn scorer. With more classes, "roc_auc" is the mean of one against the rest.
    average : bool, default=True
        Average the grid points' probabilities, each weighted by its score's excess over the
        median. If False, predict as ``ChipClassifier(h_)``.
    gating : {"tanh", "exp"}, default="tanh"
        As in `ChipClassifier`. "exp" is slower, because each grid point is summed separately.
    max_edges : int or None, default=30000
        If a grid has more support edges, a weighted sample of about this size votes.
    random_state : int, default=0
        Shuffles the folds, if `cv` is a number.
    n_jobs : int, default=-1

    Attributes
    ----------
    hs_ : ndarray of shape (n_classes, n_hs)
        The values tried, in the order of `classes_`.
    h_ : dict
        The best value for each label. Among equal scores, that nearest to 1.
    cv_scores_ : ndarray of shape (n_hs, n_hs), or (n_classes, n_hs) with more classes
        Mean scores over the folds. With more classes, each class's row holds the larger classes at
        their best and the smaller ones at the value nearest to 1.
    cv_margins_ : ndarray of the same shape
        The mean of `margin_` over the folds.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Each row's probabilities when it was held out, or NaN if it never was. The weights of a
        fold's average come from the other folds.
    grid_weights_ : ndarray of shape (n_hs, n_hs), or None without an average
        The weight of each grid point, in ascending order of h.
    classes_, support_edges_, margin_, quality_, thresholds_, sample_indices_
        As in `ChipClassifier`, refitted on all rows at `h_`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> model = ChipClassifierCV(hs=[0, 0.5, 1]).fit(*make_moons(200, noise=0.3, random_state=0))
    >>> model.cv_scores_.shape, sorted(model.h_)
    ((3, 3), [0, 1])
    """

    def __init__(
        self,
        hs: Any = 16,
        sigma: float | None = None,
        cv: Any = 5,
        scoring: Any = "roc_auc",
        *,
        average: bool = True,
        gating: str = "tanh",
        max_edges: int | None = 30_000,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.hs = hs
        self.sigma = sigma
        self.cv = cv
        self.scoring = scoring
        self.average = average
        self.gating = gating
        self.max_edges = max_edges
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the thresholds and refit. A weight of k acts as k duplicates."""
        check_row_order(X=X, y=y, groups=groups)
        check_choice("average", self.average, (True, False))
        check_choice("gating", self.gating, ("tanh", "exp"))
        if self.max_edges is not None:
            check_number("max_edges", self.max_edges, 1, integer=True)
        training = self._validate_nodes(X, y, sample_weight)
        nodes, node_of_row, labels, _ = training
        quality = measure_quality(nodes, self.sigma, self.n_jobs)
        self.hs_ = self._make_thresholds(nodes, quality.max_h)
        folds = self._make_folds(X, training, groups)
        splits = list(parallel_map(partial(self._make_split, nodes), folds, self.n_jobs))

        h = self.hs_[np.arange(len(self.hs_)), np.abs(self.hs_ - 1).argmin(axis=1)]
        if len(h) == 2:
            grid = ThresholdGrid(list(np.sort(self.hs_)), np.arange(2))
            summary, results, best = self._search_grid([0, 1], h, splits)
        else:
            _, first_nodes = np.unique(nodes.y_encoded, return_index=True)
            by_size = np.lexsort((first_nodes, -np.bincount(nodes.y_encoded, nodes.counts)))
            grid = ThresholdGrid(list(np.sort(self.hs_)), (np.arange(len(h)) != by_size[0]) * 1)
            summary = np.empty((2, *self.hs_.shape))
            for index in by_size:
                line, results, best = self._search_grid([index], h, splits)
                summary[:, index] = line.squeeze(-1)
            if self.average and results:
                results = self._evaluate_folds(grid, splits)
        self.cv_scores_, self.cv_margins_ = summary
        self.h_ = dict(zip(self.classes_.tolist(), h.tolist(), strict=True))
        self._fit_support_edges(training, self._fit_filter(training, self.h_, quality))

        self.grid_weights_ = self.grid_model_ = None
        if self.average and (scores := _average_scores(results)) is not None:
            self.grid_weights_ = compute_grid_weights(scores)
            self.grid_model_ = fit_grid_model(
                nodes, quality.max_h, grid, self.max_edges, self.n_jobs
            )
            del self.voting_edges_
        oof_proba = self._collect_held_out_proba(results, best, len(nodes.X))
        self.held_out_proba_ = scatter_to_input_rows(oof_proba[node_of_row], y, labels)
        return self

    def _compute_logits(self, X: Floats) -> Floats:
        if self.grid_model_ is None or self.grid_weights_ is None:
            return super()._compute_logits(X)
        return self.grid_model_.predict_average_logits(
            X, self.grid_weights_, self.gating, self.n_jobs
        )

    def _make_thresholds(self, nodes: Nodes, max_h: Floats) -> Floats:
        class_masks = [nodes.y_encoded == index for index in range(len(self.classes_))]
        if isinstance(self.hs, Integral):
            check_number("hs", self.hs, 2, MAX_THRESHOLDS, integer=True)
            select = partial(select_thresholds, n_thresholds=int(self.hs))
            return np.array([select(max_h[mask], nodes.counts[mask]) for mask in class_masks])
        if np.ndim(self.hs) != 1 or not 1 <= len(self.hs) <= MAX_THRESHOLDS:
            raise ValueError(
                f"hs must be a count or a list of 1 to {MAX_THRESHOLDS} numbers, not {self.hs!r}."
            )
        for value in self.hs:
            check_number("Each of hs", value)
        return np.tile(np.asarray(self.hs, dtype=np.float64), (len(class_masks), 1))

    def _make_folds(
        self, X: Table, training: TrainingData, groups: Any
    ) -> list[tuple[Array, Array]]:
        """Return each node's training and test weights in each usable fold."""
        nodes, node_of_row, labels, y = training
        if isinstance(self.cv, Integral):  # split the nodes, so that weights act as duplicates
            groups = None if groups is None else build_split_groups(np.asarray(X), groups)
            labels = labels._replace(
                y_encoded=nodes.y_encoded, sample_weight=nodes.counts, indices=nodes.rows
            )
            node_of_row = np.arange(len(nodes.y_encoded))

        def sum_weights(rows: Ints) -> Array:
            return np.bincount(node_of_row[rows], labels.sample_weight[rows], len(nodes.X))

        row_folds = make_cv_folds(X, y, labels, self.cv, groups, self.random_state)
        folds = [(sum_weights(train), sum_weights(test)) for train, test in row_folds]
        usable = [
            (train, test)
            for train, test in folds
            if test.any() and len(np.unique(nodes.y_encoded[train > 0])) > 1
        ]
        if len(usable) < len(folds):
            message = (
                f"Using {len(usable)} folds of {len(folds)}: the others have nothing to test, or "
                "fewer than two classes to train on when duplicates and groups are held out."
            )
            warnings.warn(message, FewerFoldsWarning, stacklevel=3)
        return usable

    def _make_split(self, nodes: Nodes, fold: tuple[Array, Array]) -> _Split:
        _, test_counts = fold
        train, test = (nodes._replace(counts=counts).take(counts > 0) for counts in fold)
        max_h = measure_quality(train, self.sigma, self.n_jobs).max_h
        return _Split(train, max_h, test, np.flatnonzero(test_counts))

    def _evaluate_folds(self, grid: ThresholdGrid, splits: list[_Split]) -> list[_FoldResult]:
        def evaluate_split(split: _Split) -> _FoldResult:
            train, max_h, test, test_indices = split
            model = fit_grid_model(train, max_h, grid, self.max_edges, self.n_jobs)
            logits = convert_to_logits(model.sum_votes(test.X, self.gating, self.n_jobs))
            scores = score_grid(self.scoring, logits, test, self.classes_)
            return _FoldResult(test_indices, logits, scores, model.margins)

        return list(parallel_map(evaluate_split, splits, self.n_jobs, "Scoring thresholds"))

    def _search_grid(
        self, class_indices: list[int], h: Floats, splits: list[_Split]
    ) -> tuple[Floats, list[_FoldResult], tuple[int, ...]]:
        """Write a grid's best thresholds into `h`.

        Return its mean scores and margins in the order of `hs_`, the folds, and the best point.
        """
        hs, axes = list(h[:, None]), np.ones(len(h), np.intp)
        ranks = [np.zeros(1, np.intp)] * 2
        for axis, class_index in enumerate(class_indices):
            hs[class_index], axes[class_index] = np.sort(self.hs_[class_index]), axis
            ranks[axis] = self.hs_[class_index].argsort().argsort()
        results = self._evaluate_folds(ThresholdGrid(hs, axes), splits)
        if (scores := _average_scores(results)) is None:
            if results:
                warn_no_fold_scored(self.scoring, stacklevel=3)
            return np.full((2, *map(len, ranks)), np.nan), [], ()
        tied = np.argwhere(scores >= np.nanmax(scores) - 1e-12)
        values = np.column_stack([hs[index][tied[:, axes[index]]] for index in class_indices])
        best = np.abs(values - 1).sum(axis=1).argmin()
        h[class_indices] = values[best]
        margins = np.mean([result.margins for result in results], axis=0)
        summary = np.array([values[np.ix_(*ranks)] for values in (scores, margins)])
        return summary, results, tuple(tied[best])

    def _collect_held_out_proba(
        self, results: list[_FoldResult], best: tuple[int, ...], n_nodes: int
    ) -> Floats:
        proba = np.full((n_nodes, len(self.classes_)), np.nan)
        for result in results:
            if self.grid_weights_ is None:
                proba[result.test_indices] = softmax(result.logits[best], axis=1)
                continue
            scores = _average_scores([other for other in results if other is not result])
            weights = self.grid_weights_ if scores is None else compute_grid_weights(scores)
            proba[result.test_indices] = average_proba(np.exp(result.logits), weights)
        return proba


def _average_scores(results: list[_FoldResult]) -> Floats | None:
    """Return each grid point's mean over the folds that have scores, or None if none has."""
    scored = [result.scores for result in results if not np.isnan(result.scores).all()]
    return np.mean(scored, axis=0) if scored else None
