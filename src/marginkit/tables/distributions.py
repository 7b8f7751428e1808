"""Each column's training distribution, as the number of rows in a few intervals of its measures.

A measure is one number per row, such as a value, a category's index or the length of a text. No
stored bound is a value that fewer than five rows share.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Array, Floats, Ints
from marginkit.tables.encoding.categories import match_categories
from marginkit.tables.encoding.column_types import Column
from marginkit.tables.encoding.conversion import stack_numeric_inputs
from marginkit.tables.encoding.date_features import DATE_PARTS
from marginkit.tables.encoding.supervised.hashing import combine_hashes, hash_strings
from marginkit.tables.parsing.strings import NA_TOKENS, factorize_strings

MAX_SAMPLE_ROWS = 5000
N_INTERVALS = 32
#: These measures have one interval per value. The others have intervals between quantiles.
PARTITIONS = ("category", "bucket", "weekday")
_QUANTILES = np.array([0.05, *np.arange(1, 10) / 10, 0.95])
_MIN_COUNT = 5
_MIN_ZERO_FRACTION = 0.25  # of a column whose nonzero values are also a measure
_TOLERANCE = 2e-7  # relative, so that a value stays in its interval as float32
_MAX_TEXT_LENGTH = 200  # of the prefix whose words are counted


class ColumnDistributions(NamedTuple):
    """One row per measure. A column's first measure is NaN exactly where the column is missing."""

    names: tuple[str, ...]  # of the columns
    measures: tuple[str, ...]
    bounds: Floats  # (2, n_measures, N_INTERVALS): closed intervals; NaN if unused
    counts: Ints  # (n_measures, N_INTERVALS)
    n_present: Ints
    medians: Floats
    n_rows: int
    frequent_hashes: Array  # 32 bits of the hash of each frequent level or word


class Measures(NamedTuple):
    """The measures of some rows."""

    names: tuple[str, ...]
    measures: tuple[str, ...]
    values: Floats  # (n_measures, n_rows)


def compute_sampling_keys(start: int, stop: int) -> Array:
    """Return a pseudorandom key for each row index. The rows of smallest key form the sample."""
    indices = np.arange(start, stop, dtype=np.uint64)
    return combine_hashes(indices, indices)


