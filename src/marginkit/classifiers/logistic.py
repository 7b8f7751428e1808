"""Logistic regression that chooses its penalty by approximate leave-one-out.

Two classes have one column of scores, the log-odds. More have a column each. One Hessian per
column and penalty serves twice: it gives the held-out scores, and it preconditions the next fit.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import blas, eigh, lapack
lazy from scipy.optimize import minimize

from marginkit.core.base import LogitClassifier, logits_to_proba
from marginkit.core.calibration import expand_binary_scores
from marginkit.core.holdout import resolve_groups, scatter_to_input_rows
from marginkit.core.labels import ClassWeight, validate_training_data
from marginkit.core.scaling import compute_column_moments
from marginkit.core.softmax import compute_log_loss
from marginkit.core.splits import build_split_groups
from marginkit.core.validation import check_number
from marginkit.runtime.jit import as_c_contiguous, fast_kernel
from marginkit.runtime.memory import require_memory
from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.types import Floats, Ints, Table

_PENALTY_RATIO = 4.0  # between consecutive candidates
_MAX_STEPS = 7
_MIN_IMPROVEMENT = 3e-4  # in log loss per row, for the search to continue
_INTERCEPT_PENALTY = 1e-2  # in the Hessians only, to keep them invertible


class LogisticClassifier(LogitClassifier):
    """Multinomial logistic regression with a ridge penalty that needs no tuning.

    The penalty applies to standardized columns; a binary column is scaled to a range of one.
    One Newton step from the fit estimates each row's score had it been left out, with its
    duplicates and its group. The penalty with the lowest log loss on those scores is selected.

    Parameters
    ----------
    C : float, default=None
        The inverse of the penalty, as in scikit-learn. By default it is chosen.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for more than two classes
        In the units of `X`.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    C_ : float
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Approximate leave-one-out probabilities; NaN for a row of weight zero.
    feature_importances_ : ndarray of shape (n_features,)
        The standard deviation of each column's contribution to the scores, normalized to sum to 1.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LogisticClassifier().fit(X, y)
    >>> bool((model.held_out_proba_.argmax(axis=1) == y).mean() > 0.95)
    True
    """

    def __init__(self, C: float | None = None, *, class_weight: ClassWeight = None) -> None:
        self.C = C
        self.class_weight = class_weight

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. Rows that share a value of `groups` are held out together."""
        if self.C is not None:
            check_number("C", self.C, exclusive=True)
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        n_classes, mean_weight = len(self.classes_), float(labels.weights.mean())
        weights = labels.weights / mean_weight  # the solver's tolerances are absolute
        require_memory(
            8 * (4 * X.size + (3 * n_classes + 2) * min(X.shape) ** 2),
            f"Logistic regression on {X.shape[0]:,} rows and {X.shape[1]:,} columns",
            "Use fewer columns, or RebalancedSVC.",
        )
        group_ids = build_split_groups(X, resolve_groups(X, y, labels, groups))
        targets = np.arange(int(n_classes == 2), n_classes)[:, None] == labels.y_encoded
        with limit_blas_threads():
            scaled, means, scales = _standardize_columns(X, weights)
            design, basis = _build_design_matrix(scaled)
            problem = _Problem(design, targets.astype(float), weights, _bucket_groups(group_ids))
            fit = _fit_ridge(problem, 1 / self.C / mean_weight) if self.C else _tune_ridge(problem)
            coef = fit.coef[:, 1:] if basis is None else fit.coef[:, 1:] @ basis
        self.coef_ = coef / scales
        self.intercept_ = fit.coef[:, 0] - self.coef_ @ means
        self.C_ = 1 / (fit.penalty * mean_weight)
        loo_logits = expand_binary_scores(fit.loo_scores[0]) if n_classes == 2 else fit.loo_scores.T
        self.held_out_proba_ = scatter_to_input_rows(logits_to_proba(loo_logits), y, labels)
        sums_of_squares = np.einsum("i,ij,ij->j", weights, scaled, scaled)
        importances = np.sqrt((coef**2).sum(axis=0) * sums_of_squares)
        self.feature_importances_ = importances / (importances.sum() or 1)
        return self

    def _compute_logits(self, X: Floats) -> Floats:
        logits = np.zeros((len(self.classes_), len(X)))  # with two classes, the first stays zero
        coef, intercept = as_c_contiguous(self.coef_), as_c_contiguous(self.intercept_)
        _fill_scores(X, coef, intercept, out=logits[-len(coef) :])
        return logits.T


