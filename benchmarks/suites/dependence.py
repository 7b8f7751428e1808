"""What the detection of dependent rows costs in accuracy and in time."""

from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import protocol
from benchmarks.harness import publish_table, time_call
from marginkit import AutoClassifier
from marginkit.core.dependence import detect_groups

_MAX_FITTED_ROWS = 20_000


def measure_accuracy(data: Path) -> None:
    names, rows = protocol.get_scored_tables(data), []
    for name in names:
        folds = list(protocol.iter_folds(name, "clean", data))
        groups = [detect_groups(fold.X_train, fold.y_train, warn=False).groups for fold in folds]
        if any(len(np.unique(ids)) < len(ids) for ids in groups):
            grouped = np.mean(list(map(_score_fold, folds, groups, strict=True)))
            ungrouped = np.mean([_score_fold(fold, range(len(fold.y_train))) for fold in folds])
            rows.append((name, ungrouped, grouped, grouped - ungrouped))
    rows.append((f"All {len(names)}", np.nan, np.nan, sum(row[3] for row in rows) / len(names)))
    columns = ["Table", "Not grouped", "Grouped", "Change"]
    publish_table("dependence-accuracy", pd.DataFrame(rows, columns=columns), {"Change": 3})


def measure_time(data: Path) -> None:
    rng, rows = np.random.default_rng(0), []
    for n_rows in (400, 2000, 20_000, 200_000):
        X = rng.normal(size=(n_rows, 20))
        y = X[:, :3].sum(axis=1) > rng.logistic(size=n_rows)
        sources = np.arange(n_rows) // 3
        copies = X[sources] + rng.normal(0, 0.01, X.shape)
        calls = [
            partial(detect_groups, X, y),
            partial(detect_groups, copies, y[sources], warn=False),
            partial(AutoClassifier(n_jobs=1).fit, X, y) if n_rows <= _MAX_FITTED_ROWS else None,
        ]
        rows.append(
            (
                f"{n_rows:,}",
                *(time_call(call, process_time)[1] if call else np.nan for call in calls),
            )
        )
    columns = ["Rows", "Detection, independent rows", "Detection, 3 copies", "`AutoClassifier`"]
    publish_table("dependence-time", pd.DataFrame(rows[1:], columns=columns))  # after a warm-up


def run(data: Path) -> None:
    measure_accuracy(data)
    measure_time(data)


def _score_fold(fold: protocol.Fold, groups: Any) -> float:
    model = AutoClassifier(n_jobs=1).fit(fold.X_train, fold.y_train, groups=groups)
    return protocol.compute_auc(fold.y_test, model.predict_proba(fold.X_test))
