"""Chipclass: the paper's figures and its central claim, the threshold path, and large tables."""

import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import wilcoxon
from sklearn.datasets import make_moons
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
lazy import optuna

from benchmarks.harness import DOCS, measure_peak_memory, measure_seconds, publish_table, time_call
from benchmarks.paper import (
    SEED,
    compute_paper_aucs,
    iter_scaled_folds,
    load_paper_tables,
    load_published_scores,
)
from benchmarks.protocol import compute_auc, get_scored_tables, iter_folds, load_full_table
from marginkit import (
    ChipClassifier,
    ChipClassifierCV,
    GabrielMixtureClassifier,
    SSVClassifier,
    TableEncoder,
    compare,
)
from marginkit.core.splits import FewerFoldsWarning, make_folds
from marginkit.report import GraphDisplay, QualityDisplay, ThresholdGridDisplay

warnings.simplefilter("ignore", FewerFoldsWarning)

MAX_TRAINING_ROWS = 700
make_published_search = partial(ChipClassifierCV, average=False, max_edges=None)


def reproduce_paper(data: Path) -> None:
    expected = load_published_scores(data)
    table = pd.DataFrame(
        {
            "tanh": compute_paper_aucs(ChipClassifier(), data, 10),
            "authors' tanh": expected.per_row_tanh,
            "exp": compute_paper_aucs(ChipClassifier(gating="exp"), data, 10),
            "authors' exp": expected.per_row_exp,
            "h per class": compute_paper_aucs(make_published_search(), data, 10),
        }
    )
    table.loc["**mean**"] = table.mean()
    publish_table("chipclass-paper", table.reset_index(names="table"))


def score_relatives(data: Path) -> None:
    models = {
        "t3_chipclass": ChipClassifier(),
        "t3_ssv": SSVClassifier(),
        "t3_rbf": SSVClassifier(units="gaussian"),
        "t3_gmm": GabrielMixtureClassifier(),
    }
    rows = []
    for column, model in models.items():
        aucs = compute_paper_aucs(model, data, 5, method="decision_function")
        expected = load_published_scores(data)[column]
        rows.append(
            [f"`{model!r}`", aucs.mean(), expected.mean(), (aucs - expected).abs().median()]
        )
    columns = ["model", "ours, untuned", "published, tuned", "median difference on a table"]
    publish_table("chipclass-relatives", pd.DataFrame(rows, columns=columns))


def compare_filters(data: Path) -> None:
    models = {
        "h per class": make_published_search(),
        "fixed, h = 1": ChipClassifier(),
        "no filter": ChipClassifier(h=0),
    }
    result = compare(
        {name: make_pipeline(MinMaxScaler(), model) for name, model in models.items()},
        load_paper_tables(data),
        cv=StratifiedKFold(10, shuffle=True, random_state=SEED),
    )
    summary = result.summary()
    table = pd.DataFrame(
        {
            "mean AUC": 100 * summary.score,
            "mean rank": summary["rank"],
            "Wilcoxon-Holm p against the first": summary.p_against_first,
        }
    )
    publish_table("chipclass-claim", table.reset_index(), {table.columns[-1]: 3})
    test = {"Friedman p": result.p_value, "critical difference": result.critical_difference}
    publish_table("chipclass-claim-test", pd.DataFrame([test | {"verdict": result.verdict}]), 3)


def _score_filters(name: str, noise: str, data: Path) -> dict[str, float]:
    fold, encoder = next(iter_folds(name, noise, data)), TableEncoder()
    _, first_rows = np.unique(fold.y_train, return_index=True)  # so that no class is lost
    rows = np.union1d(np.arange(min(len(fold.y_train), MAX_TRAINING_ROWS)), first_rows)
    X, y = encoder.fit_transform(fold.X_train.iloc[rows]), fold.y_train[rows]
    search, X_test = ChipClassifierCV(n_jobs=1).fit(X, y), encoder.transform(fold.X_test)
    models = {
        "fixed, h = 1": ChipClassifier(n_jobs=1).fit(X, y),
        "no filter": ChipClassifier(h=0, n_jobs=1).fit(X, y),
        "h per class, best point": ChipClassifier(search.h_, n_jobs=1).fit(X, y),
        "h per class, averaged": search,
    }
    return {key: compute_auc(fold.y_test, m.predict_proba(X_test)) for key, m in models.items()}


def compare_filters_under_noise(data: Path) -> None:
    """Retest the paper's claim on the first fold of each scored table."""
    rows = []
    for noise in ("clean", "shuffled"):
        aucs = pd.DataFrame(_score_filters(name, noise, data) for name in get_scored_tables(data))
        gains = aucs.sub(aucs["fixed, h = 1"], axis=0)
        for model, gain in gains.items():
            row = [noise, model, aucs[model].mean()]
            if gain.any():
                p_value = wilcoxon(gain, zero_method="zsplit").pvalue
                row += [gain.mean(), f"{(gain > 0).sum()} / {(gain < 0).sum()}", f"{p_value:.1g}"]
            rows.append(row)
    columns = ["labels", "model", "mean AUC", "gain", "wins / losses", "Wilcoxon p"]
    publish_table("chipclass-noise", pd.DataFrame(rows, columns=columns))


