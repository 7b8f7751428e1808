"""How often a required recall or precision holds on new rows."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import harness, protocol
from marginkit import AutoClassifier, LogisticClassifier, ThresholdClassifier
from marginkit.classifiers.decision_rule import DecisionRule, Objective, fit_decision_rule

TABLES = ("htru2", "magic", "noaa_weather")
REQUIREMENTS = {"recall": 0.9, "precision": 0.7}


def run(data: Path) -> None:
    measure_logistic_coverage(data)
    measure_auto_coverage(data)


def measure_logistic_coverage(data: Path) -> None:
    """200 splits of each table at each number of positive rows."""

    def make_model() -> BaseEstimator:
        return make_pipeline(StandardScaler(), LogisticClassifier())

    rows = [
        row
        for name in TABLES
        for row in _measure_coverage(make_model, name, data, (20, 50, 200, 1000), 200)
    ]
    harness.publish_table("threshold-coverage", pd.DataFrame(rows))


def measure_auto_coverage(data: Path) -> None:
    """30 splits of each table, with the default model."""
    make_model = partial(AutoClassifier, n_jobs=1)
    rows = [row for t in TABLES for row in _measure_coverage(make_model, t, data, (60,), 30)]
    harness.publish_table("threshold-coverage-auto", pd.DataFrame(rows))


def _measure_coverage(
    make_model: Callable[[], BaseEstimator],
    name: str,
    data: Path,
    positive_counts: tuple[int, ...],
    n_splits: int,
) -> list[dict[str, Any]]:
    """Train on random rows, at the table's class priors, and test on up to 10,000 others."""
    table, y = protocol.load_full_table(name, data)
    is_distinct = ~table.duplicated().to_numpy()
    X = table[is_distinct].to_numpy(float)
    y = y[is_distinct] == np.bincount(y).argmin()
    rng, rows = np.random.default_rng(0), []
    for n_positives in positive_counts:
        trials = []
        for _ in range(n_splits):
            order = rng.permutation(len(y))
            n_train = np.searchsorted(y[order].cumsum(), n_positives) + 1
            train, test = order[:n_train], order[n_train:][:10_000]
            with warnings.catch_warnings(action="ignore"):
                model = ThresholdClassifier(make_model(), positive=True).fit(X[train], y[train])
                rules = _fit_rules(model)
            trials.append(_score_points(rules, model.predict_proba(X[test])[:, 1], y[test]))
        rows.append({"table": name, "positives": n_positives, **pd.DataFrame(trials).mean()})
    return rows


def _fit_rules(model: ThresholdClassifier) -> dict[str, DecisionRule]:
    return {
        metric: fit_decision_rule(
            Objective(**{f"min_{metric}": required}), model.classes_, 1, model.held_out_summary_
        )
        for metric, required in REQUIREMENTS.items()
    }


def _score_points(rules: dict[str, Any], proba: np.ndarray, y: np.ndarray) -> dict[str, float]:
    scores = {}
    for metric, (_, threshold, _, lower_bound) in rules.items():
        is_predicted = proba >= threshold
        n_rows = y.sum() if metric == "recall" else max(is_predicted.sum(), 1)
        value = (is_predicted & y).sum() / n_rows
        scores |= {f"{metric} promised": lower_bound, f"mean {metric}": value}
        scores[f"{metric} held"] = float(value >= lower_bound)
    return scores