@fast_kernel
def _fill_scores(X: Floats, coef: Floats, intercept: Floats, out: Floats) -> None:
    """Unlike BLAS, round a row's scores in the same way in any batch."""
    for i in range(len(X)):
        for k in range(len(coef)):
            total = 0.0
            for j in range(X.shape[1]):
                total += X[i, j] * coef[k, j]
            out[k, i] = total + intercept[k]


class _Problem(NamedTuple):
    design: Floats  # (n_rows, n_terms); the first term is the intercept's
    targets: Floats  # (n_scores, n_rows), 0 or 1
    weights: Floats
    group_buckets: list[Ints]


class _Fit(NamedTuple):
    penalty: float
    coef: Floats  # (n_scores, n_terms)
    hessians: Floats  # (n_scores, n_terms, n_terms), without the penalty
    loo_scores: Floats  # (n_scores, n_rows), approximate leave-one-out
    loo_loss: float  # per row


def _standardize_columns(X: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardized columns, their means and their scales."""
    minima, ranges, means, variances, scaled = compute_column_moments(X, weights)
    is_binary = variances >= means * (1 - means) * (1 - 1e-9)  # the maximum variance on [0, 1]
    deviations = np.where(is_binary, 1.0, np.sqrt(variances))
    scaled /= deviations
    return scaled, minima + means * ranges, ranges * deviations


def _build_design_matrix(scaled: Floats) -> tuple[Floats, Floats | None]:
    """Add the intercept's term. Project a wide table onto its row space, and return that basis."""
    basis = None
    if scaled.shape[1] > len(scaled):
        eigenvalues, vectors = eigh(scaled @ scaled.T, driver="evd")
        is_nonzero = eigenvalues > 1e-10 * eigenvalues[-1]
        singular_values, vectors = np.sqrt(eigenvalues[is_nonzero]), vectors[:, is_nonzero]
        scaled, basis = vectors * singular_values, (vectors / singular_values).T @ scaled
    return np.column_stack([np.ones(len(scaled)), scaled]), basis


def _bucket_groups(group_ids: Ints) -> list[Ints]:
    """Return, for each group size above one, its groups' rows, of shape (n_groups, size)."""
    sizes = np.bincount(group_ids)[group_ids]
    rows = np.flatnonzero(sizes > 1)
    rows = rows[np.argsort(group_ids[rows], kind="stable")]
    return [rows[sizes[rows] == size].reshape(-1, size) for size in np.unique(sizes[rows])]


def _tune_ridge(problem: _Problem) -> _Fit:
    """Decrease a moderate penalty, or else increase it, while the leave-one-out loss falls."""
    first = best = _fit_ridge(problem, _PENALTY_RATIO)
    for factor in (1 / _PENALTY_RATIO, _PENALTY_RATIO):
        for _ in range(_MAX_STEPS):
            trial = _fit_ridge(problem, best.penalty * factor, warm_start=best)
            improvement = best.loo_loss - trial.loo_loss
            best = trial if improvement > 0 else best
            if improvement < _MIN_IMPROVEMENT:
                break
        if best is not first or improvement > -_MIN_IMPROVEMENT:
            break
    return best


def _fit_ridge(problem: _Problem, penalty: float, warm_start: _Fit | None = None) -> _Fit:
    """Minimize the penalized loss by L-BFGS, preconditioned with the previous fit's Hessians."""
    design, targets, weights, _ = problem
    n_scores, n_terms = len(targets), design.shape[1]
    ridge = np.r_[0, np.full(n_terms - 1, penalty)]
    hessians: Floats
    if warm_start is None:
        prior = targets @ weights / weights.sum()
        initial_coef: Floats = np.zeros((n_scores, n_terms))
        reference = np.maximum(1 - prior, 1e-300) if n_scores == 1 else 1
        initial_coef[:, 0] = np.log(prior / reference)
        hessians = (prior * (1 - prior) / 2)[:, None, None] * _compute_gram(design, weights)
    else:
        initial_coef, hessians = warm_start.coef, warm_start.hessians
    factors = _compute_inverse_cholesky(hessians, penalty)

    def step_to_coef(step: Floats) -> Floats:
        coef = initial_coef + (step.reshape(n_scores, 1, n_terms) @ factors)[:, 0]
        return np.asarray(coef - coef.mean(axis=0) if n_scores > 1 else coef)  # as at the optimum

    def compute_objective(step: Floats) -> tuple[float, Floats]:
        coef = step_to_coef(step)
        loss, proba = compute_log_loss(coef @ design.T, targets, weights)
        gradient = (weights * (proba - targets)) @ design + ridge * coef
        return loss + np.vdot(ridge * coef, coef) / 2, (factors @ gradient[..., None]).ravel()

    options, zero_step = {"gtol": 2e-3, "ftol": 1e-8, "maxiter": 500}, np.zeros(initial_coef.size)
    result = minimize(compute_objective, zero_step, jac=True, method="L-BFGS-B", options=options)
    coef = step_to_coef(result.x)
    hessians, loo_scores = _compute_loo(problem, coef @ design.T, penalty)
    loo_loss, _ = compute_log_loss(loo_scores, targets, weights)
    return _Fit(penalty, coef, hessians, loo_scores, float(loo_loss / weights.sum()))


def _compute_gram(design: Floats, weights: Floats) -> Floats:
    weighted = design * np.sqrt(weights)[:, None]
    return np.asarray(weighted.T @ weighted)


def _compute_inverse_cholesky(hessians: Floats, penalty: float) -> Floats:
    """Return lower triangular matrices R such that R.T @ R inverts each penalized Hessian."""
    ridge = np.full(hessians.shape[1], penalty)
    ridge[0] *= _INTERCEPT_PENALTY
    ridge += 1e-12 * np.einsum("kjj->j", hessians)  # above rounding, however small the penalty
    factors = np.linalg.cholesky(hessians + np.diag(ridge))
    return np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])


