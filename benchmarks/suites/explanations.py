"""Whether reasons and importances agree with substituting raw columns, and what they cost."""

import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.metrics import log_loss

from benchmarks import harness
from marginkit import load_dataset, predict_table, read_table, save, train_model

TABLES = {
    "Telco": ("raw/Telco-Customer-Churn.csv", "Churn"),
    "magic": ("tables/magic.csv.gz", "target"),
    "bird_strikes": ("tables/bird_strikes.csv.gz", "target"),
}
N_TRAINING_ROWS, N_TEST_ROWS, N_EXPLAINED_ROWS, N_DRAWS = 4000, 2000, 150, 64


def run(data: Path) -> None:
    rows = []
    for name, (path, target) in TABLES.items():
        table = read_table(data / path).sample(frac=1, random_state=0)
        train, test = table[:N_TRAINING_ROWS], table[N_TRAINING_ROWS:][:N_TEST_ROWS]
        dataset = load_dataset(train, target)
        model = train_model(dataset, folds=0, audit=False).model
        columns = list(dataset.X)
        rows.append(
            {"table": name}
            | measure_reasons(model, dataset.X, test[columns][:N_EXPLAINED_ROWS])
            | measure_importances(model, test[columns], test[target])
            | measure_command_ratio(model, table.sample(50_000, replace=True, random_state=0))
        )
    harness.publish_table("explanations", pd.DataFrame(rows))


def measure_reasons(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """Compare each reason with the effect of values drawn from the training table."""
    predictions, rng = predict_table(model, test, explain=True), np.random.default_rng(0)
    repeated = test.iloc[np.arange(len(test)).repeat(N_DRAWS)]
    is_label = predictions.prediction.to_numpy()[:, None] == model.classes_
    original = logit(model.predict_proba(test)[is_label])
    effects = {}
    for name in model.card_.column_summary.importances.index:
        draws = train[name].array[rng.integers(len(train), size=len(repeated))]
        proba = model.predict_proba(repeated.assign(**{name: draws}))
        substituted = logit(proba[is_label.repeat(N_DRAWS, axis=0)]).reshape(-1, N_DRAWS)
        effects[name] = original - substituted.mean(axis=1)
    expected, reasons = pd.DataFrame(effects), predictions.reasons_for + predictions.reasons_against
    signs = [r.weight * expected.at[i, r.column] for i, row in enumerate(reasons) for r in row]
    strongest = zip(expected.abs().idxmax(axis=1), reasons, strict=True)
    is_listed = [name in [reason.column for reason in row] for name, row in strongest]
    return {
        "reasons": len(signs),
        "wrong sign, %": 100 * np.mean(np.array(signs) <= 0),
        "strongest column listed, %": 100 * np.mean(is_listed),
    }


def measure_importances(model: Any, X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    """Correlate the importances with the increase in held-out log loss under permutation."""
    importances, rng = model.card_.column_summary.importances, np.random.default_rng(0)
    y_encoded = pd.Index(model.classes_.astype(str)).get_indexer(y.astype(str))
    permuted = (X.assign(**{n: X[n].array[rng.permutation(len(X))]}) for n in importances.index)
    losses = [log_loss(y_encoded, model.predict_proba(rows)) for rows in permuted]
    correlation = importances.corr(pd.Series(losses, importances.index), method="spearman")
    return {"rank correlation of importances": correlation}


def measure_command_ratio(model: Any, table: pd.DataFrame) -> dict[str, float]:
    """Divide the CPU time of `predict --explain` by that of `predict`."""
    with TemporaryDirectory() as directory:
        save(model, Path(directory, "model"))
        table.to_csv(Path(directory, "rows.csv"), index=False)
        command = [sys.executable, "-m", "marginkit", "predict", "model", "rows.csv", "-o", "o.csv"]

        def measure_cpu_seconds(*options: str) -> float:
            return harness.time_call(
                lambda: subprocess.run([*command, *options], cwd=directory, check=True),
                lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
            )[1]

        return {"CPU time over predict": measure_cpu_seconds("--explain") / measure_cpu_seconds()}
