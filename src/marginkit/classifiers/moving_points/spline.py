"""A surface that is a sum of one-dimensional splines, and its training.

A frame is a normal axis followed by tangent axes. Each spline maps one tangent coordinate to a
shift along the normal. `y_weights` are sample weights, negated for the negative class.
"""

from typing import NamedTuple

import numpy as np

from marginkit.classifiers.moving_points import training
from marginkit.classifiers.moving_points.boundaries import PointBoundaries, TrainingResult
from marginkit.classifiers.moving_points.frames import Geometry, make_spline_frames
from marginkit.classifiers.moving_points.training import Schedule
from marginkit.runtime.jit import as_c_contiguous, fast_kernel
from marginkit.runtime.types import Floats, Ints

SPLINES = ("cubic", "pchip")
STEP_SCALINGS = ("none", "sqrt", "log")
END_DAMPING = 0.5  # multiplies the steps of the first and last knots
_RIDGE = 0.1  # the fraction of `tension` that shrinks a knot's value toward zero
_BLOCK_ROWS = 256
_POSITION, _VALUE, _SLOPE = range(3)  # the rows of one spline's (3, n_points) knot array
_NO_SCALING, _SQRT_SCALING = STEP_SCALINGS.index("none"), STEP_SCALINGS.index("sqrt")
# Columns of the sums per knot. Each class has two: its rows' tangent and normal offsets.
_FORCE, _WEIGHT, _NEGATIVE, _POSITIVE, _N_SUMS = 0, 1, 2, 4, 6


class SplineLearner(NamedTuple):
    schedule: Schedule
    n_splines: int
    n_points: int
    pchip: bool
    scaling: int  # an index into STEP_SCALINGS

    def train_boundaries(
        self, geometry: Geometry, reference: Geometry, rows: Floats, y_weights: Floats, seed: int
    ) -> TrainingResult:
        """Train a surface per frame on centered `rows` of shape (n_batches, batch_size, n_dims)."""
        n_dims, per_epoch = rows.shape[2], min(self.schedule.batches_per_epoch, len(rows))
        sample, sample_weights = rows[:per_epoch].reshape(-1, n_dims), y_weights[:per_epoch].ravel()
        n_splines = min(self.n_splines, n_dims - 1)
        frames = make_spline_frames(geometry, reference, sample, sample_weights, n_splines)
        n_frames, knots = len(frames), _initialize_knots(frames[:, 1:] @ sample.T, self.n_points)
        states, errors = training.initialize_states(n_frames, self.schedule)
        for k, frame in enumerate(frames):
            _train_surface(knots[k], frame @ rows.mT, y_weights, self, states[k], errors[k])
        origins = np.tile(geometry.origin, (n_frames, 1))
        no_points = np.empty((n_frames, 0, n_dims))
        surfaces = PointBoundaries(origins, frames, np.zeros(n_frames), knots, no_points)
        return TrainingResult(surfaces, states[:, training.BEST_MARGIN], errors)

    def compute_displacements(self, surfaces: PointBoundaries, rows: Floats) -> Floats:
        members = np.zeros(len(surfaces.offsets), np.intp)
        return compute_displacements(surfaces, as_c_contiguous(rows)[None], members)


def _initialize_knots(sample: Floats, n_points: int) -> Floats:
    """Return knots of value zero, positioned halfway between a uniform grid and the quantiles."""
    steps = np.arange(n_points) / (n_points - 1)
    ranks = (0.01 + 0.98 * steps) * (sample.shape[-1] - 1)
    quantiles = np.sort(sample)[..., ranks.round().astype(np.intp)]
    first, last = quantiles[..., :1], quantiles[..., -1:]
    knots = np.zeros((*sample.shape[:-1], 3, n_points))
    knots[..., _POSITION, :] = (quantiles + first + steps * np.maximum(last - first, 0.1)) / 2
    return knots


def compute_control_points(surfaces: PointBoundaries) -> Floats:
    """Return each spline's knots as points on its surface, with the other tangents at zero."""
    n_surfaces, n_splines, _, n_points = surfaces.knots.shape
    points = np.zeros((n_surfaces, 1 + n_splines, max(n_splines * n_points, 1)))
    for coordinates, knots in zip(points, surfaces.knots, strict=True):
        for spline, positions in enumerate(knots[:, _POSITION]):
            coordinates[1 + spline, spline * n_points : (spline + 1) * n_points] = positions
        for spline in range(n_splines):
            add_spline(knots[spline], coordinates[1 + spline], 1.0, coordinates[0])
    points[:, 0] += surfaces.offsets[:, None]
    return np.asarray(surfaces.origins[:, None] + (np.linalg.pinv(surfaces.axes) @ points).mT)


