"""Shared by both SVM estimators: binary subproblems, solver selection and scoring."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from marginkit.classifiers.svm.linear import LinearSolver
from marginkit.classifiers.svm.nonlinear import KernelSolver, make_kernel
from marginkit.classifiers.svm.objective import (
    LOSSES,
    Objective,
    Solution,
    compute_costs,
    make_objective,
)
from marginkit.core.labels import Labels, broadcast_per_class, validate_training_data
from marginkit.core.validation import check_choice, check_number, resolve_seed
from marginkit.runtime.types import Bools, Floats, Ints, Table

Solver = LinearSolver | KernelSolver
Fractions = tuple[float, float] | Mapping[Any, float] | None

_MAX_ABS_VALUE = 1e30


class Subproblem(NamedTuple):
    """A binary problem: one class against the rest."""

    is_positive: Bools
    is_minority: Bools
    sample_weight: Floats  # zero for the rows that `sample_shares` or a fold excludes

    def build_objective(self, balance: float, C: float, loss: str) -> Objective:
        costs = compute_costs(self.is_minority, self.sample_weight, balance, C)
        return make_objective(self.is_positive, costs, loss)

    def restrict_to(self, rows: Ints) -> Subproblem:
        """Return the subproblem with zero weight outside `rows`."""
        sample_weight = np.zeros_like(self.sample_weight)
        sample_weight[rows] = self.sample_weight[rows]
        return self._replace(sample_weight=sample_weight)

    def has_costs(self, balance: float) -> tuple[bool, bool]:
        """Return whether the majority, and whether the minority, has a positive cost."""
        majority, minority = np.bincount(self.is_minority, self.sample_weight, 2).tolist()
        return balance < 1 and majority > 0, balance > -1 and minority > 0


class SVMMixin:
    """Build the subproblems and solver from the parameters, store the solutions, and score."""

    loss: str
    kernel: str
    gamma: float | str
    degree: int
    coef0: float
    sample_shares: Fractions
    tol: float
    max_iter: int
    random_state: Any
    n_jobs: int | None

    def _prepare_fit(
        self, X: Table, y: Any, sample_weight: Any, groups: Any, *, single_fit: bool
    ) -> tuple[Any, Labels, Solver]:
        check_choice("loss", self.loss, LOSSES)
        check_choice("kernel", self.kernel, ("linear", "rbf", "poly"))
        if self.gamma != "scale":
            check_number("gamma, unless 'scale',", self.gamma, exclusive=True)
        check_number("degree", self.degree, 1, integer=True)
        check_number("coef0", self.coef0)
        check_number("tol", self.tol, exclusive=True)
        check_number("max_iter", self.max_iter, 1, integer=True)
        X, labels = validate_training_data(self, X, y, sample_weight, groups, accept_sparse=True)
        if sparse.issparse(X) and not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        values = X.data if sparse.issparse(X) else X
        if (max_abs := max(values.max(initial=0), -values.min(initial=0))) > _MAX_ABS_VALUE:
            raise ValueError(
                f"X has a value of magnitude {max_abs:g}, above the limit of {_MAX_ABS_VALUE:g}. "
                "Scale its columns."
            )
        tol, max_iter = float(self.tol), int(self.max_iter)
        if self.kernel == "linear":
            self.kernel_ = None
            return X, labels, LinearSolver(X, tol, max_iter, self.n_jobs)
        self.kernel_ = make_kernel(
            X, labels.sample_weight, self.kernel, self.gamma, self.degree, self.coef0
        )
        one_hinge = single_fit and self.loss == "hinge" and len(labels.classes) == 2
        return X, labels, KernelSolver(X, self.kernel_, tol, max_iter, self.n_jobs, one_hinge)

    def _make_subproblems(self, labels: Labels) -> list[Subproblem]:
        y, weights = labels.y_encoded, labels.sample_weight
        if len(labels.classes) == 2:
            totals = np.bincount(y, weights)
            problems = [Subproblem(y == 1, y == int(totals[1] <= totals[0]), weights)]
        else:
            problems = [Subproblem(y == k, y == k, weights) for k in range(len(labels.classes))]
        if self.sample_shares is None:
            return problems
        seed = resolve_seed(self.random_state)
        return [_sample_rows(problem, labels, self.sample_shares, seed) for problem in problems]

    def _store_solutions(self, X: Any, labels: Labels, solutions: list[Solution]) -> None:
        self._warn_unless_converged(solution.converged for solution in solutions)
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        for stale in ("coef_", "support_", "support_vectors_", "dual_coef_"):
            vars(self).pop(stale, None)
        if self.kernel_ is None:
            weights = np.array([solution.weights for solution in solutions])
            self.coef_, self.intercept_ = weights[:, :-1].copy(), weights[:, -1].copy()
        else:
            duals = np.array([solution.duals for solution in solutions])
            rows = np.flatnonzero(duals.any(axis=0))
            self.support_, self.dual_coef_ = labels.indices[rows], duals[:, rows]
            self.support_vectors_ = sparse.csr_array(X[rows]) if sparse.issparse(X) else X[rows]
            self.intercept_ = duals.sum(axis=1)

    def _compute_scores(self, X: Any) -> Floats:
        """Return ``f(x)`` for validated rows, before any threshold or calibration."""
        if self.kernel_ is None:
            return squeeze_binary(X @ self.coef_.T + self.intercept_)
        support, duals = self.support_vectors_, self.dual_coef_.T
        return squeeze_binary(self.kernel_.compute_scores(X, support, duals, self.n_jobs))

    def _warn_unless_converged(self, converged: Iterable[bool]) -> None:
        if not all(converged):
            message = (
                f"The solver did not reach `tol={self.tol}` within `max_iter={self.max_iter}`. "
                "Scale the columns, lower `C` or raise `max_iter`."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _filter_balances(self, problems: list[Subproblem], balances: list[float]) -> Floats:
        """Return the balances at which every subproblem has a row with a positive cost."""
        usable = [b for b in balances if all(any(problem.has_costs(b)) for problem in problems)]
        if not usable:
            raise ValueError(
                f"`sample_shares={self.sample_shares!r}` leaves no row with a positive cost "
                f"at `balance={balances[0]:g}`. Give both classes a fraction above 0."
            )
        return np.array(usable)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = True
        return tags


def squeeze_binary(scores: Floats) -> Floats:
    """Return shape (n_rows,) for a single binary classifier, and other scores unchanged."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _sample_rows(problem: Subproblem, labels: Labels, fractions: Any, seed: int) -> Subproblem:
    """Keep a fraction of each class. For one seed, a larger sample contains a smaller one."""
    if isinstance(fractions, Mapping):
        strata = labels.y_encoded
        fractions = broadcast_per_class(fractions, labels.classes, "sample_shares")
    elif np.shape(fractions) == (2,):
        strata = problem.is_minority.astype(np.intp)
    else:
        raise ValueError(
            f"`sample_shares` must be (majority, minority) or a dict by label, not {fractions!r}."
        )
    order, samples = np.random.default_rng(seed).permutation(len(strata)), []
    for stratum, fraction in enumerate(fractions):
        check_number("Each of sample_shares", fraction, 0, 1)
        rows = order[strata[order] == stratum]
        samples.append(rows[: max(round(fraction * len(rows)), int(fraction > 0))])
    return problem.restrict_to(np.concatenate(samples))
