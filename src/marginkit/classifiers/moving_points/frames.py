"""Coordinate frames for the boundary between two classes: a normal axis, then tangent axes.

Along any axis of a frame, the within-class standard deviation is about 1.
"""

from typing import NamedTuple

import numpy as np

from marginkit.classifiers.moving_points.columns import SHRINKAGE, compute_shrunk_scales
from marginkit.runtime.jit import fast_kernel
from marginkit.runtime.types import Bools, Floats, Ints

_ANGLES = np.radians([0, 30, -30, 60, -60, 90])
_MAX_ROTATED_DIMENSIONS = 6  # in more dimensions, rotating within one plane gains nothing
_N_COLUMN_FRAMES = 2
_N_BINS = 6


class Geometry(NamedTuple):
    """Statistics of two equally weighted classes."""

    origin: Floats  # the midpoint of the centroids
    half_difference: Floats  # from the origin to the positive centroid
    stds: Floats  # of each column
    contrast: Floats  # the positive class's covariance minus the negative class's
    axes: Floats  # (n_dimensions, n_dimensions), whitening; the first is the linear discriminant


def compute_geometries(X: Floats, y: Ints, weights: Floats, code_matrix: Bools) -> list[Geometry]:
    """Return the geometry of each binary subproblem in `code_matrix`, for class indices y."""
    n_dims, totals = X.shape[1], np.bincount(y, weights)
    means, moments = np.empty((len(totals), n_dims)), np.empty((len(totals), n_dims * n_dims))
    for k, total in enumerate(totals):
        indices = np.flatnonzero(y == k)
        root_weights = np.sqrt(weights[indices] / total)
        rows = X.take(indices, axis=0) * root_weights[:, None]
        means[k], moments[k] = root_weights @ rows, (rows.T @ rows).ravel()
    masses = code_matrix @ totals
    proportions = code_matrix * totals / masses[..., None]
    centroids = proportions @ means
    covariances = (proportions @ moments).reshape(-1, 2, n_dims, n_dims)
    covariances -= centroids[..., None] * centroids[..., None, :]
    half_difference, within = (centroids[:, 1] - centroids[:, 0]) / 2, covariances.mean(axis=1)

    # Shrink the correlations, more strongly for a small effective sample size.
    variances = np.einsum("cii->ci", within)
    stds = np.sqrt(np.maximum(variances, 0) + half_difference**2) + 1e-6
    scales = compute_shrunk_scales(np.maximum(variances, 0) + 1e-3 * half_difference**2 + 1e-6) ** 2
    n_rows = 4 / (code_matrix @ np.bincount(y, weights**2) / masses**2).sum(axis=1)
    shrinkage = np.maximum(SHRINKAGE * n_dims / n_rows, 1e-3)
    variances += (shrinkage * np.maximum((variances / scales).mean(axis=1), 1e-3))[:, None] * scales
    variances[stds < 1e-4] = 1e12  # no row constrains the boundary along a constant column
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    axes = _reflect_axes(whitening, (whitening @ half_difference[..., None])[..., 0])
    origins, contrasts = centroids.mean(axis=1), covariances[:, 1] - covariances[:, 0]
    return list(map(Geometry, origins, half_difference, stds, contrasts, axes, strict=True))


def _reflect_axes(axes: Floats, direction: Floats) -> Floats:
    """Reflect each set of axes so that the first points along `direction`."""
    signs = np.where(direction[:, 0] < 0, -1.0, 1.0)
    householder = direction.copy()
    householder[:, 0] += signs * (np.linalg.norm(direction, axis=1) + 1e-30)
    householder /= np.linalg.norm(householder, axis=1, keepdims=True)
    axes = axes - 2 * householder[..., None] * (householder[:, None] @ axes)
    axes[:, 0] *= -signs[:, None]
    return axes


def draw_random_frame(geometry: Geometry, rng: np.random.Generator) -> Floats:
    """Return randomly rotated axes whose normal points toward the positive centroid."""
    axes = np.linalg.qr(rng.normal(size=geometry.axes.shape))[0] @ geometry.axes
    return np.asarray(axes if axes[0] @ geometry.half_difference >= 0 else -axes)


def make_spline_frames(
    geometry: Geometry, reference: Geometry, rows: Floats, y_weights: Floats, n_splines: int
) -> Floats:
    """Return the frames to try, of shape (n_frames, 1 + n_splines, n_dimensions).

    `rows` are relative to the origin. Frames with the same `reference` rotate in one direction.
    """
    n_dims = len(geometry.axes)
    if n_dims == 1:
        return geometry.axes[None]
    normal, tangents = geometry.axes[0], _sort_tangents(geometry)[:n_splines]
    angles = _ANGLES if n_dims <= _MAX_ROTATED_DIMENSIONS else _ANGLES[:1]
    frames = np.zeros((len(angles) + _N_COLUMN_FRAMES, 1 + n_splines, n_dims))
    frames[:, 0], frames[: len(angles), 1:] = normal, tangents
    if len(angles) > 1:
        cos, sin, tangent = np.cos(angles)[:, None], np.sin(angles)[:, None], tangents[0]
        pair = np.array([tangent, _sort_tangents(reference)[0]]) @ np.linalg.inv(reference.axes)
        tangent = tangent if np.dot(*pair) >= 0 else -tangent
        frames[: len(angles), 0] = cos * normal + sin * tangent
        frames[: len(angles), 1] = cos * tangent - sin * normal
    # The other frames use columns as tangents, except for one that dominates the normal.
    discriminant = normal * (normal @ geometry.half_difference)
    sums, masses = _bin_residuals(rows, y_weights, discriminant, geometry.stds)
    scores = (sums**2 / (masses + 1e-12)).sum(axis=1)  # the variance that each column explains
    ranked, dominant = np.argsort(-scores), np.argsort(-np.abs(normal) * geometry.stds)
    for frame, excluded in zip(frames[len(angles) :], dominant, strict=False):
        columns = ranked[ranked != excluded][:n_splines]
        frame[1 + np.arange(n_splines), columns] = 1 / geometry.stds[columns]
    return frames


def _sort_tangents(geometry: Geometry) -> Floats:
    """Sort tangent directions by the difference in class variance, which curves a boundary."""
    tangents = geometry.axes[1:]
    eigenvalues, eigenvectors = np.linalg.eigh(tangents @ geometry.contrast @ tangents.T)
    return np.asarray(eigenvectors.T[np.argsort(-np.abs(eigenvalues))] @ tangents)


@fast_kernel
def _bin_residuals(
    rows: Floats, y_weights: Floats, discriminant: Floats, stds: Floats
) -> tuple[Floats, Floats]:
    """Return the sums of the discriminant's residuals, and of the weights, by column and bin."""
    n_dims = len(stds)
    sums, masses = np.zeros((n_dims, _N_BINS)), np.zeros((n_dims, _N_BINS))
    for i in range(len(rows)):
        half_log_odds = 0.0
        for j in range(n_dims):
            half_log_odds += rows[i, j] * discriminant[j]
        residual = y_weights[i] - abs(y_weights[i]) * np.tanh(half_log_odds)
        for j in range(n_dims):
            bin_index = int(min(max(2 * rows[i, j] / stds[j] + _N_BINS / 2, 0.0), _N_BINS - 1.0))
            sums[j, bin_index] += residual
            masses[j, bin_index] += abs(y_weights[i])
    return sums, masses