@fast_kernel
def compute_displacements(surfaces: PointBoundaries, projected: Floats, members: Ints) -> Floats:
    """Return the signed displacement of the rows ``projected[members[k]]`` from surface k."""
    origins, axes, offsets, knots, _ = surfaces
    displacements = np.empty((len(offsets), projected.shape[1]))
    for start in range(0, projected.shape[1], _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        for k in range(len(offsets)):
            coordinates = np.dot(axes[k], projected[members[k]][start:stop].T)
            for axis in range(len(coordinates)):
                shift = offsets[k] if axis == 0 else 0.0
                for j in range(origins.shape[1]):
                    shift += axes[k, axis, j] * origins[k, j]
                for i in range(coordinates.shape[1]):
                    coordinates[axis, i] -= shift
            _subtract_splines(knots[k], coordinates, displacements[k][start:stop])
    return displacements


@fast_kernel
def set_slopes(knots: Floats, pchip: bool) -> None:
    """Set the slopes of one spline: a clamped cubic, or PCHIP with zero end slopes."""
    positions, values, slopes = knots[_POSITION], knots[_VALUE], knots[_SLOPE]
    multipliers = np.zeros(len(positions))
    for k in range(1, len(positions) - 1):
        before, after = positions[k] - positions[k - 1], positions[k + 1] - positions[k]
        # `before` and `after` are the adjacent interval widths, `left` and `right` their slopes.
        left, right = (values[k] - values[k - 1]) / before, (values[k + 1] - values[k]) / after
        if not pchip:  # forward elimination for a continuous second derivative
            pivot = 2 * (before + after) - after * multipliers[k - 1]
            multipliers[k] = before / pivot
            slopes[k] = (3 * (after * left + before * right) - after * slopes[k - 1]) / pivot
        elif left * right > 0:
            denominator = (2 * after + before) * right + (after + 2 * before) * left
            slopes[k] = 3 * (before + after) * left * right / denominator
        else:
            slopes[k] = 0
    for k in range(len(positions) - 2, 0, -1):
        slopes[k] -= multipliers[k] * slopes[k + 1]


@fast_kernel
def add_spline(knots: Floats, x: Floats, sign: float, values: Floats) -> None:
    """Add `sign` times a spline, constant beyond its ends. The loop order lets it vectorize."""
    first_value = sign * knots[_VALUE, 0]
    for i in range(len(x)):
        values[i] += first_value
    for k in range(knots.shape[1] - 1):
        start, width = knots[_POSITION, k], knots[_POSITION, k + 1] - knots[_POSITION, k]
        delta = knots[_VALUE, k + 1] - knots[_VALUE, k]
        start_slope, end_slope = knots[_SLOPE, k] * width, knots[_SLOPE, k + 1] * width
        quadratic = 3 * delta - 2 * start_slope - end_slope  # cubic Hermite coefficients
        cubic = start_slope + end_slope - 2 * delta
        for i in range(len(x)):
            t = min(max((x[i] - start) / width, 0.0), 1.0)
            values[i] += sign * t * (start_slope + t * (quadratic + t * cubic))


@fast_kernel
def _subtract_splines(knots: Floats, coordinates: Floats, displacements: Floats) -> None:
    """Fill `displacements` from `coordinates`, of shape (1 + n_splines, n_rows)."""
    for i in range(len(displacements)):
        displacements[i] = coordinates[0, i]
    for spline in range(len(knots)):
        add_spline(knots[spline], coordinates[1 + spline], -1.0, displacements)


@fast_kernel
def _train_surface(
    best: Floats, X: Floats, y_weights: Floats, learner: SplineLearner, state: Floats, curve: Floats
) -> None:
    """Backfit `best` on minibatches X, keeping the lowest-loss epoch. `curve` gets the errors."""
    schedule, per_epoch = learner.schedule, min(learner.schedule.batches_per_epoch, len(X))
    knots, monitored = best.copy(), np.empty((per_epoch, y_weights.shape[1]))
    displacements, epoch_weights = monitored[0], y_weights[:per_epoch].ravel()  # a shared buffer
    for epoch in range(len(curve)):
        for batch in range(per_epoch):
            if epoch == 0 or len(X) > 1:  # a single batch is kept current by the updates
                _subtract_splines(knots, X[batch], monitored[batch])
        if training.record_epoch(monitored.ravel(), epoch_weights, schedule, state, curve, epoch):
            training.copy_array(knots, best)
        if state[training.STOPPED]:
            break
        rate, margin = state[training.LEARNING_RATE], state[training.MARGIN]
        # The smoothness penalty, which moves each knot toward the mean of its neighbors.
        tension = schedule.tension * max(margin, 0.5) ** 2 * len(knots)
        for iteration in range(epoch * per_epoch, (epoch + 1) * per_epoch):
            batch = iteration % len(X)
            if len(X) > 1:
                _subtract_splines(knots, X[batch], displacements)
            for k in range(len(knots)):
                spline, x, weights = knots[k], X[batch][1 + k], y_weights[batch]
                sums = accumulate_forces(spline, x, displacements, weights, learner.scaling, margin)
                add_spline(spline, x, 1.0, displacements)
                move_knots(spline, sums, rate, schedule.max_step, tension)
                set_slopes(spline, learner.pchip)
                add_spline(spline, x, -1.0, displacements)


@fast_kernel
def accumulate_forces(
    knots: Floats, x: Floats, displacements: Floats, y_weights: Floats, scaling: int, margin: float
) -> Floats:
    """Sum per knot: margin violations, their weights, and offsets of correctly classified rows."""
    positions, nearest = knots[_POSITION], np.zeros(len(x), np.uint64)
    sums = np.zeros((len(positions), _N_SUMS))
    for k in range(1, len(positions)):
        midpoint = (positions[k - 1] + positions[k]) / 2
        for i in range(len(x)):
            nearest[i] += np.uint64(x[i] > midpoint)
    violators, n_violators = np.empty(len(x), np.uint64), 0
    for i in range(len(x)):  # branchless, because these branches would be unpredictable
        knot, row_margin = nearest[i], displacements[i] * np.copysign(1.0, y_weights[i])
        weight = abs(y_weights[i]) * (row_margin > 0)
        column = np.uint64(_NEGATIVE + (_POSITIVE - _NEGATIVE) * (y_weights[i] > 0))
        sums[knot, column] += weight * (x[i] - positions[knot])
        sums[knot, column + np.uint64(1)] += weight * row_margin
        violators[np.uint64(n_violators)] = i
        n_violators += row_margin < margin
    for i in violators[:n_violators]:
        knot, row_margin = nearest[i], displacements[i] * np.copysign(1.0, y_weights[i])
        distance, damping = np.sqrt((x[i] - positions[knot]) ** 2 + row_margin**2), 1.0
        if scaling != _NO_SCALING:
            damping += np.sqrt(distance) if scaling == _SQRT_SCALING else np.log(1 + distance)
        sums[knot, _FORCE] -= y_weights[i] * (margin - row_margin) / damping
        sums[knot, _WEIGHT] += abs(y_weights[i]) / damping
    return sums


@fast_kernel
def move_knots(knots: Floats, sums: Floats, rate: float, max_step: float, tension: float) -> None:
    """Update one spline's knots in place, from the sums of `accumulate_forces`."""
    positions, values = knots[_POSITION], knots[_VALUE]
    last = len(positions) - 1
    min_spacing = (positions[last] - positions[0]) / (4 * last)
    for k in range(last + 1):
        neighbor_mean = (values[max(k - 1, 0)] + values[min(k + 1, last)]) / 2
        force = sums[k, _FORCE] + tension * (neighbor_mean - (1 + _RIDGE) * values[k])
        step = rate * force / (sums[k, _WEIGHT] + tension * (1 + _RIDGE) + 1)
        step = min(max(step, -max_step), max_step)
        column = _POSITIVE if step > 0 else _NEGATIVE
        tangent, normal = sums[k, column], sums[k, column + 1]
        if k == 0 or k == last:
            step *= END_DAMPING
        elif normal > 0:  # step toward the correctly classified rows on that side
            length = np.sqrt(tangent**2 + normal**2)
            position = positions[k] + abs(step) * tangent / length
            if positions[k - 1] + min_spacing < position < positions[k + 1] - min_spacing:
                positions[k], step = position, step * normal / length
        values[k] += step
