"""Finding, measuring and correcting label noise, compared with cleanlab."""

import time
import warnings
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score, log_loss
from threadpoolctl import threadpool_limits

from benchmarks import protocol
from benchmarks.harness import DOCS, publish_table, time_call
from benchmarks.peers import cleanlab
from marginkit import AutoClassifier, LogisticClassifier, TableEncoder
from marginkit.core.noise import fit_correction
from marginkit.inspection.label_errors import estimate_label_errors
from marginkit.inspection.label_model import fit_label_model

NOISES = (*protocol.NOISES, "pair", "boundary")
FLIP_RATE = 0.1


class FittedProba(NamedTuple):
    """What the models learned from one table with one kind of noise."""

    y: np.ndarray
    audit: np.ndarray  # the audit's held-out probabilities
    held_out: np.ndarray  # those of AutoClassifier(noise="none")
    test: np.ndarray
    seconds: float


def add_noise(fold: protocol.Fold, noise: str) -> np.ndarray:
    """Flip labels as the protocol does, to the next class, or across the nearest boundary."""
    y, rng = fold.y_train_true, np.random.default_rng(0)
    if noise in protocol.NOISES:
        return protocol.corrupt_labels(y, noise, 0)
    if noise == "pair":
        return np.where(rng.random(len(y)) < FLIP_RATE, (y + 1) % (y.max() + 1), y)
    X = TableEncoder().fit_transform(fold.X_train)
    proba = LogisticClassifier().fit(X, y).predict_proba(X)
    other_proba = np.where(np.eye(y.max() + 1)[y], -1, proba)
    margins = np.abs(proba[np.arange(len(y)), y] - other_proba.max(axis=1))
    is_near = margins.argsort().argsort() < 0.3 * len(y)
    return np.where(is_near & (rng.random(len(y)) < FLIP_RATE / 0.3), other_proba.argmax(axis=1), y)


def fit_models(fold: protocol.Fold, noise: str) -> FittedProba:
    y, model = add_noise(fold, noise), AutoClassifier(noise="none", n_jobs=1)
    seconds = time_call(lambda: model.fit(fold.X_train, y), time.process_time)[1]
    audit = fit_label_model(fold.X_train, y, n_jobs=1).proba
    return FittedProba(y, audit, model.held_out_proba_, model.predict_proba(fold.X_test), seconds)


def score_audits(proba: np.ndarray, y: np.ndarray, is_wrong: np.ndarray) -> list[dict]:
    """Score our noise model and cleanlab on the same held-out probabilities."""
    errors = estimate_label_errors(proba, y)
    probability, (low, high) = errors.error_probability, errors.interval
    results = {
        "marginkit": (errors.suspicion, probability > 0.5, probability.mean()),
        "cleanlab": cleanlab.audit_proba(proba, y),
    }
    rows = [
        {
            "method": method,
            "true_rate": is_wrong.mean(),
            "rate": rate,
            "ap": average_precision_score(is_wrong, suspicion) if is_wrong.any() else np.nan,
            "flagged_fraction": flagged.mean(),
            "n_flagged": flagged.sum(),
            "n_wrong": is_wrong.sum(),
            "n_found": (flagged & is_wrong).sum(),
        }
        for method, (suspicion, flagged, rate) in results.items()
    ]
    rows[0] |= {"low": low, "high": high, "probability": probability, "is_wrong": is_wrong}
    return rows


def score_correction(fitted: FittedProba, y_test: np.ndarray) -> dict:
    """Apply the correction of `noise="auto"` to the fitted model, and score it on true labels."""
    is_scored = ~np.isnan(fitted.held_out).any(axis=1)
    logits, y = np.log(fitted.held_out[is_scored].clip(1e-300)), fitted.y[is_scored]
    correction, seconds = time_call(
        lambda: fit_correction(logits, y, np.ones(len(y)), "auto"), time.process_time
    )
    corrected = fitted.test
    if correction:
        corrected = softmax(
            correction.calibration.compute_logits(np.log(corrected.clip(1e-300))), 1
        )
    return {
        "tables corrected, %": 100.0 * bool(correction),
        'log loss, "none"': log_loss(y_test, fitted.test),
        'log loss, "auto"': log_loss(y_test, corrected),
        'AUC, "none"': protocol.compute_auc(y_test, fitted.test),
        'AUC, "auto"': protocol.compute_auc(y_test, corrected),
        "fit_seconds": fitted.seconds,
        "noise_seconds": seconds,
    }


