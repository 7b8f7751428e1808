"""Statistics of a labeled point cloud that are rotation-invariant and vary smoothly with it."""

import numpy as np

from marginkit.runtime.types import Floats, Ints

_QUANTILES = np.linspace(0.1, 0.9, 9)  # interior quantiles: an extreme would be one row's value
_N_AXES = 32
_N_CLASSES = 8
_EPSILON = 1e-3  # added to squared distances, so that duplicates are not at distance zero


def normalize_rows(rows: Floats) -> Floats:
    """Center the rows, and scale them to a mean squared norm of 1."""
    centered = rows - rows.mean(axis=0)
    centered /= np.abs(centered).max() or 1  # squares of huge or tiny values would not be finite
    return np.asarray(centered / (np.linalg.norm(centered) / np.sqrt(len(rows)) or 1))


def compute_squared_distances(a: Floats, b: Floats) -> Floats:
    """Return squared distances between normalized rows, to about 1e-15."""
    distances = (-2 * a) @ b.T
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.asarray(np.maximum(distances, 0, out=distances))


def compute_class_minima(distances: Floats, y_encoded: Ints) -> Floats:
    """Return each row's minimum distance to each class. Columns must be sorted by class."""
    return np.minimum.reduceat(distances, np.flatnonzero(np.diff(y_encoded, prepend=-1)), axis=1)


def compute_profile(rows: Floats, y_encoded: Ints) -> Floats:
    """Describe normalized rows, sorted by class, in 67 numbers.

    They are the standard deviations along the principal axes, the class priors, and quantiles of
    the rows' norms and of their margins, measured to the nearest rows and to the class means.
    """
    counts = np.bincount(y_encoded)
    gram = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    variances = np.maximum(np.linalg.eigvalsh(gram)[::-1] / len(rows), 0)
    means = np.add.reduceat(rows, np.cumsum(counts) - counts) / counts[:, None]
    distances = compute_squared_distances(rows, rows)
    np.fill_diagonal(distances, 4 * len(rows))  # farther than any two rows can be
    by_row = [
        np.linalg.norm(rows, axis=1),
        _compute_margins(compute_class_minima(distances, y_encoded), y_encoded),
        _compute_margins(compute_squared_distances(rows, means), y_encoded),
    ]
    classes = np.split(np.array(by_row), np.cumsum(counts)[:-1], axis=1)
    quantiles = np.mean([np.quantile(values, _QUANTILES, axis=1) for values in classes], axis=0)
    stds = np.sqrt(_pad_or_truncate(variances, _N_AXES) + _EPSILON**2)
    class_priors = _pad_or_truncate(np.sort(counts)[::-1] / len(rows), _N_CLASSES)
    return np.concatenate([stds, class_priors, quantiles.T.ravel() / np.sqrt(len(_QUANTILES))])


def _compute_margins(distances: Floats, y_encoded: Ints) -> Floats:
    """Compare the distance to a row's class with that to the nearest other.

    Margins shrink as dimensions are added, so they are divided by their root mean square.
    """
    is_same_class = y_encoded[:, None] == np.arange(distances.shape[1])
    same = np.sqrt(distances[is_same_class] + _EPSILON)
    other = np.sqrt(np.where(is_same_class, np.inf, distances).min(axis=1) + _EPSILON)
    margins = (other - same) / (other + same)
    return np.asarray(margins / np.sqrt(np.mean(margins**2) + _EPSILON))


def _pad_or_truncate(values: Floats, size: int) -> Floats:
    return np.pad(values[:size], (0, max(size - len(values), 0)))
