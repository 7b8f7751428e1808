"""Repeating columns whose levels predict the label: entities, or possibly fair features.

A level of an entity column, such as a patient, has about one label. A level of a column such as a
ZIP code only shifts the odds. Both are measured on pairs of rows of the same level.
"""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Bools, Floats, Ints

_MIN_LEVELS = 6
_MANY_LEVELS = 30
MAX_LEVEL_FRACTION = 0.25  # a more frequent value is a placeholder, such as "guest"
_MIN_PAIRS = 20
_MIN_Z_SCORE = 4
_MIN_AGREEMENT, _HIGH_AGREEMENT, _FULL_AGREEMENT = 0.05, 0.5, 0.9
_MIN_FEATURE_CORRELATION = 0.3
_MIN_LEVELS_PER_CLASS = 3
_MAX_SAMPLE_PAIRS, _MAX_SAMPLE_COLUMNS = 2000, 48


class RepeatingColumn(NamedTuple):
    """A column whose levels predict the label beyond what their order does."""

    column_index: int
    level_ids: Ints  # -1 for a missing value or a placeholder
    agreement: float  # Cohen's kappa between the labels of two rows of one level
    is_entity: bool
    is_decimal: bool


def find_repeating_columns(
    X: Floats, is_nominal: Bools, y_encoded: Ints, candidates: Ints
) -> list[RepeatingColumn]:
    """Test the columns `candidates` of the distinct rows `X`, in which NaN is missing."""
    shuffled = np.random.default_rng(0).permutation(len(X))
    results = (_test_column(X, is_nominal, y_encoded, index, shuffled) for index in candidates)
    return [result for result in results if result]


def _test_column(
    X: Floats, is_nominal: Bools, y_encoded: Ints, index: int, shuffled: Ints
) -> RepeatingColumn | None:
    values, counts = np.unique(X[:, index], return_counts=True)
    is_level = ~np.isnan(values) & (counts <= MAX_LEVEL_FRACTION * len(X))
    counts = counts[is_level]
    n_repeating = np.count_nonzero(counts > 1)
    if n_repeating < _MIN_LEVELS or counts.sum() - len(counts) < max(_MIN_PAIRS, 0.02 * len(X)):
        return None
    level_ids = np.where(is_level, np.cumsum(is_level) - 1, -1)[values.searchsorted(X[:, index])]
    rows = shuffled[np.argsort(level_ids[shuffled], kind="stable")][-counts.sum() :]
    levels, starts = level_ids[rows], np.cumsum(counts) - counts
    within = np.array([rows[:-1], rows[1:]])[:, levels[:-1] == levels[1:]]
    agreement, z_score = _compute_kappa(*y_encoded[within])
    if agreement < _MIN_AGREEMENT or z_score < _MIN_Z_SCORE:
        return None

    # Pairs from adjacent levels agree as well if the column is a smooth numeric feature.
    next_levels = (levels + 1) % len(counts)
    offsets = np.arange(len(rows)) % counts[next_levels]
    adjacent = np.array([rows, rows[starts[next_levels] + offsets]])
    smoothness = _compute_kappa(*y_encoded[adjacent])[0] / agreement
    is_smooth = not is_nominal[index] and smoothness > min(1 / 3, 1 - 1.5 * _MIN_Z_SCORE / z_score)
    if is_smooth and agreement < _FULL_AGREEMENT:  # with full agreement, it may be sorted ids
        return None
    correlation = _compute_feature_correlation(X, is_nominal, y_encoded, within, adjacent)
    is_clustered = correlation >= _MIN_FEATURE_CORRELATION
    if not is_clustered and (is_smooth or n_repeating < _MANY_LEVELS):
        return None
    n_classes = y_encoded.max() + 1
    levels_per_class = np.bincount(np.unique(levels * n_classes + y_encoded[rows]) % n_classes)
    is_entity = bool(
        agreement >= (_HIGH_AGREEMENT if is_clustered else _FULL_AGREEMENT)
        and len(rows) >= np.count_nonzero(~np.isnan(X[:, index])) / 2
        and np.median(levels_per_class) >= _MIN_LEVELS_PER_CLASS
    )
    is_decimal = bool((values[is_level] % 1).any())
    if is_decimal:  # a measurement, unless it repeats throughout
        is_repeating = int(counts[counts > 1].sum()) > 0.75 * len(rows)
        is_entity &= bool(agreement >= _FULL_AGREEMENT) and is_repeating
    return RepeatingColumn(int(index), level_ids, agreement, is_entity, is_decimal)


def _compute_kappa(first: Ints, second: Ints) -> tuple[float, float]:
    """Return Cohen's kappa of paired labels, and its z-score if the labels are independent."""
    priors = np.bincount(np.r_[first, second]) / (2 * len(first))
    chance = np.sum(priors**2)
    if (1 - chance) * len(first) < 5:
        return 0.0, 0.0
    excess = np.mean(first == second) - chance
    variance = (chance + chance**2 - 2 * np.sum(priors**3)) / len(first)
    return float(excess / (1 - chance)), float(excess / np.sqrt(variance))


def _compute_feature_correlation(
    X: Floats, is_nominal: Bools, y_encoded: Ints, within: Ints, adjacent: Ints
) -> float:
    """Return the median intraclass correlation, given the label, of the columns that vary by row.

    Columns that the level determines are left out: a ZIP code determines its latitude too.
    """
    columns = np.arange(X.shape[1])[:: -(-X.shape[1] // _MAX_SAMPLE_COLUMNS)]

    def compute_dispersion(pairs: Ints) -> Floats:
        pairs = pairs[:, y_encoded[pairs[0]] == y_encoded[pairs[1]]]
        pairs = pairs[:, :: 1 + pairs.shape[1] // _MAX_SAMPLE_PAIRS]
        differences = np.nan_to_num(np.abs(np.subtract(*X[pairs[..., None], columns])))
        mismatch_rates = np.count_nonzero(differences, axis=0) / max(len(differences), 1)
        mean_differences = differences.sum(axis=0) / max(len(differences), 1)
        return np.asarray(np.where(is_nominal[columns], np.sqrt(mismatch_rates), mean_differences))

    inner, outer = compute_dispersion(within), compute_dispersion(adjacent)
    varies = (inner > 0) & (outer > 0)
    return float(1 - np.median(inner[varies] / outer[varies]) ** 2) if varies.any() else 0.0
