"""TabArena-Lite's first split of 11 tables, and its published results (June 2026).

The test rows were rebuilt from TabArena's shuffles and OpenML's fold generator. They are checked
only indirectly: a logistic regression's errors correlate with those of TabArena's linear model.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.protocol import Fold


def iter_splits(data: Path) -> Iterator[tuple[str, Fold]]:
    """Yield each table's name and split, with the columns and rows that TabArena uses."""
    test_rows = pd.read_csv(data / "tabarena/test_rows.csv.gz").groupby("table").row
    for name, rows in test_rows:
        X = pd.read_csv(data / "tables" / f"{name}.csv.gz")
        if name == "qsar_biodegradation":
            X = X.iloc[1:]
        elif name == "bank_marketing":
            X = X.drop(columns=["day", "month", "duration"])
        elif name == "amazon_access":
            X = X.astype("category")
        y, is_test = pd.factorize(np.asarray(X.pop("target")), sort=True)[0], X.index.isin(rows)
        yield name, Fold(X[~is_test], y[~is_test], X[is_test], y[is_test], y[~is_test])


def compute_error(y: np.ndarray, proba: np.ndarray) -> float:
    """Return 1 - ROC AUC for two classes, and the log loss for more."""
    if proba.shape[1] == 2:
        return 1 - roc_auc_score(y, proba[:, 1])
    return log_loss(y, proba, labels=range(proba.shape[1]))


def load_published_errors(data: Path) -> pd.DataFrame:
    """Return errors by table and model, for the models that have a result on every table."""
    published = pd.read_csv(data / "tabarena/published.csv")
    errors = published.value.where(published.metric == "log_loss", 1 - published.value)
    table = published.assign(error=errors).pivot(index="table", columns="model", values="error")
    return table.dropna(axis=1)
