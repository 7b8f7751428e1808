"""The base of every classifier: labels, scores and probabilities from one set of logits."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from scipy.special import log_softmax

from marginkit.core.softmax import compute_softmax
from marginkit.core.validation import check_row_order
from marginkit.runtime.jit import as_c_contiguous
from marginkit.runtime.types import Array, Floats, Ints, Table


class LogitClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose outputs all derive from `_compute_logits`, so they are consistent."""

    classes_: Array

    def _compute_logits(self, X: Any) -> Floats:
        """Return finite log-probabilities of validated rows, up to a constant per row."""
        raise NotImplementedError

    def _validate_predict_input(self, X: Table) -> Any:
        """Validate the rows to predict."""
        check_is_fitted(self)
        sparse_format = get_tags(self).input_tags.sparse and "csr"
        X = validate_data(self, X, reset=False, dtype=np.float64, accept_sparse=sparse_format)
        return as_c_contiguous(X) if isinstance(X, np.ndarray) else X

    def _predict_logits(self, X: Table) -> Floats:
        """Return the logits of rows that are not yet validated."""
        return self._compute_logits(self._validate_predict_input(X))

    def _encode_labels_to_explain(self, X: Any, labels: Any) -> Ints:
        """Return each label's index in `classes_`; by default, each row's most probable class."""
        if labels is None:
            return np.asarray(self._compute_logits(X).argmax(axis=1))
        class_indices: Ints = pd.Index(self.classes_).get_indexer(np.ravel(labels))
        if len(class_indices) != len(X) or (class_indices < 0).any():
            raise ValueError(
                f"labels must give one of {self.classes_.tolist()} for each of {len(X)} rows, "
                f"not {len(class_indices)} labels of which {(class_indices < 0).sum()} are unknown."
            )
        return class_indices

    def predict_proba(self, X: Table) -> Floats:
        """Return class probabilities, of shape (n_rows, n_classes)."""
        return logits_to_proba(self._predict_logits(X))

    def decision_function(self, X: Table) -> Floats:
        """Return the log-odds of `classes_[1]`, or with more classes their log-probabilities."""
        return logits_to_decision(self._predict_logits(X))

    def predict(self, X: Table) -> Array:
        """Return the most probable label of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))


def logits_to_proba(logits: Floats) -> Floats:
    """Turn logits into what `predict_proba` returns."""
    return compute_softmax(np.array(logits.T, dtype=np.float64, order="C"), copy=False).proba.T


def logits_to_decision(logits: Floats) -> Floats:
    """Turn logits into what `decision_function` returns."""
    if logits.shape[1] == 2:
        return logits[:, 1] - logits[:, 0]
    return np.asarray(log_softmax(logits, axis=1))
