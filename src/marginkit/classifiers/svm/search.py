"""Grid search over the balance factor and C, with calibration on the out-of-fold scores."""

from collections.abc import Sequence
from math import ceil
from typing import Any, Self

import numpy as np

from marginkit.classifiers.svm.base import Fractions, Solver, Subproblem, SVMMixin, squeeze_binary
from marginkit.classifiers.svm.objective import Solution
from marginkit.core.base import LogitClassifier
from marginkit.core.calibration import fit_calibration
from marginkit.core.holdout import average_held_out_proba, make_cv_folds, warn_no_fold_scored
from marginkit.core.splits import Fold
from marginkit.core.validation import check_choice, check_number, resolve_seed
from marginkit.metrics.ranking import compute_auc, compute_average_precision
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import WIDTH_F64
from marginkit.runtime.types import Bools, Floats, Table

_METRICS = {"roc_auc": compute_auc, "average_precision": compute_average_precision}
_DEFAULT_C = 100.0
_MAX_BATCH_ROWS = 2**22  # summed over the objectives that are solved together, to bound memory
_MIN_GAIN_Z_SCORE = 2.0  # in standard errors over the folds
_OUTLIER_SCORE = 30.0


class RebalancedSVCCV(SVMMixin, LogitClassifier):
    """`RebalancedSVC` with the balance factor and C chosen by cross-validation.

    The fits on the grid are batched or warm-started. The best parameters are refitted on all rows
    and calibrated on their out-of-fold scores, so `predict` returns the most probable class.

    Parameters
    ----------
    balances : sequence of float, default=(-1, -0.9, -0.5, 0, 0.5, 0.9, 1)
    Cs : sequence of float, default=(1, 10, 100, 1000, 10000)
        Every pair is tried. The balance nearest 0 is kept unless another gains two standard
        errors over the folds. A tie goes to the C nearest 100.
    loss, kernel, gamma, degree, coef0, sample_shares, tol, max_iter, random_state, n_jobs
        As in `RebalancedSVC`.
    cv : int, splitter or list of splits, default=5
        Duplicate rows, and rows of one group, are held out together.
    scoring : {"roc_auc", "average_precision"}, default="roc_auc"
        Of the minority; with more classes, the mean over them.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    balance_, C_ : float
    balances_, Cs_ : ndarray
        The grid, sorted.
    cv_scores_ : ndarray of shape (n_balances, n_Cs)
        Mean held-out scores; NaN if the classes were too small to hold rows out.
    best_score_ : float
        The score of the selected parameters, which selection makes optimistic.
    coef_, intercept_, support_, support_vectors_, dual_coef_, n_iter_
        Of the refitted objective, before calibration.
    calibration_ : Calibration
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Out-of-fold probabilities at the selected parameters; NaN for rows that no fold tests.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from marginkit import RebalancedSVCCV
    >>> X, y = make_classification(300, weights=[0.9], class_sep=2, random_state=0)
    >>> model = RebalancedSVCCV(balances=[0, 0.9], Cs=[1, 10, 100]).fit(X, y)
    >>> model.cv_scores_.shape, model.predict_proba(X).shape
    ((2, 3), (300, 2))
    """

    def __init__(
        self,
        balances: Sequence[float] = (-1, -0.9, -0.5, 0, 0.5, 0.9, 1),
        Cs: Sequence[float] = (1, 10, 100, 1000, 10000),
        loss: str = "squared_hinge",
        kernel: str = "linear",
        *,
        cv: Any = 5,
        scoring: str = "roc_auc",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        sample_shares: Fractions = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.balances = balances
        self.Cs = Cs
        self.loss = loss
        self.kernel = kernel
        self.cv = cv
        self.scoring = scoring
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.sample_shares = sample_shares
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, refit and calibrate on dense or sparse rows. The folds keep `groups` intact."""
        check_choice("scoring", self.scoring, _METRICS)
        self.balances_ = _validate_grid("balances", self.balances, -1, 1)
        self.Cs_ = _validate_grid("Cs", self.Cs, exclusive=True)
        X_valid, labels, solver = self._prepare_fit(X, y, sample_weight, groups, single_fit=False)
        seed = resolve_seed(self.random_state)
        problems = self._make_subproblems(labels)
        self.balances_ = self._filter_balances(problems, self.balances_.tolist())
        folds = make_cv_folds(X, y, labels, self.cv, groups, seed)

        oof_scores = self._predict_grid(solver, problems, folds)
        fold_scores = self._score_grid(oof_scores, problems, folds, labels.sample_weight)
        if folds and not len(fold_scores):
            warn_no_fold_scored(self.scoring, stacklevel=2)
        unscored = np.full(fold_scores.shape[1:], np.nan)
        self.cv_scores_ = fold_scores.mean(axis=0) if len(fold_scores) else unscored
        best = balance_index, C_index = self._select_best(fold_scores)
        self.balance_, self.C_ = float(self.balances_[balance_index]), float(self.Cs_[C_index])
        self.best_score_ = float(self.cv_scores_[best])
        objectives = [p.build_objective(self.balance_, self.C_, self.loss) for p in problems]
        solutions = solver.solve_all(objectives)
        self._store_solutions(X_valid, labels, solutions)

        # A class that no fold tests, such as one with a single row, is calibrated in-sample.
        tested = np.concatenate([np.empty(0, np.intp), *(fold.test for fold in folds)])
        untested = np.flatnonzero(~np.isin(labels.y_encoded, labels.y_encoded[tested]))
        in_sample = np.column_stack([solution.scores[untested] for solution in solutions])
        scores = squeeze_binary(np.concatenate([*(grid[best] for grid in oof_scores), in_sample]))
        rows = np.r_[tested, untested]
        # One outlier would flatten every probability, so it counts as lying on the margin.
        clipped = np.where(np.abs(scores) > _OUTLIER_SCORE, np.sign(scores), scores)
        self.calibration_ = fit_calibration(
            clipped, labels.y_encoded[rows], labels.sample_weight[rows]
        )
        logits, n_rows = self.calibration_.compute_logits(scores[: len(tested)]), len(np.asarray(y))
        self.held_out_proba_ = average_held_out_proba(logits, labels.indices[tested], n_rows)
        return self

    def _compute_logits(self, X: Any) -> Floats:
        return self.calibration_.compute_logits(self._compute_scores(X))

    def _predict_grid(
        self, solver: Solver, problems: list[Subproblem], folds: list[Fold]
    ) -> list[Floats]:
        """Return each fold's test scores, of shape (n_balances, n_Cs, n_test, n_subproblems)."""
        grid_shape = len(self.balances_), len(self.Cs_)
        fold_problems = [[p.restrict_to(fold.train) for p in problems] for fold in folds]
        scores: list[Floats] = [np.empty((*grid_shape, len(f.test), len(problems))) for f in folds]
        # One regularization path over `Cs_` for each balance b, fold f and subproblem p.
        paths = list(np.ndindex(len(self.balances_), len(folds), len(problems)))

        def solve_paths(batch: slice) -> tuple[list[tuple[Floats, ...]], bool]:
            solutions, path_scores, converged = list[Solution](), [], True
            for C in self.Cs_.tolist():
                objectives = [
                    fold_problems[f][p].build_objective(float(self.balances_[b]), C, self.loss)
                    for b, f, p in paths[batch]
                ]
                solutions = solver.solve_all(objectives, warm_starts=solutions)
                converged &= all(solution.converged for solution in solutions)
                pairs = zip(paths[batch], solutions, strict=True)
                path_scores.append([fit.scores[folds[f].test] for (_, f, _), fit in pairs])
            return list(zip(*path_scores, strict=True)), converged

        max_batch_size = min(WIDTH_F64, 1 + _MAX_BATCH_ROWS // solver.X.shape[0])
        n_batches = max(ceil(len(paths) / max_batch_size), 2)
        batches = make_row_blocks(len(paths), ceil(len(paths) / n_batches))
        results = list(parallel_map(solve_paths, batches, solver.n_jobs, "Searching balance and C"))
        self._warn_unless_converged(converged for _, converged in results)
        by_path = (path_scores for by_batch, _ in results for path_scores in by_batch)
        for (b, f, p), path_scores in zip(paths, by_path, strict=True):
            scores[f][b, :, :, p] = path_scores
        return scores

    def _score_grid(
        self, scores: list[Floats], problems: list[Subproblem], folds: list[Fold], weights: Floats
    ) -> Floats:
        """Return the metric, of shape (n_scored_folds, n_balances, n_Cs), averaged over classes."""
        grid_shape, fold_scores = (len(self.balances_), len(self.Cs_)), []
        compute_metric = _METRICS[self.scoring]
        for fold, grid in zip(folds, scores, strict=True):
            class_scores = []
            for p, (is_positive, is_minority, _) in enumerate(problems):
                y_test, sign = is_minority[fold.test], 1 if is_positive[0] == is_minority[0] else -1
                if y_test.any() and not y_test.all():  # a fold may lack a class
                    rankings = sign * grid[..., p].reshape(-1, len(y_test))
                    class_scores.append(compute_metric(rankings, y_test, weights[fold.test]))
            if class_scores:
                fold_scores.append(np.mean(class_scores, axis=0))
        return np.reshape(fold_scores, (-1, *grid_shape))

    def _select_best(self, fold_scores: Floats) -> tuple[int, int]:
        """Return the best grid index at the balance nearest 0, or a significantly better one."""
        means, imbalance = np.nan_to_num(self.cv_scores_), np.abs(self.balances_)[:, None]
        tie_breaker = imbalance + 1e-6 * np.abs(np.log(self.Cs_ / _DEFAULT_C))

        def find_best(is_allowed: Bools) -> tuple[int, int]:
            is_tied = is_allowed & (means >= np.where(is_allowed, means, 0).max() - 1e-12)
            return divmod(int(np.where(is_tied, tie_breaker, np.inf).argmin()), len(self.Cs_))

        is_baseline = imbalance == imbalance.min()
        baseline = find_best(is_baseline)
        gains = fold_scores - fold_scores[:, *baseline, None, None]
        std_errors = gains.std(axis=0, ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return find_best(is_baseline | (means - means[baseline] > _MIN_GAIN_Z_SCORE * std_errors))


def _validate_grid(name: str, values: Any, *limits: float, exclusive: bool = False) -> Floats:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"`{name}` must be a non-empty list of the values to try, not {values!r}.")
    for value in values:
        check_number(f"Each of {name}", value, *limits, exclusive=exclusive)
    return np.unique(np.asarray(values, dtype=np.float64))
