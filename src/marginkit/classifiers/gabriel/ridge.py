"""A radial basis function (RBF) network, fitted by Nystrom kernel ridge regression."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from marginkit.classifiers.gabriel.distances import compute_activations, compute_median_distance
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Floats, Ints

_BLOCK_ROWS = 2048
_MIN_VALIDATION_ROWS = 2000  # the penalty is selected on the first folds that total this size
_MAX_EXACT_SEARCH_ROWS = 2000  # above this, the penalty search estimates most leverages
_N_LEVERAGE_ROWS = 160  # from so many of the highest, and as many of the others
_BANDWIDTH = 2.0  # in median distances between centers
_KERNEL_JITTER = 1e-4  # added to the diagonal of the centers' kernel matrix
_PENALTY_LEVELS = range(-6, 6)  # the ridge penalty is 10 ** (level / 2)
_LEVEL_PRIOR_STD = 1.2  # of a zero-mean Gaussian prior on the level, which stabilizes small tables


class TrainingTargets(NamedTuple):
    """The regression targets of the nodes (distinct labeled rows), and the hold-out scheme."""

    values: Floats  # one-hot labels minus the class priors
    weights: Floats  # sample weights
    point_ids: Ints  # sorted; nodes with equal features are one point, and are held out together
    fold_ids: Ints | None  # None means leave one point out

    def subtract_mean(self) -> TrainingTargets:
        """Return a copy whose values have a weighted mean of zero."""
        return self._replace(values=self.values - np.average(self.values, 0, self.weights))

    def take(self, indices: Ints) -> TrainingTargets:
        """Return the targets of the nodes at `indices`."""
        fold_ids = None if self.fold_ids is None else self.fold_ids[indices]
        return TrainingTargets(
            self.values[indices], self.weights[indices], self.point_ids[indices], fold_ids
        )

    def compute_mse(self, scores: Floats | float) -> float:
        """Return the weighted mean squared error of `scores`."""
        return float(np.average(((scores - self.values) ** 2).sum(axis=1), weights=self.weights))


class RBFNetwork(NamedTuple):
    """Scores are ``exp(-compute_distances(X * scales, centers, power)) @ weights + bias``."""

    scales: Floats  # one multiplier per feature, which includes the bandwidth
    centers: Floats  # already multiplied by `scales`
    power: int  # 1 for Manhattan distances, 2 for squared Euclidean ones
    weights: Floats  # (n_centers, n_classes)
    bias: Floats

    def compute_scores(self, distances: Floats) -> Floats:
        """Return a score for each class, given the distances to the centers."""
        return np.asarray(np.exp(-distances) @ self.weights + self.bias)


class NetworkFit(NamedTuple):
    network: RBFNetwork
    penalty_level: int
    held_out_scores: Floats


def fit_network(
    X: Floats,
    centers: Floats,
    targets: TrainingTargets,
    scales: Floats,
    *,
    power: int,
    penalty_level: int | None = None,
    initial_level: int = 0,
    scored_indices: Ints | slice = slice(None),
    n_jobs: int | None = 1,
) -> NetworkFit:
    """Fit, and score `scored_indices` held out.

    Without `penalty_level`, held-out error selects it, in a search from `initial_level`.
    """
    basis = _make_basis(centers, scales, power)

    def build_design(indices: Ints) -> Floats:
        return basis.build_design(X[indices])

    penalty = basis.build_penalty()
    solver = (
        _LeaveOneOutSolver(build_design(np.arange(len(X))), targets, penalty, scored_indices)
        if targets.fold_ids is None
        else _KFoldSolver(build_design, targets, penalty, scored_indices, n_jobs)
    )
    if penalty_level is None:
        penalty_level = _select_penalty_level(solver.compute_error, len(X), initial_level)
    weights, held_out_scores = solver.solve(penalty_level)
    return NetworkFit(basis.make_network(weights), penalty_level, held_out_scores)


def solve_network(
    X: Floats, centers: Floats, targets: TrainingTargets, scales: Floats, power: int, level: int
) -> RBFNetwork:
    """Fit with a known penalty `level`, and hold nothing out."""
    basis = _make_basis(centers, scales, power)
    gram, rhs = _build_normal_equations(basis.build_design(X), targets)
    return basis.make_network(_solve_ridge(gram, rhs, basis.build_penalty(), level)[0])


class _Basis(NamedTuple):
    """One radial function per center, followed by the intercept."""

    scales: Floats
    centers: Floats
    power: int

    def build_design(self, X: Floats) -> Floats:
        return compute_activations(X * self.scales, self.centers, self.power)

    def build_penalty(self) -> Floats:
        kernel = compute_activations(self.centers, self.centers, self.power)[:, :-1]
        return np.pad(kernel + _KERNEL_JITTER * np.eye(len(kernel)), (0, 1))  # 0 for the intercept

    def make_network(self, weights: Floats) -> RBFNetwork:
        # A column's values repeat, so column-major order makes the model file smaller.
        centers = np.asfortranarray(self.centers)
        return RBFNetwork(self.scales, centers, self.power, weights[:-1], bias=weights[-1])


def _make_basis(centers: Floats, scales: Floats, power: int) -> _Basis:
    bandwidth = _BANDWIDTH * compute_median_distance(centers * scales, power)
    scales = scales / bandwidth ** (1 / power)
    return _Basis(scales, centers * scales, power)


def _select_penalty_level(compute_error: Callable[[int], float], n_samples: int, level: int) -> int:
    """Descend from `level` to a local minimum of the negative log posterior."""

    @cache
    def compute_loss(level: int) -> float:
        log_error = float(np.log(compute_error(level) + 1e-9))
        return n_samples / 2 * log_error + (level / _LEVEL_PRIOR_STD) ** 2 / 2

    for step in (-1, 1):
        while level + step in _PENALTY_LEVELS and compute_loss(level) > compute_loss(level + step):
            level += step
    return level


def _build_normal_equations(design: Floats, targets: TrainingTargets) -> tuple[Floats, Floats]:
    """Return the weighted Gram matrix and the right-hand side."""
    sqrt_weights = np.sqrt(targets.weights)[:, None]
    weighted = design * sqrt_weights
    return weighted.T @ weighted, weighted.T @ (targets.values * sqrt_weights)


def _solve_ridge(gram: Floats, rhs: Floats, penalty: Floats, level: int) -> tuple[Floats, Floats]:
    """Return the output weights, and the lower Cholesky factor of the penalized Gram matrix."""
    system = gram + 10 ** (level / 2) * penalty
    system.flat[:: len(system) + 1] += 1e-14 * np.trace(gram) + 1e-12  # stays positive definite
    factor = np.linalg.cholesky(system)
    return cho_solve((factor.T, False), rhs, check_finite=False), factor


def _solve_lower_triangular(lower: Floats, rhs: Floats) -> Floats:
    """Solve by matrix products, because SciPy's solver is slower and holds the GIL."""
    solution = np.empty(rhs.shape)
    for block in make_row_blocks(len(lower), 64):
        residual = rhs[block] - lower[block, : block.start] @ solution[: block.start]
        np.matmul(np.linalg.inv(lower[block, block]), residual, out=solution[block])
    return solution


