"""The moving-points paper's experiments, and the accuracy protocol."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import special_ortho_group
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.svm import SVC

from benchmarks import harness, protocol
from benchmarks.peers.svms import make_tuned_svc
from marginkit import MovingPointsClassifier, SplineMovingPointsClassifier, TableEncoder
from marginkit.report import ControlPointsDisplay, ConvergenceDisplay

# Published accuracies of (MPA, SVM) in Tables 1 and 2.
PAPER = {
    "pima": [(64.9, 63.2), (79.2, 82.4)],
    "iris": [(94.1, 97.7), (95.0, 95.0)],
    "penguins": [(99.0, 100.0), (100.0, 100.0)],
    "mammographic_masses": [(81.9, 83.3), (84.4, 86.5)],
    "sonar": [(72.9, 78.7), (88.0, 88.0)],
    "breast_cancer_wisconsin": [(94.6, 95.6), (97.8, 97.8)],
    "ionosphere": [(73.2, 80.4), (91.5, 92.9)],
    "parkinsons": [(83.2, 91.4), (82.0, 94.8)],
    "wdbc": [(92.0, 96.9), (97.3, 99.1)],
    "wpbc": [(42.6, 47.6), (85.0, 95.0)],
}
HARDEST_PAIRS = {"iris": (1, 2), "penguins": (0, 1)}


def run(data: Path) -> None:
    """Run every part. A part's function name is its command, as in `moving_points.score_moons`."""
    for part in (plot_boundaries, score_moons, score_uci_tables, compute_standing):
        part(data)


def plot_boundaries(data: Path) -> None:
    X, y = make_moons(320, noise=0.2, random_state=0)
    figure = Figure((11, 3.5), layout="constrained")
    axes = figure.subplots(1, 3)
    planes, splines = MovingPointsClassifier().fit(X, y), SplineMovingPointsClassifier().fit(X, y)
    ControlPointsDisplay.from_estimator(planes, X, y, member=None, ax=axes[0])
    axes[0].get_legend().set_loc("upper right")
    ControlPointsDisplay.from_estimator(splines, X, y, ax=axes[1]).ax_.get_legend().remove()
    ConvergenceDisplay.from_estimator(splines, ax=axes[2])
    for ax, title in zip(
        axes, ["Three planes", "One member's splines", "Splines converging"], strict=True
    ):
        ax.set_title(title)
    figure.savefig(harness.DOCS / "images" / "moving-points.png", dpi=85)


def score_moons(data: Path) -> None:
    """25 fresh draws, each rotated at random and tested on 10,000 new rows."""
    models = {
        "splines, defaults": SplineMovingPointsClassifier(),
        'splines, `spline="pchip"`': SplineMovingPointsClassifier(spline="pchip"),
        'splines, `step_scaling="sqrt"`': SplineMovingPointsClassifier(step_scaling="sqrt"),
        'splines, `step_scaling="none"`': SplineMovingPointsClassifier(step_scaling="none"),
        "splines, `margin=0, tension=0`": SplineMovingPointsClassifier(margin=0, tension=0),
        "tuned `SVC`": make_tuned_svc(),
    }
    scores = []
    for seed in range(25):
        rotation = special_ortho_group.rvs(2, random_state=seed)
        X, y = make_moons(320, noise=0.2, random_state=seed)
        X_test, y_test = make_moons(10_000, noise=0.2, random_state=1000 + seed)
        scores.append(
            [
                model.fit(X @ rotation, y).score(X_test @ rotation, y_test)
                for model in models.values()
            ]
        )
    summary = (100 * pd.DataFrame(scores, columns=list(models))).agg(["mean", "std", "min"])
    harness.publish_table("points-moons", summary.T.reset_index(names="model"))


def _iter_uci_folds(name: str, data: Path):
    X, y = protocol.load_full_table(name, data)
    lower, upper = HARDEST_PAIRS.get(name, (0, 1))
    keep_mask = np.isin(y, [lower, upper])
    X, y = X[keep_mask].select_dtypes("number"), (y[keep_mask] == upper).astype(int)
    y = y if y.mean() <= 0.5 else 1 - y  # the rarer class is positive
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        encoder = TableEncoder().fit(X.iloc[train])
        yield encoder.transform(X.iloc[train]), y[train], encoder.transform(X.iloc[test]), y[test]


def _select_backward(model, X, y) -> list[int]:
    """Eliminate columns one at a time, down to three, and return the best subset."""
    train, test = train_test_split(np.arange(len(y)), stratify=y, random_state=0)

    def score_columns(columns: list[int]) -> float:
        return model.fit(X[train][:, columns], y[train]).score(X[test][:, columns], y[test])

    columns = list(range(X.shape[1]))
    path = [(score_columns(columns), columns)]
    while len(columns) > 3:
        subsets = ([column for column in columns if column != dropped] for dropped in columns)
        path.append(max((score_columns(subset), subset) for subset in subsets))
        columns = path[-1][1]
    return max(reversed(path), key=lambda step: step[0])[1]


def _score_folds(model, folds: list[tuple], select: bool = False) -> float:
    """Return the mean accuracy."""
    scores = []
    for X, y, X_test, y_test in folds:
        columns = _select_backward(clone(model), X, y) if select else slice(None)
        scores.append(model.fit(X[:, columns], y).score(X_test[:, columns], y_test))
    return 100 * np.mean(scores)


def score_uci_tables(data: Path) -> None:
    """Reproduce Tables 1 and 2 in five folds."""
    models = MovingPointsClassifier(), SVC(kernel="linear")
    table1, table2 = [], []
    for name, paper in PAPER.items():
        folds = list(_iter_uci_folds(name, data))
        start = _score_folds(MovingPointsClassifier(max_epochs=0), folds)
        table1.append([name, *(_score_folds(model, folds) for model in models), *paper[0], start])
        selected = [_score_folds(model, folds, select=True) for model in models]
        table2.append([name, *selected, *paper[1]])
    columns = ["table", "planes", "linear SVM", "paper's MPA", "paper's SVM"]
    for number, rows, extra in (1, table1, ["planes before moving"]), (2, table2, []):
        table = pd.DataFrame(rows, columns=columns + extra).set_index("table")
        table.loc["mean"] = table.mean()
        harness.publish_table(f"points-table-{number}", table.reset_index(), 1)


def compute_standing(data: Path) -> None:
    """Mean AUC by the protocol."""
    columns = {}
    for noise in ("clean", "shuffled"):
        names = "SplineMovingPointsClassifier", "MovingPointsClassifier"
        splines, planes = (protocol.compute_standing(name, noise, data).auc for name in names)
        columns[noise] = splines.combine_first(planes)
    table = pd.DataFrame(columns).sort_values("clean", ascending=False)
    harness.publish_table("points-standing", table.reset_index(names="model"))
