"""AutoClassifier beside its peers: accuracy, prediction speed, file size and an ablation."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import gmean
from sklearn.metrics import log_loss

from benchmarks import full_protocol, harness, protocol, tabarena
from benchmarks.peers.lightgbm import make_lightgbm
from marginkit import AutoClassifier, TableEncoder, save
from marginkit.automl import fitting
from marginkit.automl.members import Member, make_candidates
from marginkit.classifiers.trees import differences
from marginkit.core.labels import encode_labels

PREDICTED_ROWS, ABLATION_ROWS = 50_000, 9000
AUTO, GABRIEL, CATBOOST = "AutoClassifier", "GabrielClassifier", "CatBoost"
#: No protocol scores these tables.
ABLATION_TABLES = (
    "abalone avila banana dry_bean htru2 mammography noaa_weather page_blocks spambase "
    "volcanoes_venus wine_quality_white"
)


def run(data: Path) -> None:
    score_small_tables(data)
    rank_on_tabarena(data)
    measure_prediction(data)
    ablate_members(data)


def score_small_tables(data: Path) -> None:
    """The scored tables, under each kind of noise."""
    auto_scores = pd.DataFrame(
        {"table": name, "noise": noise, "model": model, **_compute_metrics(fold.y_test, proba)}
        for name in protocol.get_scored_tables(data)
        for noise in protocol.NOISES
        for fold in protocol.iter_folds(name, noise, data)
        for model, proba in _predict_blend_and_gabriel(fold).items()
    )
    auto_scores = auto_scores.groupby(["table", "noise", "model"], as_index=False).mean()
    peers = pd.read_csv(data / "reference_scores.csv")
    best_peer = peers.groupby(["noise", "table"]).auc.max()
    scores = pd.concat([auto_scores, peers[peers.model == "catboost"].assign(model=CATBOOST)])
    by_model = scores.pivot(index=["noise", "table"], columns="model")
    aucs = by_model.auc[scores.model.unique()]
    clean = aucs.loc["clean"]
    table = {
        **{f"AUC, {noise}": aucs.loc[noise].mean() for noise in protocol.NOISES},
        "Regret": clean.rsub(best_peer["clean"], axis=0).mean(),
        "Beats CatBoost, %": 100 * clean.round(4).gt(clean[CATBOOST], axis=0).mean(),
        "Ties, %": 100 * clean.round(4).eq(clean[CATBOOST], axis=0).mean(),
        "Log loss": by_model.log_loss.loc["clean"].mean(),
    }
    table = pd.DataFrame(table, clean.columns).reset_index(names="Model")
    table.loc[table.Model == CATBOOST, ["Beats CatBoost, %", "Ties, %"]] = np.nan
    harness.publish_table(
        "auto-accuracy", table, {"Beats CatBoost, %": 0, "Ties, %": 0, "Log loss": 3}
    )


def rank_on_tabarena(data: Path) -> pd.DataFrame:
    """Rank among TabArena's published models. Return the ranks by table and model."""
    errors = tabarena.load_published_errors(data)
    for name, fold in tabarena.iter_splits(data):
        proba = AutoClassifier().fit(fold.X_train, fold.y_train).predict_proba(fold.X_test)
        errors.loc[name, AUTO] = tabarena.compute_error(fold.y_test, proba)
    ranks = errors.rank(axis=1)
    table = ranks.mean().sort_values().rename("Mean rank").rename_axis("Model").reset_index()
    table.insert(0, f"Position of {len(table)}", table.index + 1)
    is_shown = (table.index < 3) | table.Model.str.contains(f"{AUTO}|AutoGluon|^CAT")
    harness.publish_table("auto-tabarena", table[is_shown], 1)
    return ranks


