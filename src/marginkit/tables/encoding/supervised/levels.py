"""Target encoding: the count and the shrunken mean label of each level, cross-fitted."""

import hashlib
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from marginkit.core.normalization import normalize_category
from marginkit.runtime.types import Floats, Ints
from marginkit.tables.encoding.supervised.hashing import (
    Hashes,
    combine_hashes,
    find_hashes,
    hash_strings,
)
from marginkit.tables.encoding.supervised.solver import N_FOLDS
from marginkit.tables.encoding.supervised.supervision import Supervision
from marginkit.tables.parsing.strings import factorize_strings

_MIN_NOMINAL_FRACTION = 0.8
_PRIOR_COUNT = 2.0  # a level's mean is shrunk as if it had this many more rows of the overall mean
_MAX_LEVEL_LENGTH = 40  # a longer value is digested first, which bounds the memory
_MAX_LEVELS_WITH_SINGLETONS = 50_000


class Levels(NamedTuple):
    """A column's values as normalized strings."""

    strings: list[str]
    indices: Ints  # of each row, into `strings`
    hashes: Hashes  # of each row


def hash_levels(values: pd.Series) -> Levels:
    """Hash each row's value, ignoring case and dtype. A missing value is the empty string."""
    indices, strings = factorize_strings(values)
    indices = indices % len(strings)
    keys = [
        normalize_category(s) if len(s) <= _MAX_LEVEL_LENGTH else _digest_text(s) for s in strings
    ]
    return Levels(strings, indices, hash_strings(keys)[indices])


def _digest_text(text: str) -> str:
    return hashlib.blake2b(text.casefold().encode(errors="replace"), digest_size=8).hexdigest()


def hash_combinations(levels: Mapping[str, Levels], columns: tuple[str, ...]) -> Hashes:
    """Hash each row's combination of levels in `columns`."""
    return reduce(combine_hashes, (levels[name].hashes for name in columns))


class LevelTable(NamedTuple):
    """Values by hashed level. Those of an unseen level are 0."""

    columns: tuple[str, ...]  # one, or two for pairs of levels
    vocabulary: Hashes  # sorted
    values: Floats  # (n_levels, n_values), in float32

    def get_values(self, hashes: Hashes) -> Floats:
        indices = find_hashes(self.vocabulary, hashes)
        values = np.zeros((len(hashes), self.values.shape[1]))
        values[indices >= 0] = self.values[indices[indices >= 0]]
        return values


def fit_level_table(
    columns: tuple[str, ...], hashes: Hashes, supervision: Supervision
) -> tuple[LevelTable, Floats]:
    """Tabulate each level's log count, then its mean residuals. Also return held-out values.

    A training row's count excludes its group, and its means exclude its fold.
    """
    vocabulary, indices, n_rows = np.unique(hashes, return_inverse=True, return_counts=True)
    weights, n_levels = supervision.weights, len(vocabulary)
    min_count = 1 if n_levels <= _MAX_LEVELS_WITH_SINGLETONS else 2
    weighted = weights[:, None] * np.column_stack([np.ones(len(weights)), supervision.residuals])
    fold_levels = supervision.folds * n_levels + indices
    fold_sums = sum_by_level(fold_levels, weighted, N_FOLDS * n_levels)
    sums = fold_sums.reshape(N_FOLDS, n_levels, -1).sum(axis=0)
    group_levels = pd.factorize(supervision.group_ids * n_levels + indices)[0]

    def summarize_sums(counts: Floats, sums: Floats) -> Floats:
        return np.column_stack([np.log1p(counts), sums[:, 1:] / (sums[:, :1] + _PRIOR_COUNT)])

    other_counts = sums[indices, 0] - np.bincount(group_levels, weights)[group_levels]
    held_out = summarize_sums(other_counts, sums[indices] - fold_sums[fold_levels])
    held_out[n_rows[indices] - np.bincount(group_levels)[group_levels] < min_count] = 0
    values, is_stored = summarize_sums(sums[:, 0], sums).astype(np.float32), n_rows >= min_count
    return LevelTable(columns, vocabulary[is_stored], values[is_stored]), held_out


def sum_by_level(level_indices: Ints, values: Floats, n_levels: int = 0) -> Floats:
    """Sum the rows of `values` within each level."""
    return np.column_stack([np.bincount(level_indices, column, n_levels) for column in values.T])


def measure_code_effect(numbers: Floats, supervision: Supervision) -> float:
    """Return a z-score of whether a number's rows differ from those of the adjacent numbers.

    It is 0 if the adjacent numbers share much of the effect, as those of a measurement do. Trees
    would compare a measurement with its cross-fitted target mean, and so recover held-out labels.
    """
    indices = np.unique(numbers, return_inverse=True)[1]
    weights, residuals = supervision.weights, supervision.residuals
    _, held_out = fit_level_table((), indices, supervision)
    sums = sum_by_level(indices, weights[:, None] * residuals)
    means = sums / np.bincount(indices, weights)[:, None]
    means = np.concatenate([means[:1], means, means[-1:]])
    differences = residuals - (means[:-2] + means[2:])[indices] / 2
    scores = weights[:, None] * held_out[:, 1:]
    is_nominal = np.vdot(scores, differences) >= _MIN_NOMINAL_FRACTION * np.vdot(scores, residuals)
    return supervision.compute_z_score(held_out[:, 1:], differences) if is_nominal else 0.0
