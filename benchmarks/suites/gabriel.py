"""GabrielClassifier compared with its peers, and what each of its steps contributes."""

from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks import protocol
from benchmarks.harness import publish_table, time_call
from benchmarks.paper import compute_paper_aucs
from benchmarks.peers.catboost import CatBoost
from marginkit import AutoClassifier, GabrielClassifier, TableEncoder
from marginkit.classifiers.gabriel import ensemble, ridge
from marginkit.core.sampling import make_stratified_order
from marginkit.graph.nodes import merge_duplicates
from marginkit.graph.quality import measure_quality
from marginkit.graph.support import find_support_vectors

CENTER_TABLES = ("adult", "avila", "chess_kr_vs_k", "letter", "mammography", "credit_card_default")


def make_gabriel(**options):
    return make_pipeline(TableEncoder(), GabrielClassifier(**options))


def measure_accuracy(data: Path) -> None:
    by_noise = {
        noise: protocol.compute_standing("GabrielClassifier", noise, data)
        for noise in protocol.NOISES
    }
    table = pd.DataFrame(
        {f"AUC, {noise}": scores.auc for noise, scores in by_noise.items()}
        | {f"rank, {noise}": scores["rank"] for noise, scores in by_noise.items()}
        | {
            "log loss, clean": by_noise["clean"].log_loss,
            "rare AP, clean": by_noise["clean"].rare_ap,
        }
    )
    table = table.sort_values("AUC, clean", ascending=False).reset_index()
    publish_table("gabriel-accuracy", table, {"log loss, clean": 3})


def score_paper_tables(data: Path) -> None:
    aucs, peer_aucs = (compute_paper_aucs(m, data, 5) for m in (GabrielClassifier(), CatBoost()))
    row = {
        "GabrielClassifier": aucs.mean(),
        "CatBoost": peer_aucs.mean(),
        "tables won / lost": f"{(aucs > peer_aucs).sum()} / {(aucs < peer_aucs).sum()}",
        "Wilcoxon p": wilcoxon(aucs, peer_aucs).pvalue,
    }
    publish_table("gabriel-paper", pd.DataFrame([row]), {"Wilcoxon p": 3})


def _fit_and_predict(make_model, X, y, X_test):
    return time_call(lambda: make_model().fit(X, y).predict_proba(X_test))


def measure_speed(data: Path) -> None:
    """Fit plus predict on the first clean fold of each scored table."""
    models = {
        "GabrielClassifier": make_gabriel,
        "AutoClassifier": AutoClassifier,
        "CatBoost": CatBoost,
    }
    folds = [
        next(protocol.iter_folds(name, "clean", data)) for name in protocol.get_scored_tables(data)
    ]
    for make_model in models.values():
        _fit_and_predict(make_model, *folds[0][:3])
    times = pd.DataFrame(
        {name: _fit_and_predict(make_model, *fold[:3])[1] for name, make_model in models.items()}
        for fold in folds
    )
    table = {
        "total, s": times.sum(),
        "CatBoost / this, in total": times.CatBoost.sum() / times.sum(),
        "on the worst table": times.rdiv(times.CatBoost, axis=0).min(),
    }
    publish_table("catboost-speed", pd.DataFrame(table).reset_index(names="model"), 1)


def _drop_member(index: int, compute_weights=ensemble._compute_member_weights):
    def compute_weights_without_member(scores, targets):
        return np.where(np.arange(len(scores)) == index, 0, compute_weights(scores, targets))

    return compute_weights_without_member


def _select_random_seeds(X, y, *_):
    return make_stratified_order(y)


def _select_support_seeds(X, y, counts, h, n_jobs):
    """Return the rows that pass the filter, with the support vectors first."""
    nodes, _ = merge_duplicates(X, y, counts)
    nodes = nodes.take(measure_quality(nodes, None, n_jobs).get_keep_mask(h, nodes.y_encoded))
    return nodes.rows[make_stratified_order(nodes.y_encoded, find_support_vectors(nodes, n_jobs))]


def _score_center_budgets(name: str, data: Path):
    X, y = protocol.load_full_table(name, data)
    is_kept = np.bincount(y)[y] >= 100
    X, y = X[is_kept], pd.factorize(y[is_kept])[0]
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=5500, test_size=5000, stratify=y, random_state=0
    )
    strategies = {"support vectors": _select_support_seeds, "random": _select_random_seeds}
    budgets = {"clean": (50, 150, 500, 1000), "shuffled": (50, 150, 500)}
    for noise, (strategy, select_seeds) in product(budgets, strategies.items()):
        for budget in budgets[noise]:
            with patch.multiple(
                ensemble,
                _select_seeds=select_seeds,
                _count_centers=lambda _, budget=budget: budget,
                _SUBSET_SIZES=(np.inf,),
            ):
                model = make_gabriel().fit(X, protocol.corrupt_labels(y, noise, 0))
            auc = protocol.compute_auc(y_test, model.predict_proba(X_test))
            yield budget, f"{noise}, {strategy}", auc


def publish_center_scores(scores) -> None:
    table = pd.DataFrame(scores, columns=["centers", "setting", "auc"])
    means = table.pivot_table("auc", "centers", "setting")
    publish_table("gabriel-centers", means.reset_index())


def compare_centers(data: Path) -> None:
    """Support vectors against random rows as the seeds of the centers, on large tuning tables."""
    publish_center_scores([s for name in CENTER_TABLES for s in _score_center_budgets(name, data)])


ABLATIONS = {
    "nothing": {},
    "the graph's filter (`h=0`)": {"_select_seeds": _select_random_seeds},
    "averaging (rows as centers)": {"average_center_rows": lambda X, rows, _: X[rows.ravel()]},
    "the column scales": {"fit_column_scales": lambda values, *_: np.ones(values.shape[1])},
    "the Laplace network": {"_compute_member_weights": _drop_member(0)},
    "the Gaussian network": {"_compute_member_weights": _drop_member(1)},
    "more weight for small classes": {"_CLASS_BALANCE_EXPONENT": 0},
    "more weight for better members": {"_BLEND_INVERSE_TEMPERATURE": 0},
    "the choice of penalty (1 always)": {"_PENALTY_LEVELS": range(1)},
}


def _score_fold(fold: protocol.Fold) -> float:
    model = make_gabriel().fit(fold.X_train, fold.y_train)
    return protocol.compute_auc(fold.y_test, model.predict_proba(fold.X_test))


def ablate_steps(data: Path) -> None:
    """The first fold of each scored table."""
    folds = {
        noise: [next(protocol.iter_folds(t, noise, data)) for t in protocol.get_scored_tables(data)]
        for noise in ("clean", "shuffled")
    }
    means = {}
    for name, changes in ABLATIONS.items():
        with ExitStack() as stack:
            for target, value in changes.items():
                module = ridge if hasattr(ridge, target) else ensemble
                stack.enter_context(patch.object(module, target, value))
            means[name] = {noise: np.mean([*map(_score_fold, folds[noise])]) for noise in folds}
    table = pd.DataFrame(means).T
    changes = (table - table.loc["nothing"]).drop("nothing").map("{:+.2f}".format)
    publish_table("gabriel-ablation", changes.reset_index(names="change in AUC without"))


def run(data: Path) -> None:
    for part in (
        measure_accuracy,
        score_paper_tables,
        measure_speed,
        compare_centers,
        ablate_steps,
    ):
        part(data)
