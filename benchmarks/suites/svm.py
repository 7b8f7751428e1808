"""The re-balancing experiments of Raskutti and Kowalczyk, and the solver beside liblinear."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from benchmarks import harness
from benchmarks.peers.svms import BalancedLinearSVC
from marginkit import RebalancedSVC, RebalancedSVCCV
from marginkit.classifiers.svm.objective import compute_costs
from marginkit.report import BalanceDisplay

TOPICS = ("grain", "crude", "trade", "interest", "ship", "wheat", "corn")
CS, BALANCES = (1, 10, 100, 1000, 10000), (-1, -0.9, -0.5, 0, 0.5, 0.9, 1)
SAMPLE_FRACTIONS = ((1, 0), (1, 0.1), (1, 1), (0.1, 1), (0.01, 1), (0, 1))
REMOVED_WORD_COUNTS = (0, 100, 1000, 3000, 6000, 9000, 10500)
OBJECTIVE_RTOL = 1e-4  # objectives within this relative tolerance are equal


def run(data: Path) -> None:
    """Run every part. A part's function name is its command, as in `svm.measure_speed`."""
    reproduce_paper(data)
    measure_speed(data)


def load_reuters(data: Path) -> list[tuple]:
    """Return the ModApte split for each topic."""
    X = sparse.csr_array(sparse.load_npz(data / "reuters" / "reuters_modapte.npz"), dtype=float)
    labels = pd.read_csv(data / "reuters" / "labels.csv")
    train = (labels.split == "train").to_numpy()
    X_train, X_test = X[train], X[~train]
    return [(X_train, y[train], X_test, y[~train]) for y in labels[list(TOPICS)].to_numpy().T]


def make_synthetic(seed: int) -> tuple:
    """Generate documents over 18,000 Zipf-distributed words; 2% also use 4 of 200 rare words."""
    rng, n_rows, n_words = np.random.default_rng(seed), 6000, 18_000
    y, frequencies = (np.arange(n_rows) % 50 == 0).astype(int), 1 / np.arange(10, n_words + 10)
    words = rng.choice(n_words, (n_rows, 60), p=frequencies / frequencies.sum())
    rare_words = rng.choice(np.arange(1000, n_words), 200, replace=False)
    words[y == 1, :4] = rng.choice(rare_words, (y.sum(), 4))
    entries = np.ones(words.size), (np.arange(n_rows, dtype=np.int32).repeat(60), words.ravel())
    X = sparse.csr_array(entries, shape=(n_rows, n_words)).sign()
    return X[:3000], y[:3000], X[3000:], y[3000:]


def reproduce_paper(data: Path) -> None:
    """Test AUC against C, the balance, the sample shares and the common words removed."""
    sources = {
        "Reuters": load_reuters(data),
        "synthetic": [make_synthetic(seed) for seed in range(5)],
    }
    by_fractions = [
        {"data": name}
        | {f"{a:g}:{b:g}": _score_splits(splits, sample_shares=(a, b)) for a, b in SAMPLE_FRACTIONS}
        for name, splits in sources.items()
    ]
    harness.publish_table("svm-shares", pd.DataFrame(by_fractions), 1)
    columns = ["AUC, two-class", "AUC, one-class"]
    removals = {
        name: pd.DataFrame(
            [
                [_score_splits(reduced), _score_splits(reduced, balance=1)]
                for reduced in _remove_frequent_words(splits)
            ],
            columns=columns,
        )
        for name, splits in sources.items()
    }
    harness.publish_table("svm-claims", _check_claims(removals))

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    scores = np.array(
        [[_score_splits(sources["Reuters"], balance=B, C=C) for C in CS] for B in BALANCES]
    )
    BalanceDisplay(BALANCES, CS, scores, "Test AUC, Reuters").plot(left)
    right.plot(
        REMOVED_WORD_COUNTS,
        removals["Reuters"],
        ".-",
        label=["two-class", "one-class"],
    )
    right.set(xlabel="Most frequent words removed", ylabel="Test AUC, Reuters")
    right.legend(frameon=False)
    figure.savefig(harness.DOCS / "images" / "svm-balance.png", dpi=90)


def _remove_frequent_words(splits: list[tuple]):
    for n in REMOVED_WORD_COUNTS:
        selected = [np.sort(np.argsort(-X.sum(axis=0), kind="stable")[n:]) for X, *_ in splits]
        pairs = zip(splits, selected, strict=True)
        yield (
            [
                (X[:, columns], y, X_test[:, columns], y_test)
                for (X, y, X_test, y_test), columns in pairs
            ]
        )