def fit_distributions(frame: pd.DataFrame, columns: list[Column]) -> ColumnDistributions | None:
    """Summarize the used `columns` of the training table, or return None if it is too small."""
    used = {index: column for index, column in enumerate(columns) if column.used}
    if not used or len(frame) < 2 * _MIN_COUNT:
        return None
    keys = compute_sampling_keys(0, len(frame))
    rows = np.argpartition(keys, min(len(keys), MAX_SAMPLE_ROWS) - 1)[:MAX_SAMPLE_ROWS]
    sample = frame.iloc[rows[keys[rows].argsort()]]
    # One half selects the frequent tokens and the other counts them, so the count is unbiased.
    n_selecting, hashes = len(sample) // 2, [np.zeros(0, np.uint32)]
    for index, column in used.items():
        if _has_open_vocabulary(column):
            row_indices, strings = factorize_strings(sample.iloc[:n_selecting, index])
            tokens, string_indices = _hash_tokens(column, strings)
            repeats = np.bincount(row_indices % len(strings), minlength=len(strings))
            distinct, inverse = np.unique(tokens, return_inverse=True)
            hashes.append(distinct[np.bincount(inverse, repeats[string_indices]) >= _MIN_COUNT])
    frequent_hashes = np.unique(np.concatenate(hashes))
    measured = compute_measures(sample, used, frequent_hashes)
    names, measures, values = append_nonzero_measures(measured, _find_zero_inflated(measured))
    values[np.equal(measures, "frequent"), :n_selecting] = np.nan
    values.sort()
    n_present = np.count_nonzero(~np.isnan(values), axis=1)
    quantiles, is_shared = _compute_quantiles(values, n_present)
    bounds = _build_intervals(quantiles, is_shared)
    n_categories = {c.name: len(c.categories) + (not c.has_infrequent) for c in used.values()}
    for index in np.flatnonzero(np.isin(measures, PARTITIONS)).tolist():
        sizes = {"category": n_categories[names[index]], "weekday": 7, "bucket": N_INTERVALS}
        levels = np.arange(N_INTERVALS)
        bounds[:, index] = np.where(levels < sizes[measures[index]], levels, np.nan)
    counts, medians = count_intervals(values, bounds), quantiles[:, len(_QUANTILES) // 2].copy()
    return ColumnDistributions(
        names, measures, bounds, counts, n_present, medians, len(sample), frequent_hashes
    )


def compute_measures(
    frame: pd.DataFrame, columns: dict[int, Column], frequent_hashes: Array
) -> Measures:
    """Return the measures of `columns`, which are keyed by their index in `frame`."""
    inputs, sources = stack_numeric_inputs(frame, columns)
    rows = []
    for index, column in columns.items():
        if column.kind not in ("number", "date"):
            pairs = _measure_strings(column, frame.iloc[:, index], frequent_hashes)
            rows += [(column.name, *pair) for pair in pairs]
    for index, start in sorted(
        zip(*np.unique(sources, return_index=True), strict=True), key=lambda pair: pair[1]
    ):
        name, is_date = columns[index].name, columns[index].kind == "date"
        rows.append((name, "time" if is_date else "value", inputs[start]))
        if is_date:
            rows.append((name, "weekday", inputs[start + DATE_PARTS.index("weekday")]))
    names, measures, values = zip(*rows, strict=True)
    return Measures(names, measures, np.array(values, dtype=np.float64))


def append_nonzero_measures(measured: Measures, names: Sequence[str]) -> Measures:
    """Add the nonzero values of the numeric columns `names`, whose zeros would dilute a change."""
    rows = {name: row for row, name in enumerate(measured.names)}
    values = measured.values[[rows[name] for name in names]]
    return Measures(
        (*measured.names, *names),
        measured.measures + ("nonzero",) * len(names),
        np.vstack([measured.values, np.where(values == 0, np.nan, values)]),
    )


def count_intervals(sorted_values: Floats, bounds: Floats) -> Ints:
    """Count each measure's values in each of its intervals."""
    counts = [
        values.searchsorted(high, "right") - values.searchsorted(low)
        for values, low, high in zip(sorted_values, *bounds, strict=True)
    ]
    return np.where(np.isnan(bounds[0]), 0, counts).astype(np.int64)


def _find_zero_inflated(measured: Measures) -> list[str]:
    """Return the numeric columns with many zeros, whose other values vary."""
    names = []
    for name, measure, values in zip(*measured, strict=True):
        if measure == "value" and np.mean(values == 0) >= _MIN_ZERO_FRACTION:
            nonzero = values[np.abs(values) > 0]
            if len(nonzero) >= 2 * _MIN_COUNT and np.ptp(nonzero) > 0:
                names.append(name)
    return names


def _has_open_vocabulary(column: Column) -> bool:
    return column.kind not in ("number", "date") and (column.is_hashed or column.has_infrequent)


def _measure_strings(
    column: Column, values: pd.Series, frequent_hashes: Array
) -> Iterator[tuple[str, Floats]]:
    row_indices, strings = factorize_strings(values)
    is_missing = np.array([s in NA_TOKENS and s not in column.categories for s in strings])

    def expand(measure: Array) -> Floats:
        return np.asarray(np.where(is_missing, np.nan, measure)[row_indices])

    if column.has_indicators:
        index_of = {name: index for index, name in enumerate(column.categories)}
        matches = match_categories(column, [s for s in strings if s and s not in index_of])
        strings = [matches.get(string, string) for string in strings]
        indices = [index_of.get(string, len(index_of)) for string in strings]
        yield "category", expand(np.minimum(indices, N_INTERVALS - 1))
    elif column.kind == "text":
        yield "length", expand(np.array([len(string) for string in strings]))
    else:
        yield "bucket", expand(hash_strings([s.lower() for s in strings]) % N_INTERVALS)
    if _has_open_vocabulary(column):
        tokens, string_indices = _hash_tokens(column, strings)
        n_frequent = np.bincount(string_indices, np.isin(tokens, frequent_hashes), len(strings))
        n_tokens = np.bincount(string_indices, minlength=len(strings))
        yield "frequent", expand(n_frequent / np.maximum(n_tokens, 1))


def _hash_tokens(column: Column, strings: list[str]) -> tuple[Array, Ints]:
    """Hash each level, or each word of a text. Also return the index of each one's string."""
    tokens, indices = pc.utf8_lower(pa.array(strings, pa.string())), np.arange(len(strings))
    if column.kind == "text":
        words = pc.utf8_split_whitespace(pc.utf8_slice_codeunits(tokens, 0, _MAX_TEXT_LENGTH))
        tokens, indices = words.flatten(), np.asarray(pc.list_parent_indices(words))
    encoded = tokens.dictionary_encode()
    hashes = combine_hashes(
        hash_strings([column.name]), hash_strings(encoded.dictionary.to_pylist())
    )
    return hashes.astype(np.uint32)[np.asarray(encoded.indices)], indices


def _compute_quantiles(sorted_values: Floats, n_present: Ints) -> tuple[Floats, Array]:
    """Return quantiles as means of disjoint runs of five values, and whether the five are equal."""
    n_runs = np.maximum(n_present // _MIN_COUNT, 1)
    starts = _MIN_COUNT * (n_runs[:, None] * _QUANTILES).astype(np.intp)
    rows = np.arange(len(sorted_values))[:, None, None]
    runs = sorted_values[rows, starts[:, :, None] + np.arange(_MIN_COUNT)]
    is_shared = runs[:, :, 0] == runs[:, :, -1]
    return np.where(is_shared, runs[:, :, 0], runs.mean(axis=2)), is_shared


def _build_intervals(quantiles: Floats, is_shared: Array) -> Floats:
    """Return the intervals up to each quantile, below each shared one, and three central ones."""
    margins = _TOLERANCE * np.abs(quantiles) + 1e-300
    is_new = np.diff(quantiles, prepend=-np.inf) > 0
    above, below = quantiles + margins, quantiles - margins
    upper = [np.where(is_new, above, np.nan), np.where(is_new & is_shared, below, np.nan)]
    n_tails = 2 * len(_QUANTILES)
    bounds = np.full((2, len(quantiles), N_INTERVALS), np.nan)
    bounds[0, :, :n_tails], bounds[1, :, :n_tails] = -np.inf, np.hstack(upper)
    bounds[:, :, n_tails : n_tails + 3] = below[:, 1:4], above[:, -2:-5:-1]
    bounds[0, np.isnan(bounds[1])] = np.nan
    return bounds
