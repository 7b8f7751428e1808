"""Training on a review's answers, with the labels that they replaced as evidence of noise."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from marginkit.classifiers.threshold import ThresholdClassifier
from marginkit.core.splits import Fold
from marginkit.evaluation.cross_validation import predict_out_of_fold
from marginkit.metrics.scores import Predictions
from marginkit.runtime.types import Array, Table
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.review.comparison import EncodedReview


def get_original_labels(dataset: Dataset) -> Array | None:
    """Return `original_labels` for `ThresholdClassifier.fit`, or None if no answer is evidence."""
    if not dataset.review:
        return None
    classes = np.unique(dataset.typed_labels).astype(object)
    encoded = EncodedReview.from_labels(dataset.review, list(classes), np.arange(len(dataset.y)))
    labels = classes[encoded.y_given]
    labels[encoded.review.y_reviewed < 0] = None
    return labels if encoded.evidence else None


def predict_test_folds(
    model: ThresholdClassifier, dataset: Dataset, folds: Sequence[Fold], description: str
) -> Predictions:
    """Call `predict_out_of_fold`. Each fold gets the answers of its own training rows only."""
    groups: Any = dataset.split_groups
    if (original_labels := get_original_labels(dataset)) is not None:
        model = _FoldClassifier(**model.get_params(deep=False))
        columns = {} if groups is None else {"groups": np.asarray(groups)}
        groups = pd.DataFrame(columns | {"original_labels": original_labels})
    return predict_out_of_fold(model, dataset.X, dataset.typed_labels, groups, folds, description)


class _FoldClassifier(ThresholdClassifier):
    """Takes the per-row arguments of `fit` as one frame, which a fold indexes as it does `y`."""

    def fit(self, X: Table, y: Any, groups: pd.DataFrame) -> Self:  # type: ignore[override]
        return super().fit(X, y, **{name: groups[name].to_numpy() for name in groups.columns})
