"""A table's meta-features, from which no row can be recovered.

They are size and shape statistics, and landmarks: the held-out AUCs of fast learners on a sample.
Each is scaled by its weight in the distance between tables. The keys are the column names in
knowledge files, so they cannot change.
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import lapack

from marginkit.classifiers.trees.forest import ForestClassifier
from marginkit.core.sampling import sample_systematically
from marginkit.geometry.cholesky import pivoted_cholesky
from marginkit.geometry.profile import compute_squared_distances, normalize_rows
from marginkit.metrics.ranking import compute_mean_auc
from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.types import Floats, Ints

_MAX_ROWS, _RARE_CLASS_ROWS = 400, 30
_LANDMARK_SCALES = {"linear": 1.9, "ranks": 1.0, "neighbours": 2.6, "column": 0.8, "forest": 1.8}


def extract_meta_features(X: Floats, y: Ints) -> dict[str, float]:
    """Return an encoded table's meta-features, which are invariant to row order and class names."""
    keys = (X * np.sin(1 + np.arange(X.shape[1]))).sum(axis=1)
    distinct = np.unique(np.column_stack([keys, y]), axis=0, return_index=True)[1]
    counts = np.unique(y[distinct], return_counts=True)[1]
    selected = sample_systematically(y[distinct], keys[distinct], _MAX_ROWS, _RARE_CLASS_ROWS)
    sample = distinct[np.sort(selected)]
    X, y = X[sample], pd.factorize(y[sample])[0]
    with limit_blas_threads():
        factor, pivots = pivoted_cholesky(normalize_rows(X), np.sin(keys[sample]))
        aucs = _compute_landmark_aucs(X, factor, y)
    diagonal = factor[pivots, np.arange(len(pivots))] ** 2
    is_binary = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
    squares = (X - X.mean(axis=0))[:, ~is_binary] ** 2
    kurtoses = np.mean((squares / (squares.mean(axis=0) + 1e-300)) ** 2, axis=0)
    meta_features = {
        "rows": 0.5 * np.log(counts.sum()),
        "columns": 0.85 * np.log(X.shape[1]),
        "classes": 0.9 * np.log(len(counts)),
        "rarest": 0.4 * np.log(counts.min()),
        "dimension": 0.6 * np.log(diagonal.sum() / diagonal[0] if diagonal[0] else 1),
        "indicators": 1.35 * is_binary.mean(),
        # The mean log kurtosis, and then the best landmark AUC.
        "tails": 0.6 * (np.log(np.maximum(kurtoses, 1)).mean() if len(kurtoses) else 1),
        "ease": -2.4 * np.log(1.03 - max(aucs.values())),
    }
    for name, scale in _LANDMARK_SCALES.items():
        meta_features[name] = scale * np.arcsinh(30 * (aucs[name] - aucs["kernel"]))
    return {name: round(float(value), 3) for name, value in meta_features.items()}


def _compute_landmark_aucs(X: Floats, factor: Floats, y: Ints) -> dict[str, float]:
    """Return the held-out AUC of each landmark learner."""
    targets = np.eye(y.max() + 1)[y]
    distances = np.sqrt(compute_squared_distances(factor, factor))
    weights = (distances > 1e-6) / np.square(np.square(np.square(distances + 0.02)))
    ranks = stats.rankdata(X, axis=0) / (len(X) + 1) - 0.5
    scaled_ranks = normalize_rows(ranks)
    max_features = int(np.clip(0.3 * X.shape[1], 1, 30))
    forest = ForestClassifier("random", 50, max_features=max_features, min_samples_leaf=2, n_jobs=1)
    laplace_kernel = np.exp(-distances / (2 * np.median(distances) + 1e-6))
    scores = {
        "kernel": _predict_ridge_loo(laplace_kernel, targets, 0.03),
        "linear": _predict_ridge_loo(factor @ factor.T + 1, targets, 3.0),
        "ranks": _predict_ridge_loo(scaled_ranks @ scaled_ranks.T + 1, targets, 3.0),
        "neighbours": weights @ targets / (weights.sum(axis=1, keepdims=True) + 1e-300),
        "forest": np.nan_to_num(forest.fit(X, y).held_out_proba_),
    }
    aucs = compute_mean_auc(np.array(list(scores.values())), y, np.ones(len(X)))
    auc_gains = np.abs(targets.T @ ranks).max(axis=1) / (len(X) * targets.var(axis=0))
    return dict(zip(scores, aucs, strict=True), column=min(0.5 + auc_gains.mean(), 1.0))


def _predict_ridge_loo(kernel: Floats, targets: Floats, penalty: float) -> Floats:
    """Return the leave-one-out predictions of kernel ridge regression."""
    inverse_factor = lapack.dtrtri(np.linalg.cholesky(kernel + penalty * np.eye(len(kernel))).T)[0]
    centered = targets - targets.mean(axis=0)
    inverse_diagonal = (inverse_factor**2).sum(axis=1, keepdims=True)
    return np.asarray(centered - inverse_factor @ (inverse_factor.T @ centered) / inverse_diagonal)
