"""How the geometry distance tracks the difference between SVMs."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.svm import SVC

from benchmarks import harness, protocol
from marginkit import TableEncoder, geometry_distance, geometry_feature
from marginkit.geometry.profile import normalize_rows

TABLES = ("banknote", "biomed", "climate", "ilpd", "saheart", "wdbc")
ROW_NOISES = np.geomspace(0.01, 2, 10)  # the noise's norm, where the rows' is 1
LABEL_NOISES = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)  # the fraction of labels shuffled


def run(data: Path) -> None:
    measure_svm_gap(data)


def measure_svm_gap(data: Path) -> None:
    """Perturb each table increasingly, then transform and shuffle it, and refit a linear SVM."""
    figure, axes = plt.subplots(
        2, 3, figsize=(9, 5.2), sharex=True, sharey=True, layout="constrained"
    )
    summary = []
    for name, ax in zip(TABLES, axes.flat, strict=True):
        X, y = protocol.load_table(name, data)
        X = normalize_rows(TableEncoder().fit_transform(X))
        feature, scores, rng = (
            geometry_feature(X, y),
            _compute_svm_scores(X, y),
            np.random.default_rng(0),
        )
        points = pd.DataFrame(
            {
                "perturbation": perturbation,
                "distance": geometry_distance(
                    feature, geometry_feature(*_transform_table(*table, rng))
                ),
                "score_rmse": np.sqrt(np.mean((_compute_svm_scores(*table) - scores) ** 2)),
            }
            for perturbation, table in _iter_perturbed_tables(X, y, rng)
        )
        for (perturbation, group), marker in zip(
            points.groupby("perturbation", sort=False), "o^", strict=True
        ):
            ax.loglog(group.distance, group.score_rmse, marker, label=perturbation, markersize=5)
        ax.set_title(name, size="medium")
        to_copy = geometry_distance(feature, geometry_feature(*_transform_table(X, y, rng)))
        summary.append(
            {
                "Table": name,
                "Largest error of a distance": f"{_compute_max_distance_error(X, feature):.0e}",
                "Distance to a moved copy": f"{to_copy:.0e}",
                "With labels shuffled": points.distance.iloc[-1],
                "Spearman with the SVM gap": spearmanr(
                    points.distance, points.score_rmse
                ).statistic,
            }
        )
    axes[0, 0].legend(frameon=False)
    figure.supxlabel("geometry distance to the undisturbed table", size="medium")
    figure.supylabel("RMS gap between the SVMs' scores", size="medium")
    figure.savefig(harness.DOCS / "images" / "geometry-svm-gap.png", dpi=90)
    harness.publish_table("geometry-svm-gap", pd.DataFrame(summary))


def _iter_perturbed_tables(X, y, rng):
    for size in ROW_NOISES:
        yield "noise on the rows", (X + size * normalize_rows(rng.normal(size=X.shape)), y)
    for fraction in LABEL_NOISES:
        indices, labels = rng.choice(len(y), int(fraction * len(y)), replace=False), y.copy()
        labels[indices] = y[rng.permutation(indices)]
        yield "shuffled labels", (X, labels)


def _transform_table(X, y, rng):
    rotation, order = np.linalg.qr(rng.normal(size=(X.shape[1],) * 2))[0], rng.permutation(len(y))
    return X[order] @ rotation + 3, 1 - y[order]


def _compute_svm_scores(X, y):
    X = normalize_rows(X)
    return SVC(kernel="linear", class_weight="balanced").fit(X, y).decision_function(X)


def _compute_max_distance_error(X, feature):
    return np.abs(pdist(feature.coordinates) - pdist(X)).max()
