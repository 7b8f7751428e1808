"""The scores of the points of a threshold grid, and their weights in the average."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.metrics import get_scorer

from marginkit.core.base import LogitClassifier
from marginkit.graph.nodes import Nodes
from marginkit.metrics.ranking import compute_auc, compute_mean_auc
from marginkit.runtime.types import Array, Floats, Table


def compute_grid_weights(scores: Floats) -> Floats:
    """Weigh each grid point by its score's excess over the median. Ties at the top share equally.

    >>> compute_grid_weights(np.array([0.5, 0.6, 0.7, 0.8, 1.0])).round(2).tolist()
    [0.0, 0.0, 0.0, 0.25, 0.75]
    """
    weights = np.fmax((scores - np.median(scores[np.isfinite(scores)])).round(12) + 1e-9, 0)
    return np.asarray(weights / weights.sum())


class _FixedLogitClassifier(LogitClassifier):
    """Presents precomputed logits to a scorer as a fitted classifier."""

    def __init__(self, logits: Floats, classes: Array) -> None:
        self.logits, self.classes, self.classes_ = logits, classes, classes

    def _validate_predict_input(self, X: Table) -> Any:
        if len(X) != len(self.logits):
            raise ValueError(
                f"`scoring` predicted {len(X)} rows, but the test fold has {len(self.logits)}. "
                "Use a scorer that predicts exactly the rows that it is given."
            )

    def _compute_logits(self, X: Any) -> Floats:
        return self.logits


def score_grid(scoring: Any, logits: Floats, test: Nodes, classes: Array) -> Floats:
    """Score the logits at each grid point. A fold of one class has no AUC."""
    if scoring == "roc_auc":
        if np.ptp(test.y_encoded) == 0:
            return np.full(logits.shape[:2], np.nan)
        if len(classes) == 2:
            return compute_auc(logits[..., 1] - logits[..., 0], test.y_encoded == 1, test.counts)
        return compute_mean_auc(softmax(logits, axis=-1), test.y_encoded, test.counts)
    scorer: Callable[..., float] = get_scorer("accuracy" if scoring is None else scoring)
    counts = test.counts.astype(np.intp)
    # A scorer need not take weights, so integer weights become repeated rows if those are few.
    repeat_rows = (counts == test.counts).all() and counts.sum() < 100 * len(counts) + 10**5
    rows = np.repeat(np.arange(len(counts)), counts if repeat_rows else 1)
    weights = {} if repeat_rows else {"sample_weight": test.counts}
    X, y = test.X[rows], classes[test.y_encoded[rows]]
    points = logits.reshape(-1, *logits.shape[2:])
    models = (_FixedLogitClassifier(point[rows], classes) for point in points)
    return np.reshape([scorer(model, X, y, **weights) for model in models], logits.shape[:2])
