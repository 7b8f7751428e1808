"""Dual coordinate descent, for sparse rows and for a Gram matrix.

Both solvers stop on the duality gap, which bounds the distance to the minimum of the objective.
`Objective` defines `smoothing`, `low` and `high`. A row with ``low == high`` is held out.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from marginkit.classifiers.svm.objective import Objective
from marginkit.runtime.jit import exact_kernel, fast_kernel, inline_kernel
from marginkit.runtime.random import shuffle_in_place
from marginkit.runtime.types import Array, Floats

OVERRELAXATION = 0.4  # steps beyond the coordinate optimum speed up ill-conditioned directions
SHRINK_RESIDUAL = 0.2  # a row at a bound with a larger residual leaves the active set
_ROUND_PASSES = 10  # the maximum number of passes between two computations of the exact gap
_ROUND_GAP_RATIO = 300  # a round with a shrunk active set ends once the gap falls by this factor


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, with an implicit constant column for the intercept."""

    indptr: Array
    indices: Array
    values: Floats  # empty when all values are 1
    squared_norms: Floats  # including the constant column


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_item(_: Any, array: Any, index: Any) -> Any:
    """Prefetch ``array[index]`` into the cache. An out-of-bounds index is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch")
        flags = 0, 3, 1  # for reading, into all cache levels, of the data cache
        builder.call(function, [address, *map(cgutils.int32_t, flags)])

    return types.void(array, types.intp), generate_code


@inline_kernel
def _compute_loss_and_gap(
    residual: float, dual: float, smoothing: float, low: float, high: float
) -> tuple[float, float]:
    """Return one row's loss and its part of the duality gap. The hinge has zero `smoothing`."""
    optimal_dual = min(max(residual / max(smoothing, 1e-150), low), high)
    loss = optimal_dual * (residual - smoothing * optimal_dual / 2)
    return loss, loss - dual * (residual - smoothing * dual / 2)


@inline_kernel
def _score_row(indices: Array, values: Floats, start: int, stop: int, weights: Floats) -> float:
    """Return one row's score. Four accumulators are faster than a gather instruction."""
    sum0 = sum1 = sum2 = sum3 = 0.0
    # Unsigned indices let Numba omit the check for negative ones.
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    k, end = np.uint64(start), np.uint64(stop)
    if len(values):
        while k + three < end:
            sum0 += weights[indices[k]] * values[k]
            sum1 += weights[indices[k + one]] * values[k + one]
            sum2 += weights[indices[k + two]] * values[k + two]
            sum3 += weights[indices[k + three]] * values[k + three]
            k += four
    else:
        while k + three < end:
            sum0 += weights[indices[k]]
            sum1 += weights[indices[k + one]]
            sum2 += weights[indices[k + two]]
            sum3 += weights[indices[k + three]]
            k += four
    while k < end:
        sum0 += weights[indices[k]] * (values[k] if len(values) else 1.0)
        k += one
    return float(sum0 + sum1 + sum2 + sum3 + weights[-1])


@inline_kernel
def _add_row(
    indices: Array, values: Floats, start: int, stop: int, weights: Floats, step: float
) -> None:
    if len(values):
        for k in range(np.uint64(start), np.uint64(stop)):
            weights[indices[k]] += step * values[k]
    else:
        for k in range(np.uint64(start), np.uint64(stop)):
            weights[indices[k]] += step
    weights[-1] += step


@exact_kernel
def _run_sweep(
    X: SparseRows, objective: Objective, duals: Floats, weights: Floats, rows: Array, gaps: Floats
) -> float:
    """Update each row's dual, store its duality gap (-1 if shrunk), and return the dual gain."""
    indptr, indices, values, squared_norms = X
    targets, smoothing, low, high = objective
    gain = 0.0
    for k in range(len(rows)):
        i, upcoming = rows[k], rows[min(k + 2, len(rows) - 1)]
        _prefetch_item(indptr, rows[min(k + 4, len(rows) - 1)])
        for offset in range(0, 96, 16):  # six cache lines of 32-bit indices
            _prefetch_item(indices, indptr[upcoming] + offset)
        _prefetch_item(targets, upcoming)
        _prefetch_item(smoothing, upcoming)
        _prefetch_item(low, upcoming)
        _prefetch_item(high, upcoming)
        _prefetch_item(duals, upcoming)
        _prefetch_item(squared_norms, upcoming)
        residual = targets[i] - _score_row(indices, values, indptr[i], indptr[i + 1], weights)
        _, row_gap = _compute_loss_and_gap(residual, duals[i], smoothing[i], low[i], high[i])
        gaps[i] = max(row_gap, 0.0)
        gradient, curvature = residual - smoothing[i] * duals[i], squared_norms[i] + smoothing[i]
        step_size = (curvature + OVERRELAXATION * squared_norms[i]) / curvature**2
        new_dual = min(max(duals[i] + gradient * step_size, low[i]), high[i])
        step, duals[i] = new_dual - duals[i], new_dual
        if step != 0:
            _add_row(indices, values, indptr[i], indptr[i + 1], weights, step)
            gain += step * (gradient - step * curvature / 2)
        elif abs(residual) > SHRINK_RESIDUAL:
            gaps[i] = -1
    return gain


