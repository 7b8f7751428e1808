"""Raw tables with text, high-cardinality columns or many rows: accuracy, CPU time and scaling."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.full_protocol import load_reference_scores, load_split
from benchmarks.harness import measure_peak_memory, publish_table, time_call
from benchmarks.peers.catboost import CatBoost
from benchmarks.peers.isolated import IsolatedEstimator, get_cpu_time
from benchmarks.protocol import Fold, compute_auc
from marginkit import AutoClassifier

KINDS = {"text": "text", "high_cardinality": "high-cardinality", "large": "large"}
MODELS = {
    "AutoClassifier": partial(AutoClassifier, n_jobs=1),
    "CatBoost": lambda: CatBoost(native=True, thread_count=1).start(),
    "skrub": lambda: IsolatedEstimator("benchmarks.peers.skrub_models:Skrub").start(),
}


def score_model(model, split: Fold) -> dict[str, float]:
    """Return the AUC, and the CPU seconds of fitting and predicting on one thread."""
    with threadpool_limits(1):
        proba, seconds = time_call(
            lambda: model.fit(split.X_train, split.y_train).predict_proba(split.X_test),
            get_cpu_time,
        )
    return {"AUC": compute_auc(split.y_test, proba), "CPU s": seconds}


def compare_kind(kind: str, data: Path) -> None:
    """Publish the scores on the tables of one kind. CatBoost is not run on text."""
    AutoClassifier().fit(*make_business_table(6000))  # compiles and loads the kernels
    reference = load_reference_scores(data).loc[kind]
    names = [name for name in MODELS if name != "CatBoost" or kind != "text"]
    rows = []
    for table in reference.index:
        split = load_split(table, data)
        rows += [{"Model": name, **score_model(MODELS[name](), split)} for name in names]
    summary = pd.DataFrame(rows).groupby("Model", sort=False).agg({"AUC": "mean", "CPU s": "sum"})
    summary.loc["AutoGluon's tree models (stored)", "AUC"] = reference.autogluon.mean()
    summary = summary.rename_axis(f"{len(reference)} {KINDS[kind]} tables").reset_index()
    publish_table(f"raw-{KINDS[kind]}", summary, {"AUC": 1, "CPU s": 0})


compare_text = partial(compare_kind, "text")
compare_high_cardinality = partial(compare_kind, "high_cardinality")
compare_large = partial(compare_kind, "large")


def make_business_table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate 50 words of Zipf's law, a level for every two rows, and three numbers."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (50_000, 7))
    words = np.array(["".join(row) for row in letters], dtype=object)
    word_indices = (len(words) ** rng.random((n_rows, 50))).astype(np.int32)
    levels, numbers = rng.permutation(n_rows) // 2, rng.normal(size=(n_rows, 3))
    logits = rng.normal(size=len(words))[word_indices].sum(axis=1) / 5 + numbers[:, 0]
    logits += rng.normal(size=n_rows)[levels] - logits.mean()
    X = pd.DataFrame(numbers).add_prefix("x")
    X["comment"] = [" ".join(words[row]) for row in word_indices]
    X["item_type"] = [f"T{level}" for level in levels]
    return X, rng.logistic(size=n_rows) < logits


def time_business_table(n_rows: int) -> float:
    """Return the CPU seconds of one fit."""
    AutoClassifier().fit(*make_business_table(6000))
    X, y = make_business_table(n_rows)
    return time_call(lambda: AutoClassifier().fit(X, y), get_cpu_time)[1]


def measure_scaling(data: Path) -> None:
    """Publish the time and the peak memory, table included, at two sizes."""
    rows = [
        (f"{n_rows:,}", f"{n_rows // 2:,}", *measure_peak_memory(time_business_table, n_rows))
        for n_rows in (20_000, 200_000)
    ]
    table = pd.DataFrame(rows, columns=["Rows", "Levels", "CPU s", "Peak MB"])
    publish_table("raw-scaling", table, {"CPU s": 1, "Peak MB": 0})


def run(data: Path) -> None:
    for part in (compare_text, compare_high_cardinality, compare_large, measure_scaling):
        part(data)
