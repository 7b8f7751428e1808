"""Dual coordinate descent for 16 objectives at once, one per SIMD lane.

Reading a sparse row costs more than the arithmetic on it, so 16 approximate solutions cost about
as much as three. Each is then refined, and checked for convergence, separately.
"""

from collections.abc import Sequence

import numpy as np

from marginkit.classifiers.svm.descent import OVERRELAXATION, SHRINK_RESIDUAL, SparseRows
from marginkit.classifiers.svm.objective import Objective, Solution
from marginkit.runtime.jit import exact_kernel, inline_kernel
from marginkit.runtime.random import shuffle_in_place
from marginkit.runtime.simd import (
    WIDTH_F64,
    Vector,
    broadcast_scalar,
    empty_aligned,
    load_vector,
    store_vector,
    vector_max,
    vector_min,
)
from marginkit.runtime.types import Floats

_MAX_PASSES = 10
_UNSHRINK_INTERVAL = 4  # sweeps after which all rows return to the active set
# The workspace has one vector per row for each field of `Objective`, then the dual and the score.
_N_FIELDS = 6
_TARGET, _SMOOTHING, _LOW, _HIGH, _DUAL, _SCORE = range(_N_FIELDS)


def compute_warm_starts(
    X: SparseRows, n_features: int, objectives: Sequence[Objective], tol: float
) -> list[Solution]:
    """Return an approximate solution for each of up to `WIDTH_F64` objectives."""
    n_rows = len(X.squared_norms)
    workspace = empty_aligned(_N_FIELDS * n_rows, WIDTH_F64, dtype=np.float64)
    weights = empty_aligned(n_features + 1, WIDTH_F64, dtype=np.float64)
    weights[:] = 0
    duals, scores = _descend_batch(X, np.array(objectives), workspace, weights, tol)
    lanes = zip(duals, weights.T[: len(objectives)].copy(), scores, strict=True)
    return [Solution(*lane, n_iter=0, converged=False, is_dual=True) for lane in lanes]


@inline_kernel
def _score_row(X: SparseRows, i: int, weights: Floats) -> Vector:
    indptr, indices, values, _ = X
    total = load_vector(weights, len(weights) - 1)
    for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
        total = total + load_vector(weights, indices[k]) * (values[k] if len(values) else 1.0)
    return total


@exact_kernel
def _descend_batch(
    X: SparseRows, objectives: Floats, workspace: Floats, weights: Floats, tol: float
) -> tuple[Floats, Floats]:
    """Update `weights` in place, and return the duals and scores, each (n_objectives, n_rows)."""
    indptr, indices, values, squared_norms = X
    n_lanes, _, n_rows = objectives.shape
    zero, intercept = broadcast_scalar(workspace, 0), len(weights) - 1
    for i in range(n_rows):
        for field in range(_SCORE):
            store_vector(workspace, _N_FIELDS * i + field, zero)
        for lane in range(n_lanes):
            for field in range(_DUAL):
                workspace[_N_FIELDS * i + field, lane] = objectives[lane, field, i]
    active, dual_value = np.empty(n_rows, np.uint32), zero
    key, n_visits, n_active = 1, 0, 0
    for sweep in range(100):
        if sweep % _UNSHRINK_INTERVAL == 0:
            for i in range(n_rows):
                active[i] = i
            n_active = n_rows
        key = shuffle_in_place(active[:n_active], key)
        gain, n_kept = zero, 0
        for position in range(n_active):
            i = int(active[position])
            base = _N_FIELDS * i
            low, high = load_vector(workspace, base + _LOW), load_vector(workspace, base + _HIGH)
            if not low < high:
                continue
            smoothing = load_vector(workspace, base + _SMOOTHING)
            dual = load_vector(workspace, base + _DUAL)
            residual = load_vector(workspace, base + _TARGET) - _score_row(X, i, weights)
            gradient, curvature = residual - smoothing * dual, smoothing + squared_norms[i]
            step_size = (curvature + OVERRELAXATION * squared_norms[i]) / (curvature * curvature)
            new_dual = vector_min(vector_max(dual + gradient * step_size, low), high)
            step = new_dual - dual
            if zero < step * step:  # a vector comparison is true if it holds in any lane
                store_vector(workspace, base + _DUAL, new_dual)
                store_vector(weights, intercept, load_vector(weights, intercept) + step)
                for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                    change = step * (values[k] if len(values) else 1.0)
                    store_vector(weights, indices[k], load_vector(weights, indices[k]) + change)
                gain = gain + step * (gradient - step * curvature * 0.5)
            elif not (residual * residual < SHRINK_RESIDUAL**2) & (low < high):
                continue
            active[n_kept] = i
            n_kept += 1
        n_visits, n_active, dual_value = n_visits + n_active, n_kept, dual_value + gain
        if not dual_value * tol < gain or n_visits >= _MAX_PASSES * n_rows:
            break
    duals, scores = np.empty((n_lanes, n_rows)), np.empty((n_lanes, n_rows))
    for i in range(n_rows):
        store_vector(workspace, _N_FIELDS * i + _SCORE, _score_row(X, i, weights))
        for lane in range(n_lanes):
            duals[lane, i] = workspace[_N_FIELDS * i + _DUAL, lane]
            scores[lane, i] = workspace[_N_FIELDS * i + _SCORE, lane]
    return duals, scores
