"""A hyperplane through as many control points as it has dimensions, and its training."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from marginkit.classifiers.moving_points import training
from marginkit.classifiers.moving_points.boundaries import PointBoundaries, TrainingResult
from marginkit.classifiers.moving_points.frames import Geometry, draw_random_frame
from marginkit.classifiers.moving_points.training import Schedule
from marginkit.runtime.jit import fast_kernel, inline_kernel
from marginkit.runtime.random import hash_to_uint32
from marginkit.runtime.types import Floats

_MIN_POINT_DISTANCE = 0.5  # between control points, in within-class standard deviations


class PlaneLearner(NamedTuple):
    schedule: Schedule
    random_init: bool

    def train_boundaries(
        self, geometry: Geometry, reference: Geometry, rows: Floats, y_weights: Floats, seed: int
    ) -> TrainingResult:
        """Train one plane on minibatches of `rows`, which are relative to the geometry's origin."""
        origin, axes, schedule = geometry.origin, geometry.axes, self.schedule
        if self.random_init:  # start between a row of each class, and do not regularize toward it
            axes = draw_random_frame(geometry, np.random.default_rng(seed))
            shift = rows[0, [0, -1]].mean(axis=0)
            origin, rows, schedule = origin + shift, rows - shift, schedule._replace(tension=0.0)
        plane = make_initial_plane(len(axes)).copy()
        states, errors = training.initialize_states(1, schedule)
        _train_plane(plane, rows @ axes.T, y_weights, schedule, states[0], errors[0])
        points, normal = origin + np.linalg.solve(axes, plane[:-1].T).T, plane[-1:] @ axes
        offsets, knots = np.zeros(1), np.empty((1, 0, 3, 2))
        planes = PointBoundaries(points[:1], normal[None], offsets, knots, points[None])
        return TrainingResult(planes, states[:, training.BEST_MARGIN], errors)

    def compute_displacements(self, planes: PointBoundaries, rows: Floats) -> Floats:
        """Return each row's signed displacement from each plane, of shape (n_planes, n_rows)."""
        normals = planes.axes[:, 0]
        offsets = np.vecdot(normals, planes.origins) + planes.offsets
        return np.asarray(normals @ rows.T - offsets[:, None])


@cache
def make_initial_plane(n_dims: int) -> Floats:
    """Return a plane array: control points on a regular simplex, then the normal (axis 0)."""
    plane = np.zeros((n_dims + 1, n_dims))
    plane[:-1, 1:], plane[-1, 0] = helmert(n_dims).T * np.sqrt(2 * np.log(n_dims)), 1
    return plane


@inline_kernel
def _dot_rows(a: Floats, i: int, b: Floats, k: int) -> float:
    total = 0.0
    for j in range(a.shape[1]):
        total += a[i, j] * b[k, j]
    return total


@fast_kernel
def _train_plane(
    best: Floats, X: Floats, y_weights: Floats, schedule: Schedule, state: Floats, curve: Floats
) -> None:
    """Train the plane array `best` in place on minibatches X, keeping the lowest-loss epoch."""
    plane, (n_batches, n_rows, n_dims) = best.copy(), X.shape
    per_epoch = min(schedule.batches_per_epoch, n_batches)
    simplex, displacements = best.copy(), np.empty(per_epoch * n_rows)
    monitored_weights = y_weights[:per_epoch].ravel()
    for epoch in range(len(curve)):
        offset = _dot_rows(plane, 0, plane, n_dims)
        for batch in range(per_epoch):
            rows = X[batch]
            for i in range(n_rows):
                displacements[batch * n_rows + i] = _dot_rows(rows, i, plane, n_dims) - offset
        if training.record_epoch(displacements, monitored_weights, schedule, state, curve, epoch):
            training.copy_array(plane, best)
        if state[training.STOPPED]:
            break
        for iteration in range(epoch * per_epoch, (epoch + 1) * per_epoch):
            batch = iteration % n_batches
            respace_points(plane, simplex, iteration)
            rate, margin = state[training.LEARNING_RATE], state[training.MARGIN]
            move_points(plane, X[batch], y_weights[batch], rate, margin, schedule)