def _score_splits(splits: list[tuple], **params) -> float:
    """Return the mean test AUC."""
    return 100 * np.mean(
        [
            roc_auc_score(y_test, RebalancedSVC(**params).fit(X, y).decision_function(X_test))
            for X, y, X_test, y_test in splits
        ]
    )


def _check_claims(removals: dict[str, pd.DataFrame]) -> pd.DataFrame:
    (two, one), (synthetic_two, synthetic_one) = (
        table[["AUC, two-class", "AUC, one-class"]].to_numpy().T for table in removals.values()
    )
    drops = two[0] - two[-1], one[0] - one[-1]
    lead, synthetic_lead = (one - two).max(), (synthetic_one - synthetic_two).max()
    claims = {
        "On Reuters, two-class AUC is close to 100": (f"{two[0]:.1f}", two[0] > 98),
        "The minority alone stays above chance": (f"lowest {one.min():.1f}", one.min() > 50),
        "Without common words, two-class loses more": (
            "{:.1f} against {:.1f}".format(*drops),
            drops[0] > drops[1],
        ),
        "One-class then overtakes it": (f"largest lead {lead:+.1f}", lead > 0),
        "One-class wins on the synthetic table": (
            f"largest lead {synthetic_lead:+.1f}",
            synthetic_lead > 0,
        ),
    }
    rows = [(claim, figure, "yes" if held else "no") for claim, (figure, held) in claims.items()]
    return pd.DataFrame(rows, columns=["claim", "AUC", "held"])


def _compute_objective(model, X, y, balance: float, C: float, loss: str) -> float:
    w, b = model.coef_[0], model.intercept_[0]
    slack = np.maximum(1 - (2 * y - 1) * (X @ w + b), 0) ** (1 if loss == "hinge" else 2)
    return w @ w + b**2 + compute_costs(y == 1, np.ones(len(y)), balance, C) @ slack


def _find_loosest_tol(X, y, *problem) -> float:
    """Return the largest power of ten as `tol` at which liblinear is within `OBJECTIVE_RTOL`."""
    minimum = _compute_objective(RebalancedSVC(*problem, tol=1e-7).fit(X, y), X, y, *problem)
    for tol in 10.0 ** -np.arange(1, 8):
        value = _compute_objective(BalancedLinearSVC(*problem, tol).fit(X, y), X, y, *problem)
        if value <= minimum * (1 + OBJECTIVE_RTOL):
            break
    return tol


def measure_speed(data: Path) -> None:
    """Time single fits, averaged over the topics, and the search, all on one core."""
    splits, rows = load_reuters(data), []
    for loss, C in product(("squared_hinge", "hinge"), (1, 100, 10000)):
        times = []
        for X, y, *_ in splits:
            peer = partial(BalancedLinearSVC, 0, C, loss)
            models = RebalancedSVC(0, C, loss), peer(_find_loosest_tol(X, y, 0, C, loss)), peer()
            times.append(
                [harness.measure_seconds(partial(model.fit, X, y), 3, 0.3) for model in models]
            )
        rows.append([f"{loss}, C = {C}", *np.mean(times, axis=0)])

    X, y, *_ = splits[0]
    balances = BALANCES[1:-1]  # liblinear cannot learn from one class
    tols = {
        point: _find_loosest_tol(X, y, *point, "squared_hinge") for point in product(balances, CS)
    }
    matched = [{"balance": [B], "total": [C], "tol": [tol]} for (B, C), tol in tols.items()]
    search = partial(GridSearchCV, BalancedLinearSVC(), scoring="roc_auc")
    models = (
        RebalancedSVCCV(balances, CS, n_jobs=1),
        search(matched),
        search({"balance": balances, "total": CS}),
    )
    rows.append(
        [
            "search, 25 pairs, 5 folds",
            *(harness.measure_seconds(partial(model.fit, X, y), 3, 2) for model in models),
        ]
    )
    table = [[job, 1e3 * time, equal / time, default / time] for job, time, equal, default in rows]
    columns = ["job", "ours, ms", "speed-up, equal objective", "speed-up, default tol"]
    harness.publish_table("svm-speed", pd.DataFrame(table, columns=columns), 1)
