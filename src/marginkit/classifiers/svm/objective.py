"""The three losses, in the dual form that every solver takes."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import exact_kernel, fast_kernel
from marginkit.runtime.types import Bools, Floats, Ints

LOSSES = ("hinge", "squared_hinge", "squared")


class Objective(NamedTuple):
    """Minimize ``(|w|^2 + b^2) / 2`` plus a loss for each row's residual ``r = target - score``.

    The loss is the maximum of ``dual * r - smoothing * dual^2 / 2`` over ``low <= dual <= high``.
    At the optimum, ``(w, b)`` is the sum of the rows ``(x, 1)`` weighted by their duals. A row with
    ``low == high == 0`` is scored but not trained on, so a fold needs no copy of X.
    """

    targets: Floats
    smoothing: Floats
    low: Floats
    high: Floats

    def compute_row_gap(self, duals: Floats, scores: Floats) -> tuple[Floats, float]:
        """Return each row's term of the duality gap, and the total loss."""
        residuals = self.targets - scores
        optimal, loss = compute_duals_and_loss(self, scores)
        return (optimal - duals) * (residuals - self.smoothing * (optimal + duals) / 2), loss

    def is_free(self, duals: Floats) -> Bools:
        """Return a mask of the duals that are strictly between their bounds."""
        return (self.low < duals) & (duals < self.high)

    def select_rows(self, indices: Ints) -> Objective:
        return Objective(*(field[indices] for field in self))


class Solution(NamedTuple):
    duals: Floats  # (n_rows,)
    weights: Floats  # (n_features + 1,), the intercept last; empty with a kernel
    scores: Floats  # (n_rows,), including the rows that were not trained on
    n_iter: int
    converged: bool
    is_dual: bool = False  # whether the weights are exactly those implied by the duals


@fast_kernel
def compute_duals_and_loss(objective: Objective, scores: Floats) -> tuple[Floats, float]:
    """Return the duals that maximize each row's loss term at `scores`, and the total loss."""
    targets, smoothing, low, high = objective
    duals, loss = np.empty(len(scores)), 0.0
    for i in range(len(scores)):
        residual = targets[i] - scores[i]
        duals[i] = min(max(residual / max(smoothing[i], 1e-150), low[i]), high[i])
        loss += duals[i] * (residual - smoothing[i] * duals[i] / 2)
    return duals, loss


def initialize_duals(objective: Objective, warm_start: Solution | None) -> Floats:
    """Return the best multiple of the duals of `warm_start`, clipped to the bounds, or zeros."""
    if warm_start is None:
        return np.zeros(len(objective.targets))
    duals = warm_start.duals * (objective.low < objective.high)
    curvature = warm_start.duals @ warm_start.scores + objective.smoothing @ duals**2
    scale = duals @ objective.targets / curvature if curvature > 0 else 0.0
    return np.asarray(np.minimum(np.maximum(scale * duals, objective.low), objective.high))


def compute_costs(is_minority: Bools, sample_weight: Floats, balance: float, C: float) -> Floats:
    """Divide `C` between the two classes by `balance`, and within each by `sample_weight`.

    >>> compute_costs(np.array([True, False, False]), np.ones(3), balance=0.5, C=8).tolist()
    [6.0, 1.0, 1.0]
    """
    minority = sample_weight * is_minority
    costs = np.zeros(len(sample_weight))
    for weights, factor in (sample_weight - minority, 1 - balance), (minority, 1 + balance):
        if (total := weights.sum()) > 0:
            costs += weights * (factor * C / 2 / total)
    return costs


def make_objective(is_positive: Bools, costs: Floats, loss: str) -> Objective:
    """Express half of ``|w|^2 + b^2 + sum(costs * loss(1 - y * score))`` as an `Objective`."""
    return Objective(*_build_fields(is_positive, costs, loss == "hinge", loss == "squared"))


@exact_kernel
def _build_fields(is_positive: Bools, costs: Floats, is_hinge: bool, is_squared: bool) -> Floats:
    fields = np.zeros((4, len(costs)))
    targets, smoothing, low, high = fields[0], fields[1], fields[2], fields[3]
    for i in range(len(costs)):
        has_cost = costs[i] > 1e-300
        bound = 0.0 if not has_cost else costs[i] / 2 if is_hinge else np.inf
        targets[i] = 1.0 if is_positive[i] else -1.0
        smoothing[i] = 0.0 if is_hinge else 1 / costs[i] if has_cost else 1.0
        low[i] = -bound if is_squared or not is_positive[i] else 0.0
        high[i] = bound if is_squared or is_positive[i] else 0.0
    return fields
