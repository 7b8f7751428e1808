"""Primal Newton's method, which is insensitive to badly scaled columns and a large C."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import LinearOperator, cg

from marginkit.classifiers.svm.objective import Objective, Solution, compute_duals_and_loss
from marginkit.runtime.jit import fast_kernel
from marginkit.runtime.types import Floats

_MIN_CG_SIZE = 200  # smaller systems are always solved directly
_MAX_DIRECT_SIZE = 4096  # larger systems are always solved by conjugate gradients


def solve_newton(
    X: Any, objective: Objective, duals: Floats, weights: Floats, tol: float, max_iter: int
) -> Solution:
    """Minimize the objective. X is dense or sparse, and includes the constant column.

    The hinge has no curvature, so it is solved by the method of multipliers: a sequence of
    smoothed hinges, each centered on the previous duals, which converges to the exact hinge.
    """
    if objective.smoothing.all():
        return _minimize_smooth(X, objective, weights, tol, max_iter)
    dual_range = objective.high - objective.low
    width, n_iter = 1.0, 0
    while True:
        smoothing = width / np.where(dual_range > 0, dual_range, 1)
        targets = objective.targets + smoothing * duals
        smoothed = objective._replace(targets=targets, smoothing=smoothing)
        inner = _minimize_smooth(X, smoothed, weights, tol / 10, max_iter - n_iter)
        duals, weights, n_iter = inner.duals, inner.weights, n_iter + inner.n_iter
        row_gap, loss = objective.compute_row_gap(duals, inner.scores)
        is_optimal = bool(row_gap.sum() <= tol / 2 * (loss + weights @ weights / 2))
        if is_optimal or not inner.converged or n_iter >= max_iter:
            return inner._replace(n_iter=n_iter, converged=is_optimal and inner.converged)
        width = max(width / 4, 1e-5)


def _minimize_smooth(
    X: Any, objective: Objective, weights: Floats, tol: float, max_iter: int
) -> Solution:
    """Minimize an objective whose `smoothing` is positive in every row."""
    scores, n_iter, converged = X @ weights, 0, False
    while True:
        n_iter += 1
        duals, loss = compute_duals_and_loss(objective, scores)
        descent = duals @ X - weights  # the negative gradient
        value, gap = loss + weights @ weights / 2, descent @ descent / 2
        # Always take one step: the method of multipliers needs accurate inner solutions.
        converged = converged or (n_iter > 1 and gap <= tol * (value - gap))
        if converged or n_iter >= max_iter:
            return Solution(duals, weights, scores, n_iter, bool(converged))
        free = objective.is_free(duals).nonzero()[0]
        step = _solve_newton_system(X[free], objective.smoothing[free], descent)
        # With very large values, rounding error keeps the gap above `tol` at the minimum.
        converged = abs(descent @ step) <= 1e-9 * tol * value
        shift = X @ step
        length = _search_line(objective, scores, shift, float(weights @ step), float(step @ step))
        weights, scores = weights + length * step, scores + length * shift


def _solve_newton_system(X: Any, smoothing: Floats, descent: Floats) -> Floats:
    """Solve ``(I + X.T @ diag(1 / smoothing) @ X) @ step = descent``. Overwrites X."""
    n_rows, n_columns = X.shape
    if n_rows == 0:
        return descent
    if isinstance(X, np.ndarray):
        X *= (1 / np.sqrt(smoothing))[:, None]
    else:
        X.data /= np.repeat(np.sqrt(smoothing), np.diff(X.indptr))
    if (size := min(n_rows, n_columns)) > _MIN_CG_SIZE:
        # Iterate for about as long as the direct solver would take.
        max_cg_iter = size // 8 if size <= _MAX_DIRECT_SIZE else 1000
        X_T = X.T
        hessian = LinearOperator((n_columns,) * 2, lambda v: v + X_T @ (X @ v), dtype=np.float64)
        # The full diagonal over-corrects a Hessian that is the identity plus a low-rank term.
        preconditioner = sparse.diags_array(1 / (1 + 0.01 * (X * X).sum(axis=0)))
        step, status = cg(hessian, descent, rtol=0.03, maxiter=max_cg_iter, M=preconditioner)
        if status == 0 or size > _MAX_DIRECT_SIZE:
            return np.asarray(step)
    if n_columns <= max(n_rows, _MIN_CG_SIZE):
        return _solve_ridge(X.T @ X, descent)
    return np.asarray(descent - _solve_ridge(X @ X.T, X @ descent) @ X)


def _solve_ridge(gram: Any, rhs: Floats) -> Floats:
    """Solve ``(gram + I) @ x = rhs`` by Cholesky factorization. Overwrites `gram`."""
    matrix = gram if isinstance(gram, np.ndarray) else gram.toarray()
    diagonal = np.einsum("ii->i", matrix)
    diagonal += 1
    for digits in range(15, -1, -1):
        _, solution, failed = dposv(matrix, rhs)
        if not failed:
            break
        diagonal *= 1 + 0.1**digits  # the identity was lost to rounding
    return np.asarray(solution)


@fast_kernel
def _search_line(
    objective: Objective, scores: Floats, shift: Floats, penalty_slope: float, squared_norm: float
) -> float:
    """Return the optimal step length in [0, 1], by Newton's method safeguarded by bisection."""
    targets, smoothing, low, high = objective
    length, lower, upper, initial_slope = 0.0, 0.0, 1.0, 0.0
    for iteration in range(200):
        slope, curvature = penalty_slope + length * squared_norm, squared_norm
        for i in range(len(scores)):
            dual = (targets[i] - scores[i] - length * shift[i]) / smoothing[i]
            slope -= min(max(dual, low[i]), high[i]) * shift[i]
            curvature += ((low[i] < dual) & (dual < high[i])) * shift[i] ** 2 / smoothing[i]
        if iteration == 0:
            if slope >= 0:
                return 0.0
            length, initial_slope = 1.0, slope
            continue
        if abs(slope) <= -1e-3 * initial_slope or (iteration == 1 and slope < 0):
            return length
        lower, upper = (length, upper) if slope < 0 else (lower, length)
        length -= slope / curvature
        if not lower < length < upper:
            length = (lower + upper) / 2
    return lower
