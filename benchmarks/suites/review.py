"""What 200 rows from a simulated reviewer reveal, checked on an untouched test set."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from benchmarks import protocol
from benchmarks.harness import publish_table
from marginkit import load_dataset, train_model, write_review
from marginkit.workflow.audit import audit_dataset

_N_TABLES = 12
_MIN_TABLE_ROWS = 1000
_MIN_WIDE_INTERVAL = 0.1
_MODEL = "logistic"
_SCORE_TITLES = {"roc_auc": "ROC AUC", "balanced_accuracy": "Balanced accuracy"}


def select_tables(data: Path) -> list[str]:
    """Evenly spaced scored tables that are large enough for 200 rows to be a sample."""
    names = protocol.get_scored_tables(data)
    names = [name for name in names if len(protocol.load_table(name, data)[1]) >= _MIN_TABLE_ROWS]
    return [names[index] for index in np.linspace(0, len(names) - 1, _N_TABLES).astype(int)]


def fill_workbook(path: Path, y_true: np.ndarray) -> None:
    workbook = openpyxl.load_workbook(path)
    for number, answer in workbook["Review"].iter_rows(min_row=2, max_col=2):
        answer.value = str(y_true[number.value - 1])
    workbook.save(path)


def score_test_set(model: Any, fold: protocol.Fold) -> dict[str, float]:
    proba = model.predict_proba(fold.X_test)
    return {
        "roc_auc": protocol.compute_auc(fold.y_test, proba) / 100,
        "balanced_accuracy": balanced_accuracy_score(fold.y_test, model.apply_threshold(proba)),
    }


def simulate_review(name: str, noise: str, data: Path) -> dict[str, Any]:
    fold = next(protocol.iter_folds(name, noise, data))
    frame = fold.X_train.assign(target=fold.y_train)
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        dataset, path = load_dataset(frame, "target"), Path(directory) / "review.xlsx"
        before = write_review(dataset, path).noise
        fill_workbook(path, fold.y_train_true)
        reviewed = load_dataset(frame, "target", reviewed=path)
        after = audit_dataset(reviewed).noise
        result = train_model(reviewed, _MODEL, audit=False)
        old = score_test_set(train_model(dataset, _MODEL, folds=0, audit=False).model, fold)
        new = score_test_set(result.model, fold)
    rate = np.mean(fold.y_train != fold.y_train_true)
    record = {"table": name, "noise": noise, "rate": rate}
    for stage, estimate in {"before": before, "after": after}.items():
        low, high = estimate.interval
        record |= {f"width_{stage}": high - low, f"covers_{stage}": low <= rate <= high}
    for key in _SCORE_TITLES if result.review_comparison else ():
        gain = result.review_comparison.gain[key]._asdict() | {"test": new[key] - old[key]}
        record |= {f"{key}_{field}": value for field, value in gain.items()}
    return record


def publish_results(trials: pd.DataFrame) -> None:
    is_wide = trials["width_before"] >= _MIN_WIDE_INTERVAL
    rows = [
        {
            "Interval before": title,
            "Trials": len(subset),
            "Width before": 100 * subset["width_before"].mean(),
            "Width after": 100 * subset["width_after"].mean(),
            "At least halved": (subset["width_after"] <= subset["width_before"] / 2).sum(),
            "Covers before": subset["covers_before"].sum(),
            "Covers after": subset["covers_after"].sum(),
        }
        for title, subset in {
            "10 points or more": trials[is_wide],
            "Narrower": trials[~is_wide],
        }.items()
    ]
    publish_table("review-interval", pd.DataFrame(rows), 1)
    rows, trials = [], trials.dropna()
    for key, title in _SCORE_TITLES.items():
        value, low, high, test = (
            100 * trials[f"{key}_{f}"] for f in ("value", "low", "high", "test")
        )
        rows.append(
            {
                "Score": title,
                "Trials": len(trials),
                "Reported gain": value.mean(),
                "Test gain": test.mean(),
                "Mean absolute difference": (value - test).abs().mean(),
                "Interval width": (high - low).mean(),
                "Covers test gain": test.between(low, high).sum(),
            }
        )
    publish_table("review-gain", pd.DataFrame(rows), 1)


def run(data: Path) -> None:
    names = select_tables(data)
    trials = [simulate_review(name, noise, data) for name in names for noise in protocol.NOISES[1:]]
    publish_results(pd.DataFrame(trials))
