"""The linear solver, which prepares X once for any number of objectives."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from marginkit.classifiers.svm.batched_descent import compute_warm_starts
from marginkit.classifiers.svm.descent import SparseRows, descend_sparse
from marginkit.classifiers.svm.newton import solve_newton
from marginkit.classifiers.svm.objective import Objective, Solution, initialize_duals
from marginkit.runtime.jit import as_c_contiguous
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.simd import WIDTH_F64
from marginkit.runtime.types import Floats

_MAX_PASSES = 300  # of coordinate descent, before falling back to Newton's method
_MIN_BATCH_SIZE = 4  # objectives, for batched descent to be faster
_MAX_BATCH_VECTORS = 2**22  # one per column and about 12 per row: 537 MB in total
_MIN_PARALLEL_SIZE = 50_000  # on a smaller X, threads only contend for the GIL


class LinearSolver:
    """Coordinate descent for sparse X; Newton's method for dense X, or if descent stalls."""

    def __init__(self, X: Any, tol: float, max_iter: int, n_jobs: int | None) -> None:
        self.X, self.tol, self.max_iter = X, tol, max_iter
        self.n_jobs = n_jobs if X.size >= _MIN_PARALLEL_SIZE or n_jobs == 0 else 1
        self.sparse_rows = _to_sparse_rows(X) if sparse.issparse(X) else None

    @cached_property
    def X_with_constant(self) -> Any:
        ones = np.ones((self.X.shape[0], 1))
        if sparse.issparse(self.X):
            return sparse.hstack([sparse.csr_array(self.X), sparse.csr_array(ones)], format="csr")
        return np.hstack([self.X, ones])

    def solve_all(
        self, objectives: Sequence[Objective], warm_starts: Sequence[Solution] = ()
    ) -> list[Solution]:
        """Minimize each objective, optionally from the solution of a similar one."""
        n_rows, n_features = self.X.shape
        fits_in_memory = n_features + 12 * n_rows <= _MAX_BATCH_VECTORS
        if self.sparse_rows and fits_in_memory and len(objectives) >= _MIN_BATCH_SIZE:
            batches = [objectives[block] for block in make_row_blocks(len(objectives), WIDTH_F64)]
            solve_batch = partial(compute_warm_starts, self.sparse_rows, n_features, tol=self.tol)
            warm_starts = list(chain.from_iterable(parallel_map(solve_batch, batches, self.n_jobs)))
        jobs = list(zip_longest(objectives, warm_starts))
        return list(parallel_map(lambda job: self._solve_one(*job), jobs, self.n_jobs))

    def _solve_one(self, objective: Objective, warm_start: Solution | None) -> Solution:
        duals, n_passes = initialize_duals(objective, warm_start), 0
        weights: Floats = warm_start.weights if warm_start else np.zeros(self.X.shape[1] + 1)
        if self.sparse_rows:
            weights, scores = self._compute_primal(duals, warm_start)
            n_passes, converged = descend_sparse(
                self.sparse_rows, objective, duals, weights, scores, self.tol, _MAX_PASSES
            )
            if converged:
                return Solution(duals, weights, scores, n_passes, converged=True, is_dual=True)
        X = self.X_with_constant
        solution = solve_newton(X, objective, duals, weights, self.tol, self.max_iter)
        return solution._replace(n_iter=n_passes + solution.n_iter)

    def _compute_primal(self, duals: Floats, warm_start: Solution | None) -> tuple[Floats, Floats]:
        """Return the weights and scores of `duals`, by rescaling `warm_start` if possible."""
        if warm_start is None or not duals.any():
            return np.zeros(self.X.shape[1] + 1), np.zeros(len(duals))
        scale = duals @ warm_start.duals / (warm_start.duals @ warm_start.duals)
        is_multiple = np.abs(duals - scale * warm_start.duals).max() <= 1e-13 * np.abs(duals).max()
        if warm_start.is_dual and is_multiple:
            return scale * warm_start.weights, scale * warm_start.scores
        weights = np.append(duals @ self.X, duals.sum())
        return weights, self.X @ weights[:-1] + weights[-1]


def _to_sparse_rows(X: Any) -> SparseRows:
    indptr = as_c_contiguous(X.indptr, np.int64)
    indices = as_c_contiguous(X.indices, np.int32).view(np.uint32)
    if (X.data[:100] == 1).all() and (X.data == 1).all():
        return SparseRows(indptr, indices, np.empty(0), np.diff(indptr) + 1.0)
    return SparseRows(indptr, indices, as_c_contiguous(X.data), row_norms(X, squared=True) + 1)
