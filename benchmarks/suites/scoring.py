"""The coverage of prediction sets, and the error rates and cost of drift detection."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import harness, protocol
from marginkit import AutoClassifier, TableEncoder, ThresholdClassifier, predict_table
from marginkit.inspection.drift import DriftMonitor
from marginkit.tables.distributions import fit_distributions

COVERAGE_TABLES = ("htru2", "mammography", "online_shoppers", "dry_bean")
DRIFT_TABLES = (
    "adult",
    "bank_marketing",
    "magic",
    "noaa_weather",
    "bird_strikes",
    "videogame_genre",
)
SHIFT_TABLES = ("telco_churn", "adult", "magic", "dry_bean", "bank_marketing", "online_shoppers")


def run(data: Path) -> None:
    measure_set_coverage(data)
    measure_false_alarms(data)
    measure_detection(data)
    measure_drift_overhead(data)


def measure_set_coverage(data: Path, n_splits: int = 10) -> None:
    """Train the default model on 1,500 random rows, and ask for a coverage of 0.9 on 6,000."""
    rng, rows = np.random.default_rng(0), []
    for name in COVERAGE_TABLES:
        X, y = protocol.load_full_table(name, data)
        X, y = X[is_distinct := ~X.duplicated().to_numpy()], y[is_distinct]
        coverages, ambiguous, rarest = [], [], np.bincount(y).argmin()
        for _ in range(n_splits):
            train, test = np.split(rng.permutation(len(y))[:7500], [1500])
            with warnings.catch_warnings(action="ignore"):
                model = ThresholdClassifier(AutoClassifier(n_jobs=1, noise="none"))
                model.fit(X.iloc[train], y[train])
                sets = predict_table(model, X.iloc[test], coverage=0.9)["prediction_set"]
            is_covered = [label in labels for label, labels in zip(y[test], sets, strict=True)]
            coverages.append(np.bincount(y[test], is_covered) / np.bincount(y[test]))
            ambiguous.append((sets.map(len) > 1).mean())
        means = np.mean(coverages, axis=0)
        rows.append(
            {
                "table": name,
                "classes": len(means),
                "training rows of the rarest": round(1500 * (y == rarest).mean()),
                "its coverage": means[rarest],
                "standard error": np.std(coverages, axis=0, ddof=1)[rarest] / np.sqrt(n_splits),
                "lowest of any class": means.min(),
                "sets with several labels": np.mean(ambiguous),
            }
        )
    harness.publish_table("set-coverage", pd.DataFrame(rows), 3)


def measure_false_alarms(data: Path) -> None:
    """Draw the training rows and the new rows independently, with replacement, from one table."""
    rng, rows = np.random.default_rng(0), []
    tables = [protocol.load_full_table(name, data)[0] for name in DRIFT_TABLES]
    for n_train in (200, 5000):
        encoders = [
            (X, _fit_encoder(X.sample(n_train, replace=True, random_state=rng)))
            for X in tables
            for _ in range(10)
        ]
        for n_rows, step, n_draws in ((100, 1, 4), (1000, 1, 4), (1_000_000, 2, 1)):
            alarms = [
                _test_table(encoder, X.sample(n_rows, replace=True, random_state=rng)).any()
                for X, encoder in encoders[::step]
                for _ in range(n_draws)
            ]
            row = {"training rows": f"{n_train:,}", "new rows": f"{n_rows:,}"}
            rows.append(row | {"tables": len(alarms), "with an alarm, %": 100 * np.mean(alarms)})
    harness.publish_table("drift-false-alarms", pd.DataFrame(rows), 1)


def measure_detection(data: Path) -> None:
    """Change each numeric column of over 20 distinct values in turn, in 1,000 new rows."""
    changes = {
        "multiplied by 1.4": lambda values: 1.4 * values,
        "multiplied by 0.6": lambda values: 0.6 * values,
        "raised by 0.4 standard deviations": lambda values: values + 0.4 * values.std(),
    }
    trials = []
    for name in SHIFT_TABLES:
        X = protocol.load_full_table(name, data)[0].sample(frac=1, random_state=0)
        encoder, new = _fit_encoder(X[1000:6000]), X[:1000]
        used = [column.name for column in encoder.columns_ if column.used]
        for column, values in new[used].select_dtypes("number").items():
            for change, transform in changes.items() if values.nunique() > 20 else ():
                drifted = _test_table(encoder, new.assign(**{column: transform(values)}))
                kind = "over half zeros" if (values == 0).mean() > 0.5 else "other"
                trials.append((change, kind, drifted[column]))
    frame = pd.DataFrame(trials, columns=["change", "columns", "named"])
    counts = frame.groupby(["change", "columns"], sort=False)["named"].agg(named="sum", of="size")
    harness.publish_table("drift-detection", counts.sort_index().reset_index())


def measure_drift_overhead(data: Path) -> None:
    """The CPU time of the drift tests, relative to that of the default model's probabilities."""
    rows = []
    for name in ("adult", "magic", "videogame_genre"):
        X, y = protocol.load_full_table(name, data)
        train = np.random.default_rng(0).permutation(len(y))[:2000]
        with warnings.catch_warnings(action="ignore"):
            model = AutoClassifier(n_jobs=1).fit(X.iloc[train], y[train])
        new = X.sample(50_000, replace=True, random_state=0)
        prediction, drift = (
            harness.measure_seconds(job, clock=time.process_time)
            for job in (
                partial(model.predict_proba, new),
                partial(_test_table, model.encoder_, new),
            )
        )
        rows.append({"table": name, "added time, %": 100 * drift / prediction})
    harness.publish_table("drift-overhead", pd.DataFrame(rows), 0)


def _fit_encoder(X: pd.DataFrame) -> Any:
    """Fit as a classifier does, so that text and high-cardinality columns are used."""
    with warnings.catch_warnings(action="ignore"):
        encoder = TableEncoder().fit_columns(X)
    encoder.distributions_ = fit_distributions(X, encoder.columns_)
    return encoder


def _test_table(encoder: TableEncoder, X: pd.DataFrame) -> pd.Series:
    monitor = DriftMonitor(encoder, encoder.distributions_)
    monitor.add_batch(X)
    return monitor.test_columns()["drifted"]