@fast_kernel
def respace_points(plane: Floats, simplex: Floats, iteration: int) -> None:
    """Move the points within their plane onto a regular simplex, mirrored at random each time.

    Otherwise points drift together, and an update then rotates the plane in the wrong direction.
    """
    n_dims = plane.shape[1]
    offset, sign = _dot_rows(plane, 0, plane, n_dims), 1.0 if plane[n_dims, 0] >= 0 else -1.0
    for j in range(1, n_dims):
        flip = 1.0 if hash_to_uint32(iteration * n_dims + j) >> 31 else -1.0
        for k in range(n_dims):
            simplex[k, j] *= flip
    for k in range(n_dims):  # reflect the initial plane onto this one
        coefficient = _dot_rows(simplex, k, plane, n_dims) / (1 + abs(plane[n_dims, 0]))
        for j in range(n_dims):
            plane[k, j] = simplex[k, j] + (offset - coefficient) * plane[n_dims, j]
        plane[k, 0] -= coefficient * sign


@fast_kernel
def move_points(
    plane: Floats, rows: Floats, y_weights: Floats, rate: float, margin: float, schedule: Schedule
) -> None:
    """Update each control point in place, from the rows of one minibatch that are nearest to it."""
    n_dims = plane.shape[1]
    offset, products = _dot_rows(plane, 0, plane, n_dims), np.dot(rows, plane.T)
    half_norms, force, mass = np.zeros(n_dims), np.zeros(n_dims), np.zeros(n_dims)
    directions = np.zeros((2 * n_dims, n_dims))  # to correctly classified rows, by point and class
    for k in range(n_dims):
        half_norms[k] = _dot_rows(plane, k, plane, k) / 2
    for i in range(len(rows)):
        nearest, min_distance, weight = 0, np.inf, abs(y_weights[i])
        for k in range(n_dims):
            distance = half_norms[k] - products[i, k]
            nearest = k if distance < min_distance else nearest
            min_distance = min(distance, min_distance)
        row_margin = (products[i, n_dims] - offset) * (1 if y_weights[i] > 0 else -1)
        if row_margin < margin:
            force[nearest] -= y_weights[i] * (margin - row_margin)
            mass[nearest] += weight
        if row_margin > 0:
            slot = 2 * nearest + (y_weights[i] > 0)
            for j in range(n_dims):
                directions[slot, j] += weight * (rows[i, j] - plane[nearest, j])

    moved, tension = plane.copy(), schedule.tension
    for k in range(n_dims):
        step = rate * (force[k] - tension * plane[k, 0]) / (mass[k] + tension + 1)
        step = min(max(step, -schedule.max_step), schedule.max_step)
        slot = 2 * k + (step > 0)
        length = np.sqrt(_dot_rows(directions, slot, directions, slot))
        is_directed = length > 0
        if is_directed:
            for j in range(n_dims):
                moved[k, j] += abs(step) / length * directions[slot, j]
            squared_norm = _dot_rows(moved, k, moved, k)
            for other in range(n_dims):
                product = _dot_rows(moved, k, moved, other)
                squared_distance = squared_norm + 2 * (half_norms[other] - product)
                is_directed &= other == k or squared_distance > _MIN_POINT_DISTANCE**2
        if not is_directed:
            for j in range(n_dims):
                moved[k, j] = plane[k, j] + step * plane[n_dims, j]
        half_norms[k] = _dot_rows(moved, k, moved, k) / 2
    if update_normal(moved):
        training.copy_array(moved, plane)


@fast_kernel
def update_normal(plane: Floats) -> bool:
    """Recompute the normal, keeping its orientation. Return False if the points are degenerate.

    Gram-Schmidt gives the same vector as a singular value decomposition, and is faster.
    """
    n_dims = plane.shape[1]
    basis = np.zeros((n_dims, n_dims))
    for k in range(n_dims):
        for j in range(n_dims):
            basis[k, j] = plane[k + 1, j] - plane[0, j] * (k + 1 < n_dims)
        for earlier in range(k):
            overlap = _dot_rows(basis, k, basis, earlier)
            for j in range(n_dims):
                basis[k, j] -= overlap * basis[earlier, j]
        length = np.sqrt(_dot_rows(basis, k, basis, k))
        if length < _MIN_POINT_DISTANCE / 5:
            return False
        for j in range(n_dims):
            basis[k, j] /= length
    for j in range(n_dims):
        plane[n_dims, j] = basis[n_dims - 1, j]
    return True
