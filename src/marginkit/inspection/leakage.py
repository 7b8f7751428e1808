"""Target leakage: columns that determine the label, such as one filled in after the outcome."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from marginkit.core.duplicates import get_duplicate_ids, get_first_indices
from marginkit.core.sampling import rank_within_class
from marginkit.runtime.types import Ints

_MAX_ROWS_PER_CLASS = 5000
_MIN_EXPECTED_CHANGES = 10  # of label between adjacent rows; with fewer, chance could sort them
_MAX_CHANGE_RATIO = 0.12
_MAX_VALUES_PER_CLASS = 4
_MIN_CLASS_ROWS = 10
_MIN_RECALL = 0.93  # the mean over the classes
_MAX_TEXT_LENGTH = 500


def find_leaky_columns(X: pd.DataFrame, y_encoded: Ints, group_ids: Ints) -> list[Any]:
    """Return the columns that alone predict the labels almost perfectly.

    Sorted by such a column, with ties shuffled and missing values together, adjacent rows
    rarely differ in label. Or else its few values, its missing values or its words are a
    near-copy of the label. Duplicates and groups count once.

    >>> y_encoded = np.arange(60) % 2
    >>> X = pd.DataFrame({"age": np.arange(60) // 2, "refund": np.where(y_encoded, 9.5, np.nan)})
    >>> find_leaky_columns(X, y_encoded, group_ids=np.arange(60))
    ['refund']
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(
        get_first_indices(pd.factorize(group_ids * (y_encoded.max() + 1) + y_encoded)[0])
    )
    rows = rows[rank_within_class(y_encoded[rows]) < _MAX_ROWS_PER_CLASS]
    rows = rng.permutation(rows)
    labels = y_encoded[rows]
    counts = np.bincount(labels)
    n_expected_changes = len(rows) - counts @ counts / len(rows)
    if n_expected_changes < _MIN_EXPECTED_CHANGES:
        return []
    max_changes = np.count_nonzero(counts) - 1 + _MAX_CHANGE_RATIO * n_expected_changes

    def is_leaky(column: pd.Series) -> bool:
        codes = _encode_in_order(column)
        return (
            np.count_nonzero(np.diff(labels[np.argsort(codes, kind="stable")])) <= max_changes
            or _is_near_copy(codes, labels)
            or _is_near_copy(np.minimum(codes, 1), labels)
            or _has_leaky_word(column, labels)
        )

    return [name for name, column in X.iloc[rows].items() if is_leaky(column)]


def _encode_in_order(column: pd.Series) -> Ints:
    """Return codes that sort as the values do, from 1, and 0 for a missing value."""
    if column.dtype == object:
        column = column.infer_objects()
    is_mixed = column.dtype == object and "mixed" in pd.api.types.infer_dtype(column)
    return np.asarray(pd.factorize(column.astype("str") if is_mixed else column, sort=True)[0] + 1)


def _is_near_copy(codes: Ints, y_encoded: Ints) -> bool:
    """Return whether a few values map to the classes with few errors, however rare a class is."""
    n_values, n_classes = codes.max() + 1, y_encoded.max() + 1
    if n_values > _MAX_VALUES_PER_CLASS * n_classes:
        return False
    pair_counts = np.bincount(codes * n_classes + y_encoded, minlength=n_values * n_classes)
    counts: Ints = pair_counts.reshape(n_values, n_classes)
    counts = counts[:, counts.sum(axis=0) >= _MIN_CLASS_ROWS]
    if counts.shape[1] < 2:
        return False
    return bool((counts / counts.sum(axis=0)).max(axis=1).sum() / counts.shape[1] >= _MIN_RECALL)


def _has_leaky_word(column: pd.Series, y_encoded: Ints) -> bool:
    """Return whether the words most typical of each class are together a near-copy of the label."""
    if pd.api.types.infer_dtype(column) != "string":
        return False
    codes, texts = pd.factorize(column.fillna(""))
    if not texts.str.contains(r"\w\W+\w").any():
        return False
    vectorizer = CountVectorizer(token_pattern=r"\w+", binary=True)
    words = vectorizer.fit_transform(texts.str[:_MAX_TEXT_LENGTH])[codes]
    indicators = np.eye(y_encoded.max() + 1)[y_encoded]
    rates = (words.T @ indicators) / np.maximum(indicators.sum(axis=0), 1)
    has_word = words[:, (2 * rates - rates.sum(axis=1, keepdims=True)).argmax(axis=0)].toarray()
    return _is_near_copy(get_duplicate_ids(has_word), y_encoded)
