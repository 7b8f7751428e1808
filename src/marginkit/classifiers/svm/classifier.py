"""The support vector machine at one balance factor."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data

from marginkit.classifiers.svm.base import Fractions, Solver, Subproblem, SVMMixin, squeeze_binary
from marginkit.classifiers.svm.objective import Solution
from marginkit.core.calibration import fit_calibration
from marginkit.core.duplicates import get_duplicate_ids
from marginkit.core.holdout import make_internal_folds, resolve_groups
from marginkit.core.labels import Labels
from marginkit.core.splits import Fold, build_split_groups
from marginkit.core.validation import check_number, resolve_seed
from marginkit.runtime.types import Array, Floats, Table

_N_THRESHOLD_FOLDS = 3
_THRESHOLD_TOLERANCE = 0.05  # of balanced accuracy
_MIN_ROWS_PER_COLUMN = 2  # of the minority, for its training scores to be representative
_MAX_FLIP_RATE = 0.25


class RebalancedSVC(SVMMixin, ClassifierMixin, BaseEstimator):
    """A support vector machine whose cost is divided between the classes by a balance factor.

    It minimizes ``|w|^2 + b^2 + sum(C_i * loss(1 - y_i * f(x_i)))``, where the minority's `C_i`
    add up to ``(1 + balance) * C / 2`` and the majority's to ``(1 - balance) * C / 2``. With more
    than two classes, each in turn is the minority against the rest.

    Parameters
    ----------
    balance : float, default=0.0
        From -1, learning from the majority alone, to 1, from the minority alone. At 0 the two
        weigh the same, whatever their sizes.
    C : float, default=100.0
        The total cost of all rows, not the cost per row as in `LinearSVC`.
    loss : {"squared_hinge", "hinge", "squared"}, default="squared_hinge"
    kernel : {"linear", "rbf", "poly"}, default="linear"
    gamma : float or "scale", default="scale"
    degree : int, default=3
    coef0 : float, default=1.0
        The kernel parameters, as in `SVC`.
    sample_shares : (float, float) or dict, default=None
        The fractions of the majority's and of the minority's rows to train on, or
        ``{label: fraction}``. ``(0, 1)`` learns from the minority alone.
    tol : float, default=1e-4
        The relative tolerance on the objective.
    max_iter : int, default=1000
        The maximum number of Newton steps. Reaching it gives a `ConvergenceWarning`.
    random_state : int, RandomState or None, default=0
        Seeds the sample and the folds.
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classifiers, n_features)
        `w`, for the linear kernel. Two classes have one classifier, positive for ``classes_[1]``.
    intercept_ : ndarray of shape (n_classifiers,)
    threshold_ : ndarray of shape (n_classifiers,)
        Subtracted from ``f(x)`` by `decision_function`. Zero, unless `balance` or a small minority
        makes zero a poor threshold; then it is estimated from out-of-fold scores.
    support_, support_vectors_, dual_coef_
        With a kernel: the indices of the support vectors, their values, and their coefficients, of
        shape (n_classifiers, n_support).
    n_iter_ : int

    Examples
    --------
    >>> from marginkit import RebalancedSVC
    >>> X = [[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]]
    >>> y = ["common"] * 4 + ["rare"] * 2
    >>> RebalancedSVC(balance=1).fit(X, y).predict([[1, 0, 0], [0, 0, 2]]).tolist()
    ['common', 'rare']
    """

    def __init__(
        self,
        balance: float = 0.0,
        C: float = 100.0,
        loss: str = "squared_hinge",
        kernel: str = "linear",
        *,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        sample_shares: Fractions = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.balance = balance
        self.C = C
        self.loss = loss
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.sample_shares = sample_shares
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit dense or sparse rows. The folds that estimate `threshold_` keep `groups` intact."""
        check_number("balance", self.balance, -1, 1)
        check_number("C", self.C, exclusive=True)
        X, labels, solver = self._prepare_fit(X, y, sample_weight, groups, single_fit=True)
        problems = self._make_subproblems(labels)
        self._filter_balances(problems, [self.balance])  # raises if it is unusable
        solutions = self._solve_problems(solver, problems, [])
        self._store_solutions(X, labels, solutions)
        self.threshold_: Floats = np.zeros(len(problems))
        if any(
            not self._accepts_zero_threshold(*pair) or self._may_overfit_minority(X, *pair)
            for pair in zip(problems, solutions, strict=True)
        ):
            groups = resolve_groups(X, y, labels, groups)
            scores = np.column_stack([solution.scores for solution in solutions])
            group_ids, seed = build_split_groups(X, groups), resolve_seed(self.random_state)
            for fold in make_internal_folds(group_ids, labels.y_encoded, _N_THRESHOLD_FOLDS, seed):
                scores[fold.test] = self._score_fold(solver, problems, solutions, fold)
            self.threshold_ = _fit_balanced_threshold(squeeze_binary(scores), labels)
        return self

    def decision_function(self, X: Table) -> Floats:
        """Return ``f(x) - threshold_``, of shape (n_rows,) or (n_rows, n_classes)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, accept_sparse="csr")
        return np.asarray(self._compute_scores(X) - self.threshold_)

    def predict(self, X: Table) -> Array:
        """Return the class with the highest `decision_function`."""
        scores = self.decision_function(X)
        best = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _solve_problems(
        self, solver: Solver, problems: list[Subproblem], warm_starts: list[Solution]
    ) -> list[Solution]:
        objectives = [p.build_objective(self.balance, self.C, self.loss) for p in problems]
        return solver.solve_all(objectives, warm_starts)

    def _accepts_zero_threshold(self, problem: Subproblem, solution: Solution) -> bool:
        """Return whether zero is close to the best threshold in balanced training accuracy."""
        if not all(problem.has_costs(self.balance)):
            return False
        if self.balance == 0:
            return True
        is_positive, _, weights = problem
        negative_total, positive_total = np.bincount(is_positive, weights)
        gains = weights * np.where(is_positive, 0.5 / positive_total, -0.5 / negative_total)
        best_gain = np.cumsum(gains[np.argsort(-solution.scores)]).max()
        return bool(gains @ (solution.scores > 0) >= best_gain - _THRESHOLD_TOLERANCE)

    def _may_overfit_minority(self, X: Any, problem: Subproblem, solution: Solution) -> bool:
        """Return whether new minority rows may score far lower than the training rows do."""
        majority_total, minority_total = np.bincount(problem.is_minority, problem.sample_weight, 2)
        if 2 * minority_total > majority_total:  # both classes overfit alike
            return False
        rows = np.flatnonzero(problem.is_minority & (problem.sample_weight > 0))
        X_minority, signs = X[rows], np.where(problem.is_positive[rows], 1, -1)
        ids = get_duplicate_ids(X_minority)
        is_wide = bool(ids.max() + 1 < _MIN_ROWS_PER_COLUMN * X.shape[1])
        if not is_wide or self.kernel_ is not None:
            return is_wide
        # Removing a row's own term from its score bounds its leave-one-out score from below.
        duals = np.bincount(ids, solution.duals[rows])[ids]
        margins = signs * solution.scores[rows]
        diagonal_terms = signs * duals * (row_norms(X_minority, squared=True) + 1)
        may_flip = (margins > 0) & (margins <= diagonal_terms)
        return bool(np.average(may_flip, weights=problem.sample_weight[rows]) > _MAX_FLIP_RATE)

    def _score_fold(
        self, solver: Solver, problems: list[Subproblem], solutions: list[Solution], fold: Fold
    ) -> Floats:
        """Refit on `fold.train`, and return the scores of `fold.test` aligned with `solutions`."""
        fold_problems, columns = [], []
        for problem in problems:
            subset = problem.restrict_to(fold.train)  # may lose every sampled row of a class
            is_complete = subset.has_costs(self.balance) == problem.has_costs(self.balance)
            fold_problems.append(subset if is_complete else problem)
        refits = self._solve_problems(solver, fold_problems, solutions)
        for problem, refit, solution in zip(problems, refits, solutions, strict=True):
            # Fewer rows shift the intercept. Estimate the shift on the class with the lower cost.
            majority_has_cost, minority_has_cost = problem.has_costs(self.balance)
            favors_minority = minority_has_cost and (self.balance >= 0 or not majority_has_cost)
            shifts = (solution.scores - refit.scores)[problem.is_minority != favors_minority]
            columns.append(refit.scores[fold.test] + np.median(shifts))
        return np.column_stack(columns)


def _fit_balanced_threshold(scores: Floats, labels: Labels) -> Floats:
    """Return thresholds that make the top score the most probable class under equal priors."""
    totals = np.bincount(labels.y_encoded, labels.sample_weight)
    weights = labels.sample_weight * (totals.max() / totals)[labels.y_encoded]
    slope, offsets = fit_calibration(scores, labels.y_encoded, weights)
    return np.asarray(-(np.diff(offsets) if scores.ndim == 1 else offsets - offsets.mean()) / slope)