def time_threshold_path(data: Path) -> None:
    tables, rows = load_paper_tables(data), []
    ChipClassifierCV().fit(*tables["heart"])
    for name in ("heart", "australian", "banknote"):
        X, y = MinMaxScaler().fit_transform(tables[name][0]), tables[name][1]
        model = make_published_search(cv=make_folds(X, y))
        # Without `groups`, it would drop near-duplicates of test rows, which GridSearchCV keeps.
        elapsed = measure_seconds(partial(model.fit, X, y, groups=np.arange(len(y))), 5)
        hs = [{0: a, 1: b} for a in model.hs_[0] for b in model.hs_[1]]
        searches = [
            GridSearchCV(ChipClassifier(), {"h": hs}, cv=model.cv, scoring="roc_auc", n_jobs=jobs)
            for jobs in (1, -1)
        ]
        search_elapsed = min(measure_seconds(partial(search.fit, X, y), 1) for search in searches)
        error = np.abs(searches[0].cv_results_["mean_test_score"] - model.cv_scores_.ravel()).max()
        rows.append(
            [name, len(y), elapsed, search_elapsed, search_elapsed / elapsed, f"{error:.0e}"]
        )
    columns = ["table", "rows", "ours, s", "GridSearchCV, s", "ratio", "largest score difference"]
    publish_table("chipclass-path", pd.DataFrame(rows, columns=columns), {"ours, s": 3, "ratio": 0})


def _tune_with_optuna(X, y):
    def score_trial(trial):
        h = {label: trial.suggest_float(f"h{label}", 0, 2) for label in (0, 1)}
        return cross_val_score(ChipClassifier(h), X, y, cv=folds, scoring="roc_auc").mean()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folds, sampler = make_folds(X, y), optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(score_trial, n_trials=50)
    model = ChipClassifier({label: study.best_params[f"h{label}"] for label in (0, 1)})
    return model.fit(X, y), study.best_value


def _tune_with_path(X, y):
    model = make_published_search().fit(X, y)
    return model, model.cv_scores_.max()


def compare_with_optuna(data: Path) -> None:
    rows = []
    _tune_with_path(*make_moons(noise=0.3, random_state=0))
    for table in load_paper_tables(data).values():
        for X, y, X_test, y_test in iter_scaled_folds(*table, 3):
            for name, tune in (
                ("threshold path, 256 grid points", _tune_with_path),
                ("Optuna, 50 trials", _tune_with_optuna),
            ):
                (model, inner), elapsed = time_call(partial(tune, X, y))
                outer = roc_auc_score(y_test, model.decision_function(X_test))
                rows.append([name, 100 * inner, 100 * outer, elapsed])
    columns = ["search", "best inner AUC", "outer AUC", "seconds a fit"]
    table = pd.DataFrame(rows, columns=columns).groupby("search", sort=False).mean()
    publish_table("chipclass-optuna", table.reset_index())


def _time_full_table(name: str, data: Path):
    frame, y = load_full_table(name, data)
    X = TableEncoder().fit_transform(frame)
    ChipClassifier().fit(X[:: len(y) // 5000], y[:: len(y) // 5000]).predict(X[:1])
    model, queries = ChipClassifier(), X[:10_000] + 0.01
    fit, predict = (
        measure_seconds(partial(model.fit, X, y), 1),
        measure_seconds(partial(model.predict, queries), 1),
    )
    return [name, "{:,} x {}".format(*X.shape), f"{len(model.support_edges_):,}", fit, predict]


def time_large_tables(data: Path) -> None:
    results = [
        measure_peak_memory(_time_full_table, name, data) for name in ("skin", "shuttle", "adult")
    ]
    columns = ["table", "shape", "support edges", "fit, s", "predict 10,000, s", "peak MB"]
    table = pd.DataFrame([[*row, peak] for row, peak in results], columns=columns)
    publish_table("chipclass-scale", table, {"peak MB": 0})


def draw_figures(data: Path) -> None:
    X, y = make_moons((260, 70), noise=0.22, random_state=3)
    y = np.array(["common", "rare"])[y ^ (np.random.default_rng(1).random(len(y)) < 0.04)]
    X, model = X * 2, make_published_search()
    model.fit(X, y)
    figure, ax = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    GraphDisplay.from_estimator(model, X, y, grid_resolution=800, ax=ax)
    ax.set(xlabel="", ylabel="", xticks=[], yticks=[])
    figure.savefig(DOCS / "images" / "chipclass.png", dpi=100)
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
    QualityDisplay.from_estimator(model, y, ax=axes[0])
    for ax, values in zip(axes[1:], ("score", "margin"), strict=True):
        ThresholdGridDisplay.from_estimator(model, values=values, ax=ax)
    figure.savefig(DOCS / "images" / "thresholds.png", dpi=80)


def run(data: Path) -> None:
    reproduce_paper(data)
    score_relatives(data)
    compare_filters(data)
    compare_filters_under_noise(data)
    time_threshold_path(data)
    compare_with_optuna(data)
    time_large_tables(data)
    draw_figures(data)
