"""The tables and the protocol of the Gabriel-graph paper (arXiv 2512.13410)."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MinMaxScaler

SEED = 21


def load_published_scores(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "paper" / "expected.csv", index_col=0)


def load_paper_tables(data: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    frames = {
        name: pd.read_csv(data / "paper" / f"{name}.csv.gz")
        for name in load_published_scores(data).index
    }
    return {
        name: (frame.drop(columns="target").to_numpy(float), frame.target.to_numpy())
        for name, frame in frames.items()
    }


def iter_scaled_folds(X, y, n_folds: int, seed: int = SEED):
    """Training and test rows, min-max scaled by the training rows."""
    for train, test in StratifiedKFold(n_folds, shuffle=True, random_state=seed).split(X, y):
        scaler = MinMaxScaler().fit(X[train])
        yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def compute_paper_aucs(model, data: Path, n_folds: int, seed: int = SEED, method="predict_proba"):
    """Mean AUC x 100 on each table."""

    def score_fold(X, y, X_test, y_test):
        scores = getattr(clone(model).fit(X, y), method)(X_test)
        return 100 * roc_auc_score(y_test, scores[:, 1] if scores.ndim == 2 else scores)

    return pd.Series(
        {
            name: np.mean([score_fold(*fold) for fold in iter_scaled_folds(X, y, n_folds, seed)])
            for name, (X, y) in load_paper_tables(data).items()
        }
    )