def _compute_loo(problem: _Problem, scores: Floats, penalty: float) -> tuple[Floats, Floats]:
    """Return the Hessians, and each row's scores after a Newton step that leaves out its group.

    With more than two classes the Hessian's blocks between classes are dropped, and the others
    scaled to compensate, which is exact when the classes are equally likely. The class prior is
    held fixed, as in stratified folds: otherwise a weak model's scores rank the rows backward.
    """
    design, targets, weights, group_buckets = problem
    _, proba = compute_log_loss(scores, targets, weights)
    curvatures = weights * proba * (1 - proba) * len(scores) / max(len(scores) - 1, 1)
    gradients, loo_scores = weights * (proba - targets), scores.copy()
    hessians = np.array([_compute_gram(design, curvature) for curvature in curvatures])
    prior = proba @ weights / weights.sum()
    unexplained = (proba * (1 - proba)) @ weights / (weights.sum() * prior * (1 - prior) + 1e-300)
    for k, factor in enumerate(_compute_inverse_cholesky(hessians, penalty)):
        whitened = blas.dtrmm(1.0, factor.T, design.T, trans_a=True).T
        whitened[:, 0] *= np.sqrt(max(1 - unexplained[k], 0))  # the intercept's direction
        leverage = np.einsum("ij,ij->i", whitened, whitened)
        loo_scores[k] += leverage * gradients[k] / np.maximum(1 - curvatures[k] * leverage, 1e-12)
        for rows in group_buckets:
            shifts = _solve_group_shifts(whitened[rows], curvatures[k, rows], gradients[k, rows])
            loo_scores[k, rows] = scores[k, rows] + shifts
    return hessians, loo_scores


def _solve_group_shifts(whitened: Floats, curvatures: Floats, gradients: Floats) -> Floats:
    """Solve for groups of one size, over their rows or over the terms, whichever are fewer."""
    transposed, weighted = whitened.mT, curvatures[..., None] * whitened
    identity = np.eye(min(whitened.shape[1:])) * (1 + 1e-12)
    if whitened.shape[1] <= whitened.shape[2]:
        steps = transposed @ np.linalg.solve(identity - weighted @ transposed, gradients[..., None])
    else:
        steps = np.linalg.solve(identity - transposed @ weighted, transposed @ gradients[..., None])
    return np.asarray(whitened @ steps)[..., 0]