@exact_kernel
def descend_sparse(
    X: SparseRows,
    objective: Objective,
    duals: Floats,
    weights: Floats,
    scores: Floats,
    tol: float,
    max_passes: int,
) -> tuple[int, bool]:
    """Update `duals`, `weights` and `scores` in place. They must be consistent on entry.

    Each round computes the duality gap, then sweeps over the active set in random order.
    Returns the number of equivalent full passes, and whether the gap is within `tol`.
    """
    indptr, indices, values, _ = X
    targets, smoothing, low, high = objective
    n_rows, n_train = len(duals), 0
    for i in range(n_rows):
        n_train += low[i] < high[i]
    active, worst = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    gaps, rng_key, n_visits = np.empty(n_rows), 1, 0
    while True:
        primal_value, gap, n_active = 0.0, 0.0, 0
        for weight in weights:
            primal_value += weight * weight / 2
        for i in range(n_rows):
            if low[i] == high[i]:
                continue
            if n_visits:  # in the first round, `scores` is current
                scores[i] = _score_row(indices, values, indptr[i], indptr[i + 1], weights)
            residual = targets[i] - scores[i]
            loss, row_gap = _compute_loss_and_gap(residual, duals[i], smoothing[i], low[i], high[i])
            primal_value, gap = primal_value + loss, gap + row_gap
            if row_gap > 0 or low[i] < duals[i] < high[i]:
                active[n_active] = i
                n_active += 1
        n_visits += n_train
        dual_value = primal_value - gap
        converged = gap <= tol * dual_value
        if converged or not n_active or n_visits >= max_passes * n_train:
            break

        round_start, target_gap, predicted_gap = n_visits, gap / _ROUND_GAP_RATIO, gap
        while predicted_gap > tol * dual_value and n_visits < round_start + _ROUND_PASSES * n_train:
            rng_key = shuffle_in_place(active[:n_active], rng_key)
            dual_value += _run_sweep(X, objective, duals, weights, active[:n_active], gaps)
            previous_gap, gap, n_kept, n_worst = gap, 0.0, 0, 0
            for i in active[:n_active]:
                # Branchless filters. `worst` gets the rows with over 4 times the mean gap.
                active[n_kept], worst[n_worst] = i, i
                n_kept += gaps[i] >= 0
                n_worst += gaps[i] * n_active > 4 * previous_gap
                gap += max(gaps[i], 0.0)
            n_visits, n_active = n_visits + n_active, n_kept
            if gap > previous_gap / 4:  # often caused by a few near-duplicates with opposite labels
                for _ in range(min(n_active // (2 * n_worst + 1), 30)):
                    dual_value += _run_sweep(X, objective, duals, weights, worst[:n_worst], gaps)
                    n_visits += n_worst
            predicted_gap = gap * min(gap / previous_gap, 1.0)  # `gap` predates the updates
            has_shrunk = n_visits >= round_start + n_train and n_active < 0.7 * n_train
            if has_shrunk and predicted_gap < target_gap:
                break  # the inactive rows may violate optimality by now
    for i in range(n_rows):
        if low[i] == high[i]:
            scores[i] = _score_row(indices, values, indptr[i], indptr[i + 1], weights)
    return n_visits // max(n_train, 1), converged


@fast_kernel
def descend_gram(
    gram: Floats,
    objective: Objective,
    duals: Floats,
    scores: Floats,
    tol: float,
    atol: float,
    max_passes: int,
) -> tuple[int, bool]:
    """Update `duals` in place, keeping `scores` equal to ``gram @ duals``.

    An update reads a row of `gram`, so a sweep skips rows with under half the mean duality gap.
    Returns the number of equivalent full passes, and whether the gap is within `tol` or `atol`.
    """
    targets, smoothing, low, high = objective
    n_rows = len(duals)
    order = np.empty(n_rows, np.uint32)
    rng_key, n_updates = 1, 0
    while True:
        primal_value, gap, n_violating = 0.0, 0.0, 0
        for i in range(n_rows):
            residual = targets[i] - scores[i]
            loss, row_gap = _compute_loss_and_gap(residual, duals[i], smoothing[i], low[i], high[i])
            primal_value, gap = primal_value + loss + duals[i] * scores[i] / 2, gap + row_gap
            if row_gap > 0:
                order[n_violating] = i
                n_violating += 1
        n_updates += 1  # computing the gap costs as much as one update
        converged = gap <= max(tol * (primal_value - gap), atol)
        if converged or n_updates >= max_passes * n_rows:
            return 1 + n_updates // n_rows, converged
        rng_key = shuffle_in_place(order[:n_violating], rng_key)
        for i in order[:n_violating]:
            residual = targets[i] - scores[i]
            _, row_gap = _compute_loss_and_gap(residual, duals[i], smoothing[i], low[i], high[i])
            if row_gap >= gap / (2 * n_violating):
                step = (residual - smoothing[i] * duals[i]) / (gram[i, i] + smoothing[i])
                new_dual = min(max(duals[i] + step, low[i]), high[i])
                step, duals[i] = new_dual - duals[i], new_dual
                for j in range(n_rows):
                    scores[j] += step * gram[i, j]
                n_updates += 1


@fast_kernel
def assign_duals(gram: Floats, rows: Array, values: Floats, duals: Floats, scores: Floats) -> None:
    """Set ``duals[rows] = values``, keeping `scores` equal to ``gram @ duals``."""
    for k, i in enumerate(rows):
        step, duals[i] = values[k] - duals[i], values[k]
        if step != 0:
            for j in range(len(scores)):
                scores[j] += step * gram[i, j]
