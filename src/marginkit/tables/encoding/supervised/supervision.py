"""The labels of the training rows as binary targets, with weights and folds."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marginkit.core.splits import assign_stratified_folds
from marginkit.runtime.types import Floats, Ints
from marginkit.tables.encoding.supervised.solver import N_FOLDS

_MAX_OUTPUTS = 20


class Supervision(NamedTuple):
    """What the supervised features are fitted to."""

    output_names: list[str]
    targets: Floats  # 0 and 1, of shape (n_rows, n_outputs)
    residuals: Floats  # `targets` minus their means
    weights: Floats
    group_ids: Ints
    folds: Ints

    def compute_z_score(self, scores: Floats, residuals: Floats | None = None) -> float:
        """Test whether held-out `scores` covary with the residuals. A group is one observation."""
        residuals = self.residuals if residuals is None else residuals
        scores = scores - self.weights @ scores / self.weights.sum()
        totals = np.bincount(self.group_ids, self.weights * (scores * residuals).sum(axis=1))
        # Two rows each contribute to the other's score, which doubles the variance.
        return float(totals.sum() / (np.sqrt(2 * np.square(totals).sum()) + 1e-9))


def encode_classes(y: Any) -> tuple[Ints, list[str]] | None:
    """Return class indices, -1 where missing, and class names. Return None for other targets."""
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.ndim == 0 or labels.size != len(labels):
        return None
    y_encoded, classes = pd.factorize(labels.ravel(), sort=True)
    is_continuous = any(isinstance(label, float) and label % 1 for label in classes.tolist())
    if is_continuous or not 2 <= len(classes) <= max(len(labels) / 2, _MAX_OUTPUTS):
        return None
    return y_encoded, [str(label) for label in classes]


def build_supervision(
    y_encoded: Ints, class_names: list[str], weights: Floats, group_ids: Ints
) -> Supervision:
    """Use one target for two classes, one for each of a few, and random halves of many."""
    n_classes = len(class_names)
    if n_classes > _MAX_OUTPUTS:
        codes = np.random.default_rng(0).integers(0, 2, (n_classes, _MAX_OUTPUTS)).astype(float)
        names = [f" {index + 1}" for index in range(_MAX_OUTPUTS)]
    elif n_classes > 2:
        codes, names = np.eye(n_classes), [f": {name}" for name in class_names]
    else:
        codes, names = np.array([[0.0], [1.0]]), [""]
    weights = weights / min(float(weights.mean()), 1.0)  # small weights are not counts
    targets = codes[y_encoded]
    residuals = targets - weights @ targets / weights.sum()
    folds = assign_stratified_folds(group_ids, y_encoded, N_FOLDS)
    return Supervision(names, targets, residuals, weights, group_ids, folds)
