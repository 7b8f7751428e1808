"""Pairwise similarity within a block of rows, and the gaps that set near-duplicates apart.

Each measure is on a log scale, where the gap between a row's k-th and (k + 1)-th most similar rows
is about exponential with a mean of `scale / k`, provided that the rows are independent. The scale
is estimated per row from its more distant neighbors, so it follows the local dimension.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import as_c_contiguous, fast_kernel
from marginkit.runtime.types import Array, Bools, Floats, Ints

MEASURE_NAMES = ("match", "jitter_0", "jitter_1", "jitter_2")
MAX_NEAR_DUPLICATES = 20  # per row
_N_NEIGHBORS = 64
_N_QUANTILES = 9
_MAX_TIE_PROBABILITY = 0.1  # a column with more ties is discrete, and has no jitter
_MIN_SHARED_INFORMATION = 0.4


class Measure(NamedTuple):
    """A similarity between rows, and the limits of its test."""

    similarity: Array  # (n_rows, n_rows); -inf on the diagonal
    min_similarity: Array  # per row: less similar rows are never its near-duplicates
    min_gap: float
    min_scale: float
    tolerance: float  # how far below the typical near-duplicate another one may be


class Gaps(NamedTuple):
    """Each row's most significant gap."""

    p_values: Floats
    cutoffs: Floats  # the similarity of the last neighbor before the gap


def compute_measures(X: Floats, names: Collection[str] = MEASURE_NAMES) -> dict[str, Measure]:
    """Return those of the measures `names` that apply to a block.

    "match" is minus the information in the values that two rows do not share. "jitter_k" is minus
    the log distance in the continuous columns, without the k that differ most, plus the discrete
    columns' match per continuous dimension.
    """
    columns = as_c_contiguous(X.T)
    codes, frequencies, quantiles = _describe_columns(columns, np.argsort(columns, axis=1))
    information, measures = -np.log(frequencies), {}
    if "match" in names:
        limits = (_MIN_SHARED_INFORMATION - 1) * information.sum(axis=0)
        measures["match"] = Measure(-_sum_mismatches(codes, information), limits, 2.0, 1.0, 1e-3)

    ties = frequencies - np.float32(1 / len(X))
    is_continuous = ties.mean(axis=1) <= _MAX_TIE_PROBABILITY
    n_continuous = int(is_continuous.sum())
    if trims := [k for k in range(min(3, n_continuous - 1)) if f"jitter_{k}" in names]:
        distances = _sum_trimmed_squares(quantiles[is_continuous])
        mismatches = _sum_mismatches(codes[~is_continuous], information[~is_continuous])
        # Rounded values that tie are on average this far apart before rounding.
        floor = (ties[is_continuous] ** 2).sum(axis=0)[:, None] / 6 + np.float32(1e-12)
        for k in trims:
            similarity = np.log(distances[k] + floor) / -2 - mismatches / (n_continuous - k)
            limits, min_scale = np.full(len(X), -np.inf), 1 / (n_continuous - k)
            measures[f"jitter_{k}"] = Measure(similarity, limits, 0.5, min_scale, 0.3)
    for measure in measures.values():
        np.fill_diagonal(measure.similarity, -np.inf)
    return measures


def find_gaps(measure: Measure) -> Gaps:
    """Test each row for a few neighbors that are far more similar to it than all others."""
    n_rows = len(measure.similarity)
    n_neighbors = min(_N_NEIGHBORS, n_rows // 2)
    nearest = np.sort(measure.similarity, axis=1)[:, ::-1][:, :n_neighbors].astype(np.float64)
    k = np.arange(1, min(MAX_NEAR_DUPLICATES, n_neighbors // 2) + 1)
    inside, outside = nearest[:, k - 1], nearest[:, k]
    scales = np.maximum((outside - nearest[:, -1:]) / np.log(n_neighbors / k), measure.min_scale)
    # The weights 1 / (k * (k + 1)) sum to 1, which corrects for trying every k.
    log_p = np.log(k * (k + 1)) - k * (inside - outside) / scales
    is_eligible = (inside - outside >= measure.min_gap) & (inside > measure.min_similarity[:, None])
    log_p = np.where(is_eligible, log_p, 0)
    best = np.arange(n_rows), log_p.argmin(axis=1)
    return Gaps(np.exp(log_p[best]), inside[best])


def find_links(measure: Measure, gaps: Gaps, max_p_value: float) -> Bools:
    """Return the pairs that lie before each other's gap, or are as similar as such pairs are."""
    is_significant = gaps.p_values <= max_p_value
    links = measure.similarity >= np.where(is_significant, gaps.cutoffs, np.inf)[:, None]
    if is_significant.mean() < 0.25:
        return np.asarray(links & links.T)
    # Where many rows have near-duplicates, those in dense regions have no gap around them.
    typical = np.median(gaps.cutoffs[is_significant]) - measure.tolerance
    is_similar = measure.similarity >= np.maximum(typical, measure.min_similarity)[:, None]
    is_similar[is_similar.sum(axis=1) > MAX_NEAR_DUPLICATES] = False
    return np.asarray((links | is_similar) & (links | is_similar).T)


@fast_kernel
def _describe_columns(columns: Floats, orders: Ints) -> tuple[Array, Array, Array]:
    """Return each value's code, its frequency, and its quantile, interpolated between a few."""
    n_rows = columns.shape[1]
    codes = np.empty(columns.shape, np.int32)
    frequencies = np.empty(columns.shape, np.float32)
    quantiles = np.empty(columns.shape, np.float32)
    for column in range(len(columns)):
        values, order, start = columns[column], orders[column], 0
        for stop in range(1, n_rows + 1):
            if stop < n_rows and values[order[stop]] == values[order[start]]:
                continue
            segment = (start + stop - 1) * (_N_QUANTILES - 1) // (2 * n_rows)
            low = values[order[segment * n_rows // (_N_QUANTILES - 1)]]
            high = values[order[min((segment + 1) * n_rows // (_N_QUANTILES - 1), n_rows - 1)]]
            fraction = (values[order[start]] - low) / (high - low) if high > low else 0.5
            for row in order[start:stop]:
                codes[column, row], frequencies[column, row] = start, (stop - start) / n_rows
                quantiles[column, row] = (segment + fraction) / (_N_QUANTILES - 1)
            start = stop
    return codes, frequencies, quantiles


@fast_kernel
def _sum_mismatches(codes: Array, information: Array) -> Array:
    n_columns, n_rows = codes.shape
    sums = np.zeros((n_rows, n_rows), np.float32)
    for row in range(n_rows):
        row_sums = sums[row]
        for column in range(n_columns):
            code, weight, others = codes[column, row], information[column, row], codes[column]
            for other in range(n_rows):
                row_sums[other] += weight * np.float32(others[other] != code)
    return sums


@fast_kernel
def _sum_trimmed_squares(columns: Array) -> Array:
    """Return the squared distances without their 0, 1 and 2 largest terms."""
    n_columns, n_rows = columns.shape
    sums = np.zeros((3, n_rows, n_rows), np.float32)
    for row in range(n_rows):
        largest, second, rest = sums[0, row], sums[1, row], sums[2, row]
        for column in range(n_columns):
            value, others = columns[column, row], columns[column]
            for other in range(n_rows):
                square = (others[other] - value) * (others[other] - value)
                smaller = min(square, largest[other])
                largest[other] = max(square, largest[other])
                rest[other] += min(smaller, second[other])
                second[other] = max(smaller, second[other])
        for other in range(n_rows):
            second[other] += rest[other]
            largest[other] += second[other]
    return sums
