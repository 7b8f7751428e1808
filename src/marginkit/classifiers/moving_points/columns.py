"""Feature preprocessing: scaling, a canonical column order, and dimensionality reduction."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from sklearn.linear_model import ridge_regression

from marginkit.runtime.types import Floats, Ints

MAX_DIMENSIONS = 64  # the cost of a hyperplane's step is cubic in the dimension
SHRINKAGE = 2.0  # of a covariance matrix, multiplied by n_columns / n_rows
_N_TOP_COLUMNS = 16
_MAX_DIRECT_SIZE = 2000  # larger systems are solved by conjugate gradients


class PointScaling(NamedTuple):
    """Columns scaled to [-100, 100], in an order that depends only on their values."""

    column_indices: Ints  # excludes constant columns
    center: Floats  # of every input column
    scale: Floats

    def inverse_transform(self, points: Floats) -> Floats:
        restored = np.tile(self.center, (*points.shape[:-1], 1))
        restored[..., self.column_indices] += points * self.scale
        return restored

    def unscale_axes(self, axes: Floats) -> tuple[Floats, Floats]:
        """Convert axes over the scaled columns to weights on the input columns, and offsets."""
        weights = np.zeros((*axes.shape[:-1], len(self.center)))
        weights[..., self.column_indices] = axes / self.scale
        return weights, -weights @ self.center


def fit_scaling(X: Floats) -> tuple[PointScaling, Floats]:
    """Return the fitted scaling, and X transformed by it."""
    low, high = X.min(axis=0) / 2, X.max(axis=0) / 2
    center, scale = low + high, (high - low) / 100
    columns = np.flatnonzero(scale > 1e-16 * np.maximum(np.abs(high), 1e-200))
    if not len(columns):
        return PointScaling(np.zeros(1, np.intp), center, np.ones(1)), np.zeros((len(X), 1))
    sample = (X[:: 1 + len(X) // 4096, columns] - center[columns]) / scale[columns]
    columns = columns[np.argsort(np.sin(np.arange(1, len(sample) + 1)) @ sample, kind="stable")]
    scaled = X.take(columns, axis=1)
    scaled -= center[columns]
    scaled /= scale[columns]
    return PointScaling(columns, center, scale[columns]), scaled


def compute_shrunk_scales(variances: Floats) -> Floats:
    """Shrink standard deviations halfway to their mean, so rare categories are not inflated."""
    return np.asarray((variances * variances.mean(axis=-1, keepdims=True)) ** 0.25)


def fit_projection(X: Floats, y_encoded: Ints, weights: Floats) -> Floats:
    """Return a projection matrix of shape (n_dimensions, n_columns). Overwrites X.

    Its rows are the ridge discriminants, and the columns that best separate the classes.
    """
    n_columns, totals = X.shape[1], np.bincount(y_encoded, weights)
    n_classes, balanced = len(totals), weights / totals[y_encoded] / len(totals)
    n_axes = min(n_classes - 1, MAX_DIMENSIONS - _N_TOP_COLUMNS)
    X -= balanced @ X
    X *= np.sqrt(balanced)[:, None]
    targets = np.sqrt(balanced)[:, None] * (helmert(n_classes).T * np.sqrt(n_classes))[y_encoded]
    class_means, variances = targets.T @ X, np.einsum("ij,ij->j", X, X) + 1e-6
    between_variances = (class_means**2).sum(axis=0)
    scales = compute_shrunk_scales(variances - 0.999 * between_variances)
    X /= scales
    if n_axes < n_classes - 1:
        targets = targets @ np.linalg.svd(class_means / scales, full_matrices=False).U[:, :n_axes]
    shrinkage = SHRINKAGE * n_columns * (weights @ weights) / weights.sum() ** 2
    solver = "cholesky" if min(X.shape) <= _MAX_DIRECT_SIZE else "sparse_cg"
    ridge = max(shrinkage, 1e-3) * float((variances / scales**2).mean())
    axes = ridge_regression(X, targets, ridge, solver=solver, check_input=False)
    axes = axes.reshape(n_axes, n_columns)
    squared_norms = ((X @ axes.T) ** 2).sum(axis=0) + 1e-30
    axes *= np.sqrt(variances.mean() / squared_norms)[:, None]  # as for a column
    top_columns = np.argsort(-between_variances / variances, kind="stable")[:_N_TOP_COLUMNS]
    return np.vstack([axes / scales, np.arange(n_columns) == top_columns[:, None]])