class _LeaveOneOutSolver:
    """Exact leave-one-out scores from each point's leverage."""

    def __init__(
        self, design: Floats, targets: TrainingTargets, penalty: Floats, scored: Ints | slice
    ) -> None:
        self.design, self.targets, self.penalty = design[scored], targets, penalty
        self.gram, self.rhs = _build_normal_equations(design, targets)
        starts = np.flatnonzero(np.diff(targets.point_ids, prepend=-1))
        sizes = np.diff(starts, append=len(design))
        weighted = np.column_stack([targets.weights, targets.weights[:, None] * targets.values])
        point_sums = np.add.reduceat(weighted, starts).repeat(sizes, axis=0)[scored]
        self.point_weights, self.target_sums = point_sums[:, :1], point_sums[:, 1:]
        self.solutions: dict[int, tuple[Floats, Floats]] = {}  # weights and Cholesky factors
        self.leverages: dict[int, Floats] = {}  # exact, per unit of weight

    def compute_error(self, level: int) -> float:
        is_exact = len(self.design) <= _MAX_EXACT_SEARCH_ROWS or not self.leverages
        leverages = self._get_leverages(level) if is_exact else self._estimate_leverages(level)
        return self.targets.compute_mse(self._compute_scores(level, leverages))

    def solve(self, level: int) -> tuple[Floats, Floats]:
        scores = self._compute_scores(level, self._get_leverages(level))
        # Removing a point lowers its own class's prior, which biases its score: correct for that.
        remaining_weight = np.maximum(self.targets.weights.sum() - self.point_weights, 1e-9)
        return self._get_solution(level)[0], scores + self.target_sums / remaining_weight

    def _compute_scores(self, level: int, leverages: Floats) -> Floats:
        fitted = self.design @ self._get_solution(level)[0]
        denominator = np.maximum(1 - leverages * self.point_weights, 1e-9)
        return np.asarray((fitted - leverages * self.target_sums) / denominator)

    def _get_solution(self, level: int) -> tuple[Floats, Floats]:
        if level not in self.solutions:
            self.solutions[level] = _solve_ridge(self.gram, self.rhs, self.penalty, level)
        return self.solutions[level]

    def _get_leverages(self, level: int) -> Floats:
        if level not in self.leverages:
            self.leverages[level] = self._compute_leverages(level, slice(None))
        return self.leverages[level]

    def _compute_leverages(self, level: int, rows: Ints | slice) -> Floats:
        whitened = _solve_lower_triangular(self._get_solution(level)[1], self.design[rows].T)
        return np.asarray(np.einsum("ij,ij->j", whitened, whitened)[:, None])

    def _estimate_leverages(self, level: int) -> Floats:
        """Scale the odds of the first level's leverages as those of similar sampled rows scale."""

        def convert_to_odds(leverages: Floats, rows: Ints | slice) -> Floats:
            return np.asarray(
                leverages / np.maximum(1 - leverages * self.point_weights[rows], 1e-9)
            )

        known_odds = convert_to_odds(next(iter(self.leverages.values())), slice(None))
        # In float32, so that rounding errors do not break ties.
        order = np.argsort((known_odds * self.point_weights).astype(np.float32), None, stable=True)
        n_low = len(order) - _N_LEVERAGE_ROWS  # the error is most sensitive to the other rows
        low_ranks = np.linspace(0, n_low - 1, _N_LEVERAGE_ROWS).astype(np.intp)
        ranks = np.r_[low_ranks, n_low : len(order)]
        rows = order[ranks]
        ratios = convert_to_odds(self._compute_leverages(level, rows), rows) / known_odds[rows]
        odds = known_odds * np.interp(np.argsort(order), ranks, ratios[:, 0])[:, None]
        return np.asarray(odds / (1 + odds * self.point_weights))


