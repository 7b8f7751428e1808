"""The contribution of each input column to each prediction of a whole model.

A contribution is the mean decrease in the label's log-odds when values from the column's training
distribution replace the row's value. A few weighted reference values represent that distribution.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.cluster.hierarchy import fcluster, ward

from marginkit.inspection.encoded_model import MIN_PROBA, EncodedModel
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables.encoding.references import get_quantile_ranks

MAX_EXPLAINED_COLUMNS = 60  # the most important
_N_SUBSTITUTES = 3  # per column
_N_BACKGROUND_ROWS = 8
_MIN_CANDIDATE_EFFECT = 0.1  # of a row's largest estimated effect
_MIN_NET_FRACTION = 0.4  # of the mean absolute change, for a contribution's sign to be stable
_MIN_PAIRED_NET_FRACTION = 0.75  # stricter, since substitutes only approximate pairs of levels


class Attributions(NamedTuple):
    """Arrays of shape (n_rows, n_columns)."""

    contributions: Floats  # positive towards the label
    is_stable: Array  # whether log-odds and probability both move mostly in that direction


class ColumnExplainer:
    """Explains encoded rows, in the columns of `column_indices`; by default, in all of them."""

    def __init__(
        self, model: EncodedModel, reference_rows: Floats, column_indices: Any = None
    ) -> None:
        self.model, self.reference_rows = model, reference_rows
        indices = range(len(model.columns)) if column_indices is None else column_indices
        self.column_indices = [index for index in indices if len(model.summand_indices[index])]
        supervised = model.encoder and model.encoder.supervised_
        self._is_paired = np.isin(model.columns, supervised.paired_columns if supervised else [])
        rng, n_references = np.random.default_rng(0), len(reference_rows)
        # Synthetic rows, in which each column takes its quantiles in a random order.
        self._background = reference_rows[get_quantile_ranks(n_references, _N_BACKGROUND_ROWS)]
        for index in np.argsort(model.columns):
            features = model.summand_indices[index]
            self._background[:, features] = rng.permutation(self._background[:, features])
        self._substitutes: dict[int, tuple[Ints, Floats]] = {}
        self._mean_effects: dict[int, Floats] = {}
        for index, effects in self._iter_effects(reference_rows, quantize=False):
            self._substitutes[index] = _select_substitutes(effects.reshape(n_references, -1))
            self._mean_effects[index] = effects.mean(axis=(0, 1))

    def explain(
        self,
        features: Floats,
        class_indices: Ints,
        max_columns: int | None = None,
        proba: Floats | None = None,
    ) -> Attributions:
        """Attribute each row's class to the columns.

        With `max_columns`, only that many columns for the class and that many against it are
        computed per row, selected by their effect on the background rows. The others are 0.
        `proba` saves predicting the unchanged rows.
        """
        shape = len(features), len(self.model.columns)
        is_candidate = np.ones(shape, dtype=bool)
        if max_columns and len(self.column_indices) > 2 * max_columns:
            is_candidate = self._select_candidates(features, class_indices, max_columns)
        rows, columns, donor_rows, weights = self._list_substitutions(features, is_candidate)
        proba = self.model.predict_proba(features) if proba is None else proba
        original = _score_classes(np.maximum(proba, MIN_PROBA), class_indices)
        proba = self.model.predict_substituted(
            features, rows, columns, self.reference_rows, donor_rows
        )
        changes = weights * (original[:, rows] - _score_classes(proba, class_indices[rows]))
        flat_indices = rows * shape[1] + columns
        net, absolute = (
            np.array(
                [np.bincount(flat_indices, v, is_candidate.size).reshape(shape) for v in values]
            )
            for values in (changes, np.abs(changes))
        )
        min_fractions = np.where(self._is_paired, _MIN_PAIRED_NET_FRACTION, _MIN_NET_FRACTION)
        is_stable = (net * np.sign(net[0]) > min_fractions * absolute).all(axis=0)
        return Attributions(net[0].astype(np.float64), is_stable)

    def _list_substitutions(
        self, features: Floats, is_candidate: Array
    ) -> tuple[Ints, Ints, Ints, Floats]:
        """Return the row, column, reference row and weight of each one that changes a value."""
        no_indices = np.empty(0, np.intp)
        parts: list[tuple[Array, ...]] = [(no_indices, no_indices, no_indices, np.empty(0))]
        for index, (donor_rows, weights) in self._substitutes.items():
            rows, block = np.flatnonzero(is_candidate[:, index]), self.model.summand_indices[index]
            # Unsupervised features identify the value; pairs also vary with other columns.
            if (is_unsupervised := block < self.model.n_features).any():
                block = block[is_unsupervised]
            values, donors = features[np.ix_(rows, block)], self.reference_rows[donor_rows]
            row, donor = np.nonzero((values[:, None] != donors[:, block]).any(axis=2))
            parts.append((rows[row], np.full(len(row), index), donor_rows[donor], weights[donor]))
        rows, columns, donor_rows, weights = map(np.concatenate, zip(*parts, strict=True))
        return rows, columns, donor_rows, weights

    def _select_candidates(self, features: Floats, class_indices: Ints, count: int) -> Array:
        """Mark each row's `count` largest and `count` smallest estimated contributions."""
        estimates = np.zeros((len(features), len(self.model.columns)))
        for index, effects in self._iter_effects(features, quantize=True):
            centered = effects.mean(axis=1) - self._mean_effects[index]
            estimates[:, index] = centered[np.arange(len(features)), class_indices]
        order, magnitudes = estimates.argsort(axis=1, kind="stable"), np.abs(estimates)
        is_candidate = np.zeros(estimates.shape, dtype=bool)
        np.put_along_axis(is_candidate, np.c_[order[:, :count], order[:, -count:]], True, axis=1)
        minimum = _MIN_CANDIDATE_EFFECT * magnitudes.max(axis=1, keepdims=True)
        return np.asarray(is_candidate & (magnitudes >= minimum))

    def _iter_effects(self, features: Floats, *, quantize: bool) -> Iterator[tuple[int, Floats]]:
        """Yield each column's index, and the log-odds of the background rows given its values.

        The log-odds have shape (n_rows, n_background_rows, n_classes). Each distinct value is
        predicted once, and `quantize` rounds the values so that few are distinct.
        """
        n_background, stds = len(self._background), self.reference_rows.std(axis=0)
        for index in self.column_indices:
            block = self.model.summand_indices[index]
            values = features[:, block]
            if quantize:
                steps = np.where(stds[block] > 1e-9, stds[block], 0.5) / (
                    1 if len(block) > 2 else 4
                )
                origin = self.reference_rows[len(self.reference_rows) // 2, block]
                values = origin + np.rint((values - origin) / steps) * steps
            hashes = pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
            _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            donors = np.zeros((len(first_rows), features.shape[1]))
            donors[:, block] = values[first_rows]
            donor_rows, rows = np.divmod(np.arange(len(donors) * n_background), n_background)
            proba = self.model.predict_substituted(
                self._background, rows, np.full(len(rows), index), donors, donor_rows
            )
            log_odds = np.log(proba) - np.log(proba @ (1 - np.eye(proba.shape[1])) + 1e-300)
            yield index, log_odds.reshape(len(donors), n_background, -1)[inverse]


def _select_substitutes(effects: Floats) -> tuple[Ints, Floats]:
    """Cluster the reference values by effect. Return each cluster's medoid and its weight."""
    if len(effects) == 1:
        return np.zeros(1, np.intp), np.ones(1)
    clusters = fcluster(ward(effects.round(9)), _N_SUBSTITUTES, "maxclust")
    frame = pd.DataFrame(effects)
    distances = (frame - frame.groupby(clusters).transform("mean")).pow(2).sum(axis=1).round(9)
    weights = np.unique(clusters, return_counts=True)[1] / len(clusters)
    return distances.groupby(clusters).idxmin().to_numpy(), weights


def _score_classes(proba: Floats, class_indices: Ints) -> Floats:
    """Return the log-odds and the probability of each row's class, of shape (2, n_rows)."""
    is_class = np.arange(proba.shape[1]) == class_indices[:, None]
    class_proba, other_proba = proba[is_class], np.where(is_class, 0, proba).sum(axis=1)
    return np.array([np.log(class_proba) - np.log(other_proba + 1e-300), class_proba])


def compute_linear_contributions(classifier: Any, X: Table, class_indices: Ints) -> Table:
    """Return each stored value times its weight for the row's class, over the other classes."""
    coef = classifier.coef_
    coef = np.vstack([-coef, coef]) if len(coef) == 1 else coef - coef.mean(axis=0)
    contributions = sparse.csr_array(X, dtype=np.float64, copy=True)
    contributions.data *= coef[
        np.repeat(class_indices, np.diff(contributions.indptr)), contributions.indices
    ]
    return contributions