def summarize_audits(audits: pd.DataFrame, key: str) -> pd.DataFrame:
    """Average over tables, except for the flags' precision and F1, which are pooled."""
    covers = 100.0 * audits.true_rate.between(audits.low, audits.high)
    audits = audits.assign(
        error=(audits.rate - audits.true_rate).abs(),
        covers=covers.where(audits.low.notna()),
        width=audits.high - audits.low,
    )
    mean = audits.groupby([key, "method"], sort=False).mean(numeric_only=True)
    n_found = mean.n_found.where(mean.n_wrong > 0)
    columns = {
        "wrong, %": 100 * mean.true_rate,
        "flagged, %": 100 * mean.flagged_fraction,
        "precision": n_found / mean.n_flagged,
        "F1": 2 * n_found / (mean.n_flagged + mean.n_wrong),
        "ranking AP": mean.ap,
        "rate error, points": 100 * mean.error,
        "interval width, points": 100 * mean.width,
        "coverage, %": mean.covers,
    }
    return pd.DataFrame(columns).reset_index()


def plot_calibration(audits: pd.DataFrame) -> None:
    figure, ax = plt.subplots(figsize=(5.5, 4.2), layout="constrained")
    ax.plot([0, 1], [0, 1], ":", color="gray")
    for noise, rows in audits[audits.labels != "clean"].dropna(subset="low").groupby("labels"):
        pooled = pd.DataFrame({key: np.hstack([*rows[key]]) for key in ("probability", "is_wrong")})
        bins = pooled.groupby((10 * pooled.probability).astype(int).clip(upper=9)).mean()
        ax.plot(bins.probability, bins.is_wrong, "o-", label=noise, markersize=4)
    ax.set(xlabel="error_probability", ylabel="Fraction of the labels that are wrong")
    ax.legend(frameon=False)
    figure.savefig(DOCS / "images" / "error-probability.png", dpi=90)


AUDIT_DIGITS = {"ranking AP": 3, "coverage, %": 0, "wrong, %": 1, "interval width, points": 1}


def measure_simulated_noise(data: Path) -> None:
    """Use the first fold of each scored table."""
    audits, corrections = [], []
    for table in protocol.get_scored_tables(data):
        fold = next(protocol.iter_folds(table, "clean", data))
        for noise in NOISES:
            fitted = fit_models(fold, noise)
            rows = score_audits(fitted.audit, fitted.y, fitted.y != fold.y_train_true)
            audits += [{"labels": noise} | row for row in rows]
            corrections.append({"labels": noise} | score_correction(fitted, fold.y_test))
    publish_table("audit-simulated", summarize_audits(pd.DataFrame(audits), "labels"), AUDIT_DIGITS)
    plot_calibration(pd.DataFrame(audits))
    mean = pd.DataFrame(corrections).groupby("labels", sort=False).mean()
    mean.insert(3, "change, %", 100 * (mean.iloc[:, 2] / mean.iloc[:, 1] - 1))
    mean["added CPU time, %"] = 100 * mean.pop("noise_seconds") / mean.pop("fit_seconds")
    digits = dict(zip(mean, [0, 3, 3, 1, 2, 2, 0], strict=True))
    publish_table("noise-correction", mean.reset_index(), digits)


def measure_real_noise(data: Path) -> None:
    audits = []
    for name in ("music_genre_crowd", "yoruba_news"):
        X = pd.read_csv(data / "tables" / f"{name}.csv.gz")
        y, y_true = X.pop("target"), X.pop("true_target")
        model = fit_label_model(X.filter(regex="^(?!annotator_)"), y, n_jobs=1)
        rows = score_audits(model.proba, model.y_encoded, (y != y_true).to_numpy())
        audits += [{"table": name} | row for row in rows]
    publish_table("audit-real", summarize_audits(pd.DataFrame(audits), "table"), AUDIT_DIGITS)


def measure_added_time(data: Path) -> None:
    """Time the noise model against the rest of a fit, with 20% of the labels replaced."""
    rows = []
    for n_rows, n_classes in [(500, 2), (2000, 2), (20_000, 2), (2000, 50)]:
        X, y = make_classification(
            n_rows, n_informative=12, n_classes=n_classes, flip_y=0.2, class_sep=2, random_state=0
        )
        fold = protocol.Fold(X, y, X, y, y)
        times = pd.DataFrame(score_correction(fit_models(fold, "clean"), y) for _ in range(2)).min()
        rows.append([f"{n_rows:,}", n_classes, 100 * times.noise_seconds / times.fit_seconds])
    publish_table(
        "noise-time", pd.DataFrame(rows, columns=["rows", "classes", "added CPU time, %"]), 0
    )


def run(data: Path) -> None:
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        measure_added_time(data)
        measure_simulated_noise(data)
        measure_real_noise(data)