class _KFoldSolver:
    """Out-of-fold scores from each fold's normal equations, summed in blocks to bound memory."""

    def __init__(
        self,
        build_design: Callable[[Ints], Floats],
        targets: TrainingTargets,
        penalty: Floats,
        scored: Ints | slice,
        n_jobs: int | None,
    ) -> None:
        self.build_design, self.targets, self.penalty = build_design, targets, penalty
        self.scored, self.n_jobs = scored, n_jobs
        fold_ids = np.asarray(targets.fold_ids)
        folds = [np.flatnonzero(fold_ids == fold_id) for fold_id in np.unique(fold_ids)]
        self.blocks = [
            (fold, indices[block])
            for fold, indices in enumerate(folds)
            for block in make_row_blocks(len(indices), _BLOCK_ROWS)
        ]
        self.fold_grams = np.zeros((len(folds), *penalty.shape))
        self.fold_rhs = np.zeros((len(folds), len(penalty), targets.values.shape[1]))
        equations = parallel_map(
            lambda indices: _build_normal_equations(build_design(indices), targets.take(indices)),
            [indices for _, indices in self.blocks],
            n_jobs,
            "Fitting the network",
        )
        for (fold, _), (gram, rhs) in zip(self.blocks, equations, strict=True):
            self.fold_grams[fold] += gram
            self.fold_rhs[fold] += rhs
        self.gram, self.rhs = self.fold_grams.sum(axis=0), self.fold_rhs.sum(axis=0)
        self.solutions: dict[tuple[int, int], Floats] = {}
        n_required = np.cumsum([len(fold) for fold in folds]).searchsorted(_MIN_VALIDATION_ROWS) + 1
        self.n_validation_folds = min(max(int(n_required), 2), len(folds))
        self.validation = targets.take(np.concatenate(folds[: self.n_validation_folds]))

    def compute_error(self, level: int) -> float:
        # The decrease in squared error from predicting zero: |y|^2 - |y - Aw|^2 = w(2A'y - A'Aw).
        reduction = sum(
            np.vdot(weights, 2 * self.fold_rhs[fold] - self.fold_grams[fold] @ weights)
            for fold, weights in enumerate(self._solve_folds(self.n_validation_folds, level))
        )
        baseline_error = self.validation.compute_mse(0.0)
        return max(baseline_error - float(reduction / self.validation.weights.sum()), 0.0)

    def solve(self, level: int) -> tuple[Floats, Floats]:
        fold_weights = self._solve_folds(len(self.fold_grams), level)

        def score_block(block: tuple[int, Ints]) -> Floats:
            fold, indices = block
            return self.build_design(indices) @ fold_weights[fold]

        scores = np.empty(self.targets.values.shape)
        block_scores = parallel_map(score_block, self.blocks, self.n_jobs)
        scores[np.concatenate([indices for _, indices in self.blocks])] = np.vstack([*block_scores])
        return _solve_ridge(self.gram, self.rhs, self.penalty, level)[0], scores[self.scored]

    def _solve_folds(self, n_folds: int, level: int) -> list[Floats]:
        def solve_without(fold: int) -> Floats:
            if (fold, level) not in self.solutions:
                gram, rhs = self.gram - self.fold_grams[fold], self.rhs - self.fold_rhs[fold]
                self.solutions[fold, level] = _solve_ridge(gram, rhs, self.penalty, level)[0]
            return self.solutions[fold, level]

        return list(parallel_map(solve_without, range(n_folds), self.n_jobs, threads_only=True))
