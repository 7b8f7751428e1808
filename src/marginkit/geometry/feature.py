"""The geometry-preserving feature of a labeled table (Pan et al. 2023), and a distance on it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_array, check_consistent_length

from marginkit.core.labels import encode_labels, validate_labels
from marginkit.core.sampling import sample_systematically
from marginkit.geometry.cholesky import compute_row_keys, pivoted_cholesky
from marginkit.geometry.profile import (
    compute_class_minima,
    compute_profile,
    compute_squared_distances,
    normalize_rows,
)
from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables import TableEncoder, to_frame

_SAMPLE_ROWS = 2048
_MATCHED_ROWS = 256
_MATCHED_AXES = 128
_LABEL_PENALTY = 1.0  # in squared distance, where the rows' mean squared norm is 1
_MAX_ROUNDS = 15
_MAX_ALIGNMENT_COST = 0.02  # a higher cost is one local optimum of many, and uninformative


class GeometryFeature(NamedTuple):
    """A labeled table, invariant to translation and rotation. The rows can be recovered from it."""

    coordinates: Floats  # (n_rows, rank): the rows, in their order, up to a rigid motion
    pivots: Ints  # (rank,): the row that defines each axis
    classes: Array
    codes: Ints  # each row's index in `classes`
    sample: Ints  # the rows that `geometry_distance` uses, sorted by class
    profile: Floats  # statistics of the sample, from which no row can be recovered


def geometry_feature(X: Table, y: Any) -> GeometryFeature:
    """Factor a table's centered Gram matrix by pivoted incomplete Cholesky.

    Time is of order n_rows x n_columns x rank, and memory of order n_rows x n_columns.

    Parameters
    ----------
    X : array or frame of shape (n_rows, n_columns)
        Numbers are not scaled. A table with text or missing values goes through `TableEncoder`.
    y : array of shape (n_rows,)

    Returns
    -------
    GeometryFeature

    Examples
    --------
    >>> feature = geometry_feature([[0, 0, 7], [3, 4, 7], [6, 8, 7]], ["a", "a", "b"])
    >>> np.abs(feature.coordinates).round(6).tolist()
    [[5.0], [0.0], [5.0]]
    """
    check_consistent_length(X, y)
    labels = encode_labels(validate_labels(y).ravel())
    rows = _as_numeric_array(X)
    rows = rows - rows[0]  # exact where a column's offset far exceeds its range
    rows -= rows.mean(axis=0)
    keys = compute_row_keys(normalize_rows(rows), labels.y_encoded)
    coordinates, pivots = pivoted_cholesky(rows, keys)
    sample = sample_systematically(labels.y_encoded, keys, _SAMPLE_ROWS, 2)
    profile = compute_profile(normalize_rows(coordinates[sample]), labels.y_encoded[sample])
    return GeometryFeature(coordinates, pivots, labels.classes, labels.y_encoded, sample, profile)


def geometry_distance(a: GeometryFeature, b: GeometryFeature) -> float:
    """Measure how far two labeled tables are from being the same problem.

    The distance is symmetric, and zero between a table and a copy that is rotated, mirrored,
    shifted, rescaled, shuffled or relabeled. The tables may differ in rows, columns and classes.
    Its square is the squared distance between the profiles, plus the mean squared distance between
    matched rows after alignment; the second term saturates at 0.02.

    Parameters
    ----------
    a, b : GeometryFeature

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> iris = geometry_feature(X, y)
    >>> round(geometry_distance(iris, geometry_feature(1 - X[::-1, ::-1], 2 - y[::-1])), 9)
    0.0
    >>> geometry_distance(iris, geometry_feature(X, np.arange(150) % 3)) > 0.5
    True
    """
    if not (isinstance(a, GeometryFeature) and isinstance(b, GeometryFeature)):
        types = f"{type(a).__name__} and {type(b).__name__}"
        raise ValueError(f"a and b must be results of geometry_feature(X, y), not {types}.")
    n_axes = min(max(a.coordinates.shape[1], b.coordinates.shape[1]), _MATCHED_AXES)
    with limit_blas_threads():
        first, second = _build_point_cloud(a, n_axes), _build_point_cloud(b, n_axes)
        cost = (_compute_alignment_cost(first, second) + _compute_alignment_cost(second, first)) / 2
    cost = _MAX_ALIGNMENT_COST * np.tanh(cost / _MAX_ALIGNMENT_COST)
    return float(np.sqrt(cost + np.sum((a.profile - b.profile) ** 2)))


class _PointCloud(NamedTuple):
    """Normalized rows, sorted by class."""

    rows: Floats
    y: Ints
    axes: Floats  # principal axes, as columns


def _as_numeric_array(X: Table) -> Floats:
    frame = to_frame(X)[0]
    if all(map(pd.api.types.is_numeric_dtype, set(frame.dtypes))) and frame.notna().all(axis=None):
        return np.asarray(check_array(frame.to_numpy(np.float64)))
    return np.asarray(TableEncoder().fit_transform(X))


def _build_point_cloud(feature: GeometryFeature, n_axes: int) -> _PointCloud:
    """Pad or truncate the sample to `n_axes` axes, plus one for the norm of the truncated part."""
    coordinates = normalize_rows(feature.coordinates[feature.sample])
    rows = np.zeros((len(coordinates), n_axes + 1))
    rows[:, : min(n_axes, coordinates.shape[1])] = coordinates[:, :n_axes]
    rows[:, -1] = np.linalg.norm(coordinates[:, n_axes:], axis=1)
    y = feature.codes[feature.sample]
    axes = np.linalg.eigh(rows.T @ rows)[1]
    # Orient each axis toward its longer tail and the rarer classes.
    rarity = len(y) / np.bincount(y)[y]
    projections = rows @ axes
    rare_class_shift = projections.var(axis=0) * (rarity @ projections) / rarity.sum()
    skewness = (projections**3).mean(axis=0) + rare_class_shift
    return _PointCloud(rows, y, axes * np.where(skewness < 0, -1, 1))


def _compute_alignment_cost(source: _PointCloud, target: _PointCloud) -> float:
    """Align `source` to `target` by alternating matching and rotation (iterative closest point).

    The pivots' frames coincide for copies, but pivots are extreme rows and change with a little
    noise, so the principal axes give a second initialization.
    """
    order = np.arange(len(source.y))
    selected = sample_systematically(source.y, order, _MATCHED_ROWS, 1)
    rows, y = source.rows[selected], source.y[selected]
    min_cost = np.inf
    for rotation in np.eye(rows.shape[1]), source.axes @ target.axes.T:
        previous_cost = np.inf
        for _ in range(_MAX_ROUNDS):
            matches, cost = _match_rows(rows @ rotation, y, target)
            min_cost = min(min_cost, cost)
            if cost > 0.999 * previous_cost or min_cost < 1e-20:
                break
            left, _, right = np.linalg.svd(rows.T @ matches)
            rotation, previous_cost = left @ right, cost
    return min_cost


def _match_rows(rows: Floats, y: Ints, target: _PointCloud) -> tuple[Floats, float]:
    """Pair the classes by assignment, then each row with its nearest under the label penalty."""
    distances = compute_squared_distances(rows, target.rows)
    nearest = compute_class_minima(distances, target.y)
    savings = np.maximum(nearest.min(axis=1, keepdims=True) + _LABEL_PENALTY - nearest, 0)
    by_class = np.add.reduceat(savings, np.flatnonzero(np.diff(y, prepend=-1)))
    source_classes, target_classes = linear_sum_assignment(by_class, maximize=True)
    paired_class = np.full(len(by_class), -1)
    paired_class[source_classes] = target_classes
    distances += _LABEL_PENALTY * (paired_class[y, None] != target.y)
    best = distances.argmin(axis=1)
    residuals = ((rows - target.rows[best]) ** 2).sum(axis=1)
    penalties = _LABEL_PENALTY * (paired_class[y] != target.y[best])
    return target.rows[best], float(np.mean(residuals + penalties))
