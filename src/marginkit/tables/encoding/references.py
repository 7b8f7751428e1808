"""Reference rows: each column's training distribution, in a form that holds no training row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marginkit.runtime.types import Array, Floats, Ints, Table

MAX_SAMPLE_ROWS = 1000
_MAX_REFERENCE_ROWS = 32
_MIN_COUNT = 5  # of the rows behind a stored value


class Summands(NamedTuple):
    """Encoded rows, split into values that each depend on one input column.

    The first values are the features, without the parts of supervised ones that the rest hold.
    """

    values: Floats  # (n_rows, n_summands)
    sources: Array  # each summand's input column; "" for the remainder of a supervised feature
    feature_indices: Ints  # the feature that each summand adds to


def split_features(encoder: Any, X: Table) -> Summands:
    """Encode `X` with a fitted `TableEncoder`, and split its features by input column."""
    features, sources = np.array(encoder.transform(X)), encoder.feature_sources_.copy()
    blocks = [Summands(features, sources, np.arange(len(sources)))]
    for name, (indices, values) in encoder.decompose(X).items():
        features[:, indices] -= values
        sources[indices] = ""
        blocks.append(Summands(values, np.full(len(indices), name, dtype=object), indices))
    return Summands(*map(np.hstack, zip(*blocks, strict=True)))


def fit_references(encoder: Any, frame: pd.DataFrame) -> Summands:
    """Return the reference rows of the table that `encoder` was fitted on."""
    sample = frame.iloc[select_sample_rows(len(frame))]
    if encoder.supervised_:  # a substituted value forms pairs with the values of another row
        rng = np.random.default_rng(0)
        names = sorted(sample.columns, key=str)
        sample = pd.DataFrame({n: sample[n].array[rng.permutation(len(sample))] for n in names})
        sample = sample[frame.columns]
    summands = split_features(encoder, sample)
    return summands._replace(values=compute_reference_rows(summands.values, summands.sources))


def select_sample_rows(n_rows: int) -> Ints:
    """Return the sorted indices of a fixed random sample of at most `MAX_SAMPLE_ROWS` rows."""
    size = min(n_rows, MAX_SAMPLE_ROWS)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def get_quantile_ranks(n_rows: int, n_quantiles: int) -> Ints:
    """Return the middle index of each of `n_quantiles` equal parts of `n_rows` sorted rows.

    >>> get_quantile_ranks(12, 3).tolist()
    [2, 6, 10]
    """
    return (2 * np.arange(n_quantiles) + 1) * n_rows // (2 * n_quantiles)


def compute_reference_rows(features: Floats, sources: Array) -> Floats:
    """Return evenly spaced quantiles of each input column, in its features.

    `sources` names each feature's column. Every column is sorted separately, so a result row is no
    input row, and a value that fewer than five rows share becomes the mean of five adjacent ones.

    >>> features = np.column_stack([np.arange(10.0), [0, 1] * 5])
    >>> compute_reference_rows(features, np.array(["a", "b"])).tolist()
    [[2.0, 0.0], [7.0, 1.0]]
    """
    n_rows, n_features = features.shape
    n_references = int(np.clip(n_rows // _MIN_COUNT, 1, _MAX_REFERENCE_ROWS))
    ranks = get_quantile_ranks(n_rows, n_references)
    column_indices, columns = pd.factorize(sources)
    # Distinct weights order a column's features jointly, so that indicators stay consistent.
    keys = np.zeros((len(columns), n_rows))
    for index, values in zip(column_indices, features.T, strict=True):
        keys[index] = 1.1 * keys[index] + values
    rows = keys.argsort(axis=1, kind="stable")[:, ranks][column_indices].T
    quantiles = np.take_along_axis(features, rows, axis=0)

    ordered, width = np.sort(features.T), min(_MIN_COUNT, n_rows)
    starts, stops = (
        np.array([row.searchsorted(q, side) for row, q in zip(ordered, quantiles.T, strict=True)])
        for side in ("left", "right")
    )
    window_starts = np.minimum(starts // width * width, n_rows - width)
    windows = window_starts[:, :, None] + np.arange(width)
    means = ordered[np.arange(n_features)[:, None, None], windows].mean(axis=2)
    return np.where(stops - starts >= _MIN_COUNT, quantiles.T, means).T.copy()
