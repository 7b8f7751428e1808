"""A fitted model split at its encoder, so that a column is substituted without encoding again."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.preprocessing import FunctionTransformer

from marginkit.classifiers.held_out_scores import predict_scores
from marginkit.core.base import LogitClassifier, logits_to_proba
from marginkit.core.wrappers import get_steps, unwrap_threshold
from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.progress import use_progress_tracker
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables import TableEncoder
from marginkit.tables.encoding.references import Summands, get_quantile_ranks, split_features

_MAX_BLOCK_VALUES = 2**21
MIN_PROBA = 1e-15


def get_encoder(model: Any) -> TableEncoder | None:
    """Return the encoder through which a fitted model reads raw tables, if it has one."""
    first = get_steps(unwrap_threshold(model))[0]
    return first if isinstance(first, TableEncoder) else getattr(first, "encoder_", None)


class EncodedModel:
    """Everything that follows a model's encoder, including its blend and calibration.

    It predicts `Summands.values`, which are the features themselves unless some are supervised.
    The logit offsets of an `AutoClassifier`'s entity column, if any, are the last summands.

    Attributes
    ----------
    columns : list of str
        The input columns.
    sources : ndarray of shape (n_summands,)
    summand_indices : list of ndarray
        Those of each column. A dropped column has none.
    reference_rows : ndarray of shape (n_references, n_summands), or None
    """

    def __init__(self, model: Any) -> None:
        self.model, self.encoder = model, get_encoder(model)
        self.classes: Array = model.classes_
        default_names = [f"x{index}" for index in range(model.n_features_in_)]
        self.columns: list[str] = list(getattr(model, "feature_names_in_", default_names))
        sources = self.encoder.feature_sources_ if self.encoder else np.array(self.columns)
        self.n_features = len(sources)
        references: Summands | None = getattr(self.encoder, "references_", None)
        self.reference_rows = references.values if references else None
        self.sources: Array = references.sources if references else sources
        self.feature_indices: Ints = (
            references.feature_indices if references else np.arange(len(sources))
        )
        self._first_step = get_steps(unwrap_threshold(model))[0]
        self._offsets = getattr(self._first_step, "entity_offsets_", None)
        if self._offsets and references:
            offsets = self._offsets.values
            ranks = get_quantile_ranks(len(offsets), len(references.values))
            quantiles = offsets[offsets[:, -1].argsort(kind="stable")[ranks]]
            self.reference_rows = np.hstack([references.values, quantiles])
            self.sources = np.append(self.sources, self._offsets.columns * len(self.classes))
        groups = pd.Series(self.sources).groupby(self.sources).indices
        self.summand_indices: list[Ints] = [
            groups.get(name, np.empty(0, np.intp)) for name in self.columns
        ]
        self._summand_columns = pd.Index(self.columns).get_indexer(self.sources)
        self._predictor = _bypass_encoder(model) if self.encoder else model

    def encode(self, X: Table) -> Floats:
        """Return the summands of raw rows."""
        summands = split_features(self.encoder, X).values if self.encoder else np.asarray(X, float)
        if self._offsets:
            offsets = np.zeros((len(summands), len(self.classes)))
            offsets += self._first_step._get_offsets(X)
            return np.hstack([summands, offsets])
        return summands

    def sum_features(self, summands: Floats) -> Floats:
        """Return the features that the encoder outputs."""
        features = summands[:, : self.n_features].copy()
        for index in range(self.n_features, len(self.feature_indices)):
            features[:, self.feature_indices[index]] += summands[:, index]
        return features

    def predict_proba(self, summands: Floats) -> Floats:
        """Return positive probabilities; for a model without any, the softmax of its scores."""
        rows: Any = self.sum_features(summands)
        if self._offsets:
            rows = np.hstack([rows, summands[:, len(self.feature_indices) :]])
        elif not self.encoder and hasattr(self.model, "feature_names_in_"):
            rows = pd.DataFrame(rows, columns=self.columns)
        with use_progress_tracker(lambda items, *_: items):  # one of many predictions
            proba = logits_to_proba(predict_scores(self._predictor, rows, self.classes))
        return np.maximum(proba, MIN_PROBA)

    def predict_substituted(
        self, features: Floats, rows: Ints, columns: Ints, donors: Floats, donor_rows: Ints
    ) -> Floats:
        """Predict each ``features[rows[i]]`` with ``columns[i]`` from ``donors[donor_rows[i]]``."""
        proba = np.empty((len(rows), len(self.classes)))
        for block in make_row_blocks(len(rows), _MAX_BLOCK_VALUES // features.shape[1]):
            changed = features[rows[block]]
            is_replaced = self._summand_columns == columns[block, None]
            np.copyto(changed, donors[donor_rows[block]], where=is_replaced)
            proba[block] = self.predict_proba(changed)
        return proba


class _BlendAdapter(LogitClassifier):
    """An `AutoClassifier` that takes encoded features, followed by any logit offsets."""

    def __init__(self, model: Any) -> None:
        self.model, self.classes_ = model, model.classes_

    def _predict_logits(self, X: Table) -> Floats:
        features, offsets = np.hsplit(X, [len(self.model.encoder_.feature_sources_)])
        logits = self.model._compute_logits(np.ascontiguousarray(features))
        return np.asarray(logits + offsets if offsets.size else logits)

    def fit(self, X: Table, y: Any) -> Any:
        """A pipeline's last step must have this method."""
        return self


def _bypass_encoder(model: Any) -> Any:
    """Return a shallow copy of `model` that takes encoded rows."""
    if isinstance(model, TableEncoder):
        return FunctionTransformer()
    if hasattr(model, "encoder_"):
        return _BlendAdapter(model)
    result = copy(model)
    if isinstance(model, Pipeline):
        (name, first), *others = model.steps
        step = _bypass_encoder(first)
        if others and (names := getattr(model[1:], "feature_names_in_", None)) is not None:
            step = FunctionTransformer(lambda features: pd.DataFrame(features, columns=names))
        result.steps = [(name, step), *others]
    else:
        result.estimator_ = _bypass_encoder(model.estimator_)
    return result