def measure_prediction(data: Path) -> None:
    """CPU time to predict 50,000 raw rows on one thread, and the size of the model file."""
    rows = []
    for name in full_protocol.load_reference_scores(data).loc["large"].index:
        fold = full_protocol.load_split(name, data)
        X = fold.X_test.sample(PREDICTED_ROWS, replace=True, random_state=0)
        row = {"Table": name, "Training rows": f"{len(fold.y_train):,}"}
        auto, lightgbm = AutoClassifier(n_jobs=1), make_lightgbm()
        lightgbm[-1].set_params(n_jobs=1)
        for label, model in ("Auto", auto), ("LightGBM", lightgbm):
            proba = model.fit(fold.X_train, fold.y_train).predict_proba(fold.X_test)
            row[f"{label}, AUC"] = protocol.compute_auc(fold.y_test, proba)
            predict = partial(model.predict_proba, X)
            row[f"{label}, ms"] = 1000 * harness.measure_seconds(
                predict, 2, clock=time.process_time
            )
        with TemporaryDirectory() as directory:
            save(auto, path := Path(directory, "model"))
            row["Times faster"] = row["LightGBM, ms"] / row["Auto, ms"]
            rows.append(row | {"File, MB": path.stat().st_size / 1e6})
    table = pd.DataFrame(rows)
    means = table.filter(like="AUC").mean().to_dict()
    means |= {"Table": "mean (geometric for speed)", "Times faster": gmean(table["Times faster"])}
    digits = {"Auto, ms": 0, "LightGBM, ms": 0}
    harness.publish_table("auto-prediction", pd.concat([table, pd.DataFrame([means])]), digits)


def ablate_members(data: Path) -> None:
    """Change one thing at a time, and report the mean change of AUC and log loss."""
    rows = []
    for name in ABLATION_TABLES.split():
        with patch.object(full_protocol, "MAX_ROWS", ABLATION_ROWS):
            fold = full_protocol.load_split(name, data)
        variants = _predict_variants(fold).items()
        scores = pd.DataFrame({key: _compute_metrics(fold.y_test, p) for key, p in variants}).T
        default, scores = scores.loc["default"], scores.drop("default")
        changes = {
            "AUC, change": scores.auc - default.auc,
            "Log loss, change in %": 100 * (scores.log_loss / default.log_loss - 1),
            "Tables with higher log loss": (scores.log_loss > default.log_loss + 1e-6).astype(int),
        }
        rows.append(pd.DataFrame(changes))
    table = pd.concat(rows).groupby(level=0, sort=False)
    table = table.agg(dict(zip(rows[0], ["mean", "mean", "sum"], strict=True)))
    harness.publish_table("auto-ablation", table.reset_index(names="Variant"))


def _predict_variants(fold):
    encoder, labels = TableEncoder(), encode_labels(fold.y_train, None, None)
    X, X_test = encoder.fit_transform(fold.X_train, fold.y_train), encoder.transform(fold.X_test)
    options, groups = fitting.FitOptions(None, np.inf, np.inf, 0, -1), np.arange(len(X))
    fits = fitting.fit_members(X, labels, groups, options)

    def fit_members(members):
        with patch.object(fitting, "make_candidates", return_value=members):
            return fitting.fit_members(X, labels, groups, options)

    def predict(fits):
        models, blend, *_ = fitting.blend_members(fits, labels)
        proba = np.array([model.predict_proba(X_test) for model in models.values()])
        return softmax(blend.compute_logits(proba), axis=1)

    def exclude(*names):
        return [fit for fit in fits if fit.member.name not in names]

    def replace_members(names, replacements):
        """The replacements share the prior weight of the members that they replace."""
        total = sum(fit.member.prior_weight for fit in fits if fit.member.name in names)
        return exclude(*names) + [
            fit._replace(member=fit.member._replace(prior_weight=total * fit.member.prior_weight))
            for fit in fit_members(replacements)
        ]

    trees = [m for m in make_candidates(*X.shape, len(labels.classes)) if m.estimator]
    boosters = "boost", "random boost"
    emphasis = Member("emphasis", "boost", {"emphasis": 0.4}, 1, 0)
    variants = {"default": fits} | {
        f"without {fit.member.name}": exclude(fit.member.name) for fit in fits
    }
    variants["without both boosters"] = exclude(*boosters)
    variants["`EmphasisBoostClassifier` for both boosters"] = replace_members(boosters, [emphasis])
    with patch.object(differences, "_MAX_SAMPLE_COLUMNS", 0):
        variants["without column differences"] = replace_members([m.name for m in trees], trees)
    results = {name: predict(variant) for name, variant in variants.items()}
    with patch.object(fitting, "_MIN_WEIGHT", 0):
        return results | {"keeping light members": predict(fits)}


def _predict_blend_and_gabriel(fold):
    model = AutoClassifier().fit(fold.X_train, fold.y_train)
    gabriel_proba = model.members_["gabriel"].predict_proba(model.encoder_.transform(fold.X_test))
    return {AUTO: model.predict_proba(fold.X_test), GABRIEL: gabriel_proba}


def _compute_metrics(y, proba):
    return {"auc": protocol.compute_auc(y, proba), "log_loss": log_loss(y, proba)}
