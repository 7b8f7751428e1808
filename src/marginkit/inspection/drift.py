"""Two-sample tests of each column of a table against its training distribution."""

import calendar
import math
from itertools import compress

import numpy as np
import pandas as pd

from marginkit.core.formatting import truncate_text
from marginkit.runtime.types import Array, Floats, Table
from marginkit.tables import Column, TableEncoder
from marginkit.tables.distributions import (
    MAX_SAMPLE_ROWS,
    N_INTERVALS,
    PARTITIONS,
    ColumnDistributions,
    append_nonzero_measures,
    compute_measures,
    compute_sampling_keys,
    count_intervals,
)
from marginkit.tables.encoding.frames import match_columns

SIGNIFICANCE = 0.05
MIN_EFFECT_SIZE = 0.075
_MEASURE_NOUNS = {
    "length": " length",
    "frequent": " fraction of frequent words",
    "nonzero": " nonzero value",
}


class DriftMonitor:
    """Keeps a uniform sample of a table's rows, which does not depend on how it is batched."""

    def __init__(self, encoder: TableEncoder, training: ColumnDistributions) -> None:
        self.encoder, self.training, self.n_rows = encoder, training, 0
        self.keys = np.zeros(0, np.uint64)
        self.values = np.zeros((len(training.names), 0))
        self.zero_inflated = list(compress(training.names, np.equal(training.measures, "nonzero")))

    def add_batch(self, X: Table) -> None:
        """Measure those of the next rows that enter the sample."""
        has_names = hasattr(self.encoder, "feature_names_in_")
        frame, columns = match_columns(X, self.encoder.columns_, fitted_with_names=has_names)
        keys = compute_sampling_keys(self.n_rows, self.n_rows + len(frame))
        self.n_rows += len(frame)
        if not len(frame):
            return
        pooled = np.append(self.keys, keys)
        rank = min(len(pooled), MAX_SAMPLE_ROWS) - 1
        max_key = np.partition(pooled, rank)[rank]
        if len(rows := np.flatnonzero(keys <= max_key)):
            added = compute_measures(frame.iloc[rows], columns, self.training.frequent_hashes)
            added = append_nonzero_measures(added, self.zero_inflated)
            self.values = np.hstack([self.values[:, self.keys <= max_key], added.values])
            self.keys = pooled[pooled <= max_key]

    def test_columns(self) -> pd.DataFrame:
        """Return the frame of `detect_drift` for the rows so far."""
        training, values = self.training, np.sort(self.values)
        n_present = np.count_nonzero(~np.isnan(values), axis=1)
        old = _tabulate(training.counts, training.n_present, training.n_rows)
        new = _tabulate(count_intervals(values, training.bounds), n_present, len(self.keys))
        names = pd.Index(training.names)
        is_tested = np.column_stack([~np.isnan(training.bounds[0]), ~names.duplicated()])
        is_tested &= (old[1] > 0) & (new[1] > 0)
        rates = np.array([counts / np.maximum(totals, 1) for counts, totals in (old, new)])
        effects = np.where(is_tested, np.abs(rates[1] - rates[0]), 0)
        p_values = np.ones(effects.shape)
        p_values[is_tested] = compute_p_values(*(array[is_tested] for array in (*old, *new)))
        # A partition's effect is its total variation distance, with a last part for other values.
        differences = np.where(is_tested, rates[1] - rates[0], 0)[:, :-1]
        distances = (np.abs(differences).sum(axis=1) + np.abs(differences.sum(axis=1))) / 2
        is_partition = np.isin(training.measures, PARTITIONS)
        effects[is_partition, :-1] = distances[is_partition, None]

        columns = {column.name: column for column in self.encoder.columns_ if column.used}
        index = pd.Index(list(columns), name="column")
        column_indices = index.get_indexer(names)
        n_tests = np.bincount(column_indices, is_tested.sum(axis=1)).clip(1) * len(index)
        p_values = np.minimum(p_values * n_tests[column_indices, None], 1)  # Bonferroni
        is_drifted = (p_values <= SIGNIFICANCE) & (effects >= MIN_EFFECT_SIZE)
        # Select each column's largest change that is drift or, if none is, its largest change.
        ranks = 2 * is_drifted + effects + np.abs(rates[1] - rates[0]) / 1e3
        order = np.lexsort((-ranks.max(axis=1), column_indices))
        rows = order[np.unique(column_indices[order], return_index=True)[1]]
        intervals = ranks[rows].argmax(axis=1)
        drifted, changes = is_drifted[rows, intervals], [""] * len(index)
        for position in np.flatnonzero(drifted):
            row, column = rows[position], columns[index[position]]
            median = values[row, n_present[row] // 2] if n_present[row] else np.nan
            changes[position] = _describe_change(
                column, training, row, intervals[position], rates, median
            )
        min_p_values = np.ones(len(index))
        np.minimum.at(min_p_values, column_indices, p_values.min(axis=1))
        fields = {"effect_size": effects[rows, intervals], "p_value": min_p_values}
        return pd.DataFrame(fields | {"drifted": drifted, "change": changes}, index)


def compute_p_values(count_a: Array, total_a: Array, count_b: Array, total_b: Array) -> Floats:
    """Test two proportions for equality, by the G-test with Yates's continuity correction."""
    pooled_rate = (count_a + count_b) / np.maximum(total_a + total_b, 1)
    excess = count_a - total_a * pooled_rate
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    half_statistic = sum(
        _compute_relative_entropy(np.maximum(total * rate + sign * side * excess, 0), total * rate)
        for total, sign in ((total_a, 1), (total_b, -1))
        for rate, side in ((pooled_rate, 1), (1 - pooled_rate, -1))
    )
    return np.asarray(np.vectorize(math.erfc, [float])(np.sqrt(np.maximum(half_statistic, 0))))


def _compute_relative_entropy(observed: Floats, expected: Floats) -> Floats:
    """Compute SciPy's `rel_entr`, whose import would add 5% to a short run of the command."""
    return np.asarray(
        observed * np.log(np.maximum(observed, 1e-300) / np.maximum(expected, 1e-300))
    )


def _tabulate(counts: Array, n_present: Array, n_rows: int) -> tuple[Array, Array]:
    """Return the count and the total of each interval, and in a last column of missing values."""
    totals = np.column_stack(
        [np.tile(n_present[:, None], N_INTERVALS), np.full_like(n_present, n_rows)]
    )
    return np.column_stack([counts, n_rows - n_present]), totals


def _describe_change(
    column: Column,
    training: ColumnDistributions,
    row: int,
    interval: int | np.intp,
    rates: Floats,
    median: float,
) -> str:
    measure, (old_rate, new_rate) = training.measures[row], rates[:, row, interval]

    def format_value(value: float) -> str:
        if measure == "time":
            return str(np.datetime64(int(np.floor(value)), "D"))
        if measure == "frequent":
            return f"{value:z.0%}"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"

    if interval == N_INTERVALS or np.isnan(training.bounds[0, row, interval]):
        subject, (old_rate, new_rate) = "missing", rates[:, row, -1]
    elif measure == "bucket":
        return "the frequencies of its values"
    elif measure == "weekday":
        subject = calendar.day_name[int(interval)]
    elif measure == "category":
        is_named = interval < min(len(column.categories), N_INTERVALS - 1)
        subject = repr(truncate_text(column.categories[interval])) if is_named else "other values"
    elif measure == "frequent" and column.kind != "text":
        is_frequent = training.bounds[1, row, interval] >= 1
        subject = "values that were frequent" if is_frequent else "rare or new values"
    else:
        noun = _MEASURE_NOUNS.get(measure, "")
        low, high = training.bounds[:, row, interval]
        if np.isfinite(low):
            subject = f"{noun.strip() or 'values'} in [{format_value(low)}, {format_value(high)}]"
        elif not np.isnan(median) and (
            (old := format_value(training.medians[row])) != (new := format_value(median))
        ):
            return f"median{noun} {old} to {new}"
        else:
            subject = f"{noun.strip() or 'values'} up to {format_value(high)}"
    return f"{subject} {old_rate:.0%} to {new_rate:.0%}"
