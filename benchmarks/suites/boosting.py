"""Emphasis boosting, the forests and the logistic model.

Times are CPU seconds on one thread.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel
from sklearn.datasets import make_classification, make_moons
from sklearn.model_selection import cross_val_score, train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import protocol
from benchmarks.harness import DOCS, publish_table
from benchmarks.peers import ensembles as peers
from marginkit import EmphasisBoostClassifier, ForestClassifier, LogisticClassifier, TableEncoder
from marginkit.classifiers.boosting import TanhNetworkRegressor
from marginkit.classifiers.boosting.booster import EMPHASIS_GRID
from marginkit.metrics.significance import adjust_holm
lazy from marginkit.report import EmphasisDisplay

Boost = partial(EmphasisBoostClassifier, n_jobs=1)
PAPER_TABLES = {
    "Ripley": ["ripley_synth_train", "ripley_synth_test"],
    "phoneme": ["phoneme"],
    "spambase": ["spambase"],
    "tic_tac_toe": ["tic_tac_toe"],
    "Wisconsin": ["breast_cancer_wisconsin"],
}
MAX_TRAINING_ROWS = 1000


def run(data):
    for part in (plot_emphasis, measure_accuracy, score_members, compare_trees, compare_networks):
        part(data)


def measure_cpu_seconds(function, *arguments, budget=0.2):
    """Return the minimum time of the 1 to 20 runs that fit in `budget` seconds."""
    times = []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        while sum(times) < budget and len(times) < 20:
            start = time.process_time()
            function(*arguments)
            times.append(time.process_time() - start)
    return min(times)


def make_table(n_rows, n_columns, n_classes):
    return make_classification(
        n_rows, n_columns, n_informative=8, n_classes=n_classes, flip_y=0.05, random_state=0
    )


def warm_up():
    X, y = make_table(100, 10, 2)
    for model in (Boost(), ForestClassifier(), LogisticClassifier()):
        model.fit(X, y).predict(X)


def split_and_encode(X, y, **options):
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, **options)
    encoder = TableEncoder().fit(X_train)
    return encoder.transform(X_train), y_train, encoder.transform(X_test), y_test


def plot_emphasis(data):
    """Plot the emphasis that each round selected."""
    model = EmphasisBoostClassifier(learning_rate=1, max_depth=2)
    model.fit(*make_moons(400, noise=0.3, random_state=0))
    figure = EmphasisDisplay.from_estimator(model).figure_
    figure.savefig(DOCS / "images" / "boosting-emphasis.png", dpi=90)


def measure_accuracy(data):
    """Score the defaults by the protocol, with the peers' stored scores."""
    name = "EmphasisBoostClassifier"
    standings = {noise: protocol.compute_standing(name, noise, data) for noise in protocol.NOISES}
    table = pd.DataFrame({f"AUC, {noise}": each.auc for noise, each in standings.items()})
    table["log loss, clean"] = standings["clean"].log_loss
    table = table.sort_values("AUC, clean", ascending=False).reset_index()
    publish_table("boosting-accuracy", table, {"log loss, clean": 3})


def score_members(data):
    """Score the forests, the logistic model and their peers on each table's first fold."""
    models = {
        "ForestClassifier()": ForestClassifier(n_jobs=1),
        "RandomForestClassifier": peers.make_forest("random"),
        'ForestClassifier("extra")': ForestClassifier("extra", n_jobs=1),
        "ExtraTreesClassifier": peers.make_forest("extra"),
        "LogisticClassifier()": LogisticClassifier(),
        "LogisticRegressionCV": peers.make_logistic(tuned=True),
        "LogisticRegression": peers.make_logistic(tuned=False),
    }
    warm_up()
    rows = []
    for name in protocol.get_scored_tables(data):
        fold = next(protocol.iter_folds(name, "clean", data))
        encoder = TableEncoder().fit(fold.X_train)
        X, X_test = encoder.transform(fold.X_train), encoder.transform(fold.X_test)
        for label, model in models.items():
            fit_seconds = measure_cpu_seconds(model.fit, X, fold.y_train, budget=1e-9)
            auc = protocol.compute_auc(fold.y_test, model.predict_proba(X_test))
            rows.append((label, auc, 1e3 * fit_seconds))
    table = pd.DataFrame(rows, columns=["model", "AUC", "mean fit, ms"])
    table = table.groupby("model", sort=False).mean().reset_index()
    publish_table("boosting-members", table, {"mean fit, ms": 1})


def compare_trees(data):
    """Run the paper's experiment, with trees of depth 3."""
    run_paper_experiment("trees", partial(Boost, learning_rate=1, max_depth=3), 20, data)


def compare_networks(data):
    """Run the paper's experiment, with its type of learner."""
    run_paper_experiment("networks", partial(Boost, TanhNetworkRegressor()), 5, data)


def run_paper_experiment(learners, make_model, n_splits, data):
    """Compare dynamic emphasis with 0.5 and with a cross-validated value, by the published rule."""
    rows, p_values = [], []
    for name, parts in PAPER_TABLES.items():
        table = pd.concat(pd.read_csv(data / "tables" / f"{part}.csv.gz") for part in parts)
        table = table.drop_duplicates()
        y = table.pop("target").to_numpy()
        n_train = 250 if name == "Ripley" else min(int(0.6 * len(y)), MAX_TRAINING_ROWS)
        splits = (
            split_and_encode(table, y, train_size=n_train, random_state=k) for k in range(n_splits)
        )
        with threadpool_limits(1):
            errors = np.array(
                [compute_test_errors(make_model, k, *split) for k, split in enumerate(splits)]
            )
        dynamic, adaboost, tuned = errors.T
        p_values.append([ttest_rel(dynamic, other).pvalue for other in (adaboost, tuned)])
        rows.append([name, *errors.mean(axis=0), f"{(dynamic < adaboost).sum()}/{n_splits}"])
    columns = ["table", "dynamic", "0.5", "cross-validated", "dynamic beats 0.5"]
    table = pd.DataFrame(rows, columns=columns)
    table[["p against 0.5", "p against cross-validated"]] = np.apply_along_axis(
        adjust_holm, 0, p_values
    )
    table.loc[len(table)] = {"table": "mean", **table[columns[1:4]].mean()}
    publish_table(f"boosting-{learners}", table)


def compute_test_errors(make_model, seed, X, y, X_test, y_test):
    make_model = partial(make_model, random_state=seed)
    grid = sorted(EMPHASIS_GRID, key=lambda emphasis: abs(emphasis - 0.5))  # ties go to the middle
    tuned = max(
        grid, key=lambda each: cross_val_score(make_model(emphasis=each), X, y, cv=3).mean()
    )
    models = [make_model(emphasis=emphasis).fit(X, y) for emphasis in ("dynamic", 0.5, tuned)]
    return [100 * (1 - model.score(X_test, y_test)) for model in models]
