"""Kernels and their solver. No stored block of the Gram matrix exceeds 300 MB."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from marginkit.classifiers.svm.descent import assign_duals, descend_gram
from marginkit.classifiers.svm.newton import solve_newton
from marginkit.classifiers.svm.objective import Objective, Solution, initialize_duals
from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Bools, Floats, Ints

MAX_GRAM_ROWS = 6000  # up to this many rows, the full Gram matrix is stored
WORKING_SET_SIZE = 1024  # with more rows, this many are optimized at a time
_MAX_PASSES = 200  # of coordinate descent, before falling back to Newton's method
_TILE_ROWS, _TILE_SIZE = 256, 2**17  # of a block of the Gram matrix that fits in the cache


class Kernel(NamedTuple):
    name: str
    gamma: float
    degree: int
    coef0: float
    center: Floats | None  # subtracted from dense rows far from zero, to avoid cancellation

    def iter_tiles(self, A: Any, B: Any) -> Iterator[tuple[slice, Floats]]:
        """Yield each block of rows of B, and the kernel between A and that block."""
        if self.center is not None:
            A = (A.toarray() if sparse.issparse(A) else A) - self.center
        is_rbf = self.name == "rbf"
        A_norms = self.gamma * _compute_squared_norms(A)
        A = A * (2 * self.gamma if is_rbf else self.gamma)
        for block in make_row_blocks(B.shape[0], _TILE_SIZE // A.shape[0]):
            rows = B[block] if self.center is None else B[block] - self.center
            is_dense = isinstance(A, np.ndarray) and isinstance(rows, np.ndarray)
            tile = A @ rows.T if is_dense else safe_sparse_dot(A, rows.T, dense_output=True)
            if is_rbf:
                tile = as_c_contiguous(tile)
                _subtract_norms(tile, A_norms, self.gamma * _compute_squared_norms(rows))
                yield block, np.exp(tile, out=tile)
            else:
                tile += self.coef0
                yield block, _raise_to_power(tile, self.degree)

    def compute_scores(self, X: Any, support: Any, duals: Floats, n_jobs: int | None) -> Floats:
        """Return ``(kernel(X, support) + 1) @ duals``, with a column per binary classifier."""

        def score_block(block: slice) -> Floats:
            scores = np.tile(duals.sum(axis=0), (block.stop - block.start, 1))
            for columns, tile in self.iter_tiles(X[block], support):
                scores += tile @ duals[columns]
            return scores

        blocks = make_row_blocks(X.shape[0], _TILE_ROWS)
        return np.concatenate([*parallel_map(score_block, blocks, n_jobs)])

    def compute_gram(self, X: Any) -> Floats:
        """Return ``kernel(X, X) + 1``."""
        gram = np.empty((X.shape[0],) * 2)
        for rows in make_row_blocks(len(gram), _TILE_ROWS):
            for columns, tile in self.iter_tiles(X[rows], X[: rows.stop]):
                tile += 1
                gram[columns, rows], gram[rows, columns] = tile.T, tile
        return gram


def _compute_squared_norms(X: Any) -> Floats:
    return np.asarray(np.vecdot(X, X) if isinstance(X, np.ndarray) else row_norms(X, squared=True))


@exact_kernel
def _subtract_norms(products: Floats, left: Floats, right: Floats) -> None:
    """Convert doubled dot products to negative squared distances. `exp` is slow below -700."""
    for i in range(len(left)):
        for j in range(len(right)):
            products[i, j] = min(max(products[i, j] - left[i] - right[j], -700.0), 0.0)


def _raise_to_power(values: Floats, degree: int) -> Floats:
    """Exponentiate by squaring, which is many times faster than `np.power`."""
    if degree == 1:
        return values
    result = _raise_to_power(values * values, degree // 2)
    return np.multiply(result, values, out=result) if degree % 2 else result


def make_kernel(
    X: Any, sample_weight: Floats, name: str, gamma: float | str, degree: int, coef0: float
) -> Kernel:
    """Build a kernel for X, resolving ``gamma="scale"`` as `SVC` does but with `sample_weight`."""
    weights, n_features = sample_weight / sample_weight.sum(), X.shape[1]
    means = weights @ X
    if isinstance(gamma, str):
        if sparse.issparse(X):
            variance = weights @ row_norms(X, squared=True) - n_features * means.mean() ** 2
        else:
            variance = weights @ row_norms(X - means.mean(), squared=True)
        gamma = 1 / variance if variance > 1e-24 * (means @ means) else 1.0
    if name == "poly":
        max_base = gamma * _compute_squared_norms(X).max() + coef0
        if max_base > 1e100 ** (1 / degree):
            raise ValueError(
                f"The polynomial kernel overflows: at `degree={degree}` it reaches "
                f"{max_base:g}**{degree}, above the limit of 1e100. "
                "Scale the columns, or lower `degree` or `gamma`."
            )
    needs_center = name == "rbf" and not sparse.issparse(X) and gamma * (means @ means) > 1e3
    return Kernel(name, float(gamma), int(degree), float(coef0), means if needs_center else None)


class KernelSolver:
    """Coordinate descent on the full Gram matrix if it fits in memory, else on working sets."""

    def __init__(
        self, X: Any, kernel: Kernel, tol: float, max_iter: int, n_jobs: int | None, one_hinge: bool
    ) -> None:
        self.X, self.kernel, self.tol, self.max_iter, self.n_jobs = X, kernel, tol, max_iter, n_jobs
        # One hinge-loss fit reads few rows of the matrix, and with few columns they are cheap.
        max_rows = 2 * WORKING_SET_SIZE if one_hinge and X.shape[1] <= 32 else MAX_GRAM_ROWS
        self.gram = kernel.compute_gram(X) if X.shape[0] <= max_rows else None

    def solve_all(
        self, objectives: Sequence[Objective], warm_starts: Sequence[Solution] = ()
    ) -> list[Solution]:
        """Minimize each objective, optionally from the solution of a similar one."""
        duals = [initialize_duals(*pair) for pair in zip_longest(objectives, warm_starts)]
        if self.gram is None:
            return self._solve_by_working_sets(objectives, np.array(duals))
        solve = partial(_solve_gram, self.gram, self.tol, self.max_iter)
        return list(parallel_map(solve, list(zip(objectives, duals, strict=True)), self.n_jobs))

    def _solve_by_working_sets(
        self, objectives: Sequence[Objective], duals: Floats
    ) -> list[Solution]:
        """Optimize all objectives on the same working set, so that they share its Gram matrix."""
        n_objectives, n_rows = duals.shape
        scores = self._compute_scores(np.arange(n_rows), duals)
        row_gap, values = np.empty_like(duals), np.empty(n_objectives)
        for n_iter in range(1, self.max_iter * n_rows // WORKING_SET_SIZE // 10 + 2):
            for k, objective in enumerate(objectives):
                row_gap[k], loss = objective.compute_row_gap(duals[k], scores[k])
                values[k] = loss + duals[k] @ scores[k] / 2
            converged = row_gap.sum(axis=1) <= self.tol * (values - row_gap.sum(axis=1))
            if not (pending := np.flatnonzero(~converged).tolist()):
                break
            is_free = np.logical_or.reduce([objectives[k].is_free(duals[k]) for k in pending])
            rows = _select_working_set(is_free, (1 / values[pending]) @ row_gap[pending], n_iter)
            gram, steps = self.kernel.compute_gram(self.X[rows]), np.zeros((len(duals), len(rows)))
            for k in pending:
                objective, updated = objectives[k].select_rows(rows), duals[k, rows]
                atol = row_gap[k, rows].sum() / 100
                descend_gram(gram, objective, updated, scores[k, rows], 0.0, atol, max_passes=20)
                steps[k], duals[k, rows] = updated - duals[k, rows], updated
            scores += self._compute_scores(rows, steps)
        return [
            Solution(duals[k], np.empty(0), scores[k], n_iter, bool(converged[k]))
            for k in range(n_objectives)
        ]

    def _compute_scores(self, rows: Ints, duals: Floats) -> Floats:
        is_support = duals.any(axis=0)
        support, coefficients = self.X[rows[is_support]], duals.T[is_support]
        return self.kernel.compute_scores(self.X, support, coefficients, self.n_jobs).T.copy()


def _select_working_set(is_free: Bools, row_gap: Floats, seed: int) -> Ints:
    """Fill half of the set by largest duality gap, and the rest with random rows that can move."""
    priority = np.random.default_rng(seed).random(len(row_gap)) + (is_free | (row_gap > 0))
    worst = np.argpartition(-row_gap, WORKING_SET_SIZE // 2)[: WORKING_SET_SIZE // 2]
    priority[worst] += 2 * (row_gap[worst] > 0)
    return np.argpartition(-priority, WORKING_SET_SIZE)[:WORKING_SET_SIZE]


def _solve_gram(gram: Floats, tol: float, max_iter: int, job: tuple[Objective, Floats]) -> Solution:
    objective, duals = job
    scores: Floats = gram @ duals if duals.any() else np.zeros(len(duals))
    n_iter, use_shrinking = 0, len(duals) > WORKING_SET_SIZE // 2
    max_passes = 1 if use_shrinking else _MAX_PASSES
    while n_iter < _MAX_PASSES:
        n_passes, converged = descend_gram(gram, objective, duals, scores, tol, 0.0, max_passes)
        n_iter += n_passes
        if converged:
            return Solution(duals, np.empty(0), scores, n_iter, converged)
        if use_shrinking:
            _descend_active_set(gram, objective, duals, scores)
    # A pivoted Cholesky factor of the Gram matrix is an explicit feature map for the linear solver.
    factor, pivots, rank, _ = dpstrf(gram, lower=True)
    features = np.tril(factor[:, :rank])[np.argsort(pivots)]
    solution = solve_newton(features, objective, duals, duals @ features, tol, max_iter)
    return solution._replace(weights=np.empty(0), n_iter=n_iter + solution.n_iter)


def _descend_active_set(gram: Floats, objective: Objective, duals: Floats, scores: Floats) -> None:
    """If most duals are optimal at a bound, optimize the others on their smaller Gram matrix."""
    row_gap, _ = objective.compute_row_gap(duals, scores)
    rows = np.flatnonzero((row_gap > 0) | objective.is_free(duals))
    if 0 < len(rows) <= len(duals) // 3:
        block, updated, atol = gram[np.ix_(rows, rows)], duals[rows], float(row_gap.sum()) / 100
        descend_gram(block, objective.select_rows(rows), updated, scores[rows], 0.0, atol, 50)
        assign_duals(gram, rows, updated, duals, scores)
