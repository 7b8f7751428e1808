"""The importance of each input column to a whole model.

If a model's probabilities are right, permuting a column raises its log loss on new rows by the
Kullback-Leibler divergence between the original and the permuted probabilities. That divergence
needs no labels, so a column gains little from having been used to memorize the training labels.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.special import rel_entr

from marginkit.core.wrappers import take_rows, unwrap_classifier
from marginkit.inspection.encoded_model import EncodedModel
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables.encoding.references import select_sample_rows

_MAX_PERMUTED_COLUMNS = 200
_MAX_REFINED_COLUMNS = 10
_MAX_REFINING_ROWS = 600
_N_SCREENING_PREDICTIONS = 4000
_MAX_SPARSE_COLUMNS = 1000


class ColumnSummary(NamedTuple):
    """The statistics of the training table that reports and explanations need."""

    importances: pd.Series  # by column, largest first, summing to 1
    reference_values: dict[str, pd.Series]  # raw quantiles; empty except in format 1


def summarize_columns(model: Any, X: Table, first_index: int = 1) -> ColumnSummary:
    """Rank the columns that a model uses. Sparse ones are numbered from `first_index`."""
    classifier = unwrap_classifier(model)
    if sparse.issparse(X):
        variances = np.maximum(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2, 0)
        magnitudes = np.abs(classifier.coef_).mean(axis=0) * np.sqrt(variances)
        largest = pd.Series(_normalize_sum(magnitudes)).nlargest(_MAX_SPARSE_COLUMNS)
        return ColumnSummary(largest.rename(lambda index: f"x{first_index + index}"), {})
    encoded = EncodedModel(model)
    if hasattr(classifier, "encoder_"):  # it reports them by input column itself
        values = classifier.feature_importances_
    else:
        [sample] = take_rows(select_sample_rows(len(X)), X)
        values = compute_importances(encoded, encoded.encode(sample))
    importances = pd.Series(values, encoded.columns)[np.isin(encoded.columns, encoded.sources)]
    return ColumnSummary(importances.sort_values(ascending=False, kind="stable"), {})


def compute_importances(model: EncodedModel, features: Floats) -> Floats:
    """Return each input column's fraction of the divergence, on a sample of encoded rows.

    All columns are permuted in a few rows, then the most important ones in as many as the sample.
    """
    features = _shrink_supervised_parts(model, features)
    proba, rng = model.predict_proba(features), np.random.default_rng(0)
    columns = _select_columns(model, features, proba)

    def measure_divergences(columns: Ints, n_pairs: int) -> Floats:
        pairs = (rng.permutation(len(features))[:n_pairs] for _ in range(2))
        rows, donor_rows = (np.tile(indices, len(columns)) for indices in pairs)
        permuted = model.predict_substituted(
            features, rows, columns.repeat(n_pairs), features, donor_rows
        )
        return np.asarray(
            rel_entr(proba[rows], permuted).reshape(len(columns), -1).sum(1) / n_pairs
        )

    importances = np.zeros(len(model.columns))
    if len(columns) > _MAX_REFINED_COLUMNS:
        n_pairs = min(_N_SCREENING_PREDICTIONS // len(columns), len(features))
        importances[columns] = measure_divergences(columns, n_pairs)
        columns = np.argsort(-importances, kind="stable")[:_MAX_REFINED_COLUMNS]
    importances[columns] = measure_divergences(columns, min(len(features), _MAX_REFINING_ROWS))
    return _normalize_sum(np.where(importances > 1e-12, importances, 0))


def _shrink_supervised_parts(model: EncodedModel, summands: Floats) -> Floats:
    """Undo the inflation of supervised features on training rows: held out, their variance is 1."""
    is_supervised = model.sources[model.feature_indices] == ""
    indices, shrunk = np.flatnonzero(is_supervised), summands.copy()
    stds = np.maximum(model.sum_features(summands).std(axis=0), 1)[model.feature_indices[indices]]
    means = summands[:, indices].mean(axis=0)
    shrunk[:, indices] = means + (summands[:, indices] - means) / stds
    return shrunk


def _select_columns(model: EncodedModel, features: Floats, proba: Floats) -> Ints:
    """Return the used columns; of a wide table, those most correlated with the probabilities."""
    covariances = np.abs(features.T @ (proba - proba.mean(axis=0))).max(axis=1)
    scores = pd.Series(covariances / (features.std(axis=0) + 1e-12)).groupby(model.sources).max()
    names = scores.drop("", errors="ignore").nlargest(_MAX_PERMUTED_COLUMNS).index
    return np.asarray(pd.Index(model.columns).get_indexer(names))


def _normalize_sum(values: Array) -> Floats:
    return np.asarray(values / (values.sum() or 1))
